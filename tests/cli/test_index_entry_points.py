"""`wdsload index` and real entry points, from the kernel."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.commands import run
from tests.format.shards import files_in
from tests.format.test_entry_points import read
from tools.bucket import Bucket
from tools.fuzz import kernel as fuzzer
from wdsload import Dataset, Loader, kernel
from wdsload.storage import Storage

FIXTURE = Path(__file__).parents[1] / "fixtures/entry_points_v1"
FILE = ".wdsload/shard-000000.entry_points.bin"

pytestmark = pytest.mark.skipif(not kernel.is_available(), reason="needs the kernel")


@pytest.fixture
def bare(tmp_path):
    (folder := tmp_path / "bare").mkdir()
    for tar in FIXTURE.glob("*.tar"):
        shutil.copy(tar, folder)
    return folder


def assert_the_kernel_uses_them(samples):
    assert len(samples) == 3
    for sample in samples:
        ((field, points),) = sample.notes.items()
        jpeg = sample.get(field)
        crop = fuzzer.Crop((90, 130, 40, 0, 40, False), (120, 170, 50, 0, 50, False))
        outcome, [out] = fuzzer.render(jpeg, [crop], points)
        assert outcome == "kernel with entry points"
        assert (
            out == np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))[90:130, 120:170]
        ).all()


def test_the_first_stored_format_is_still_used():
    assert_the_kernel_uses_them(read(FIXTURE))
    assert run("verify", FIXTURE) == "OK: 4 samples in 2 shards.\n"


def test_adding_them_changes_no_shard_and_keeps_saved_states(bare):
    def loader():
        return Loader(Dataset(bare).shuffle().to_tuple("__key__"), 1, threads=0)

    assert "Entry points" not in run("index", bare, "--no-entry-points")
    before = files_in(bare)
    assert FILE not in before
    loop = iter(first := loader())
    next(loop)
    state, rest = first.state_dict(), list(loop)

    assert "Entry points: " in run("index", bare)
    assert_the_kernel_uses_them(read(bare))
    assert all(
        files_in(bare)[name] == before[name] for name in before if name.endswith(("tar", "idx"))
    )
    (resumed := loader()).load_state_dict(state)
    assert list(resumed) == rest
    assert "Added" not in run("index", bare)


def test_without_the_kernel_it_says_so_and_leaves_them_for_later(bare, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("WDSLOAD_KERNEL", "off")
        assert "No entry points were made" in run("index", bare)
    assert "Entry points: " in run("index", bare)


def test_they_are_added_and_read_in_a_bucket(bare):
    with Bucket("moto") as bucket:
        flags = [f"--storage-option={key}={value}" for key, value in bucket.options.items()]
        storage, url = Storage(bucket.options), f"{bucket.url}/train"
        for name, data in files_in(bare).items():
            with storage.create(f"{url}/{name}") as file:
                file.write(data)
        run("index", url, *flags)
        assert_the_kernel_uses_them(read(url, storage=storage))
        storage.delete(f"{url}/{FILE}")
        assert "but missing" in run("verify", url, *flags, status=1)
        assert "for 1 shard" in run("index", url, *flags)
        assert "OK: 4 samples" in run("verify", url, *flags)
