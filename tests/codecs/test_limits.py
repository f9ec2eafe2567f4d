"""A small file that claims to be huge is refused, before it takes the memory."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import wdsload
from wdsload import WdsloadError

REFUSALS = {
    "one.txt.gz": "max_member_size",
    "joined.txt.gz": "max_member_size",
    "view.pt": "max_member_size",
    "repeated.pt": "max_member_size",
    "deflated.pt": "max_member_size",
    "npz": "max_member_size",
    "void.npy": "items of no size",
    "short.npy": "too short",
    "v3.npy": "too short",
    "900.json": "limit of 256",
    "endless.json": "limit of 256",
    "mp": "limit of 256",
    "nii": "too short",
    "png": "max_pixels",
    "tif": "max_pixels",
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_each_limit_holds_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-m", "tests.codecs.oversized", str(tmp_path)]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout)
    for field, words in REFUSALS.items():
        assert words in results[field][0], field


def test_what_is_within_a_limit_loads(store):
    deepest = b"[" * 256 + b"]" * 256
    assert json.dumps(store.decoded("json", deepest)).encode() == deepest
    assert len(next(iter(wdsload.Loader(store({"json": deepest}).decode(), 1)))["json"]) == 1
    assert len(store.decoded("json", [[n] for n in range(1000)])) == 1000
    sparse = gzip.compress(bytes(1 << 20)) * 40  # too compressible to be kept on the first pass
    assert store.decoded("bin.gz", sparse) == bytes(40 << 20)
    assert store.decoded("pt", torch.ones(2500), max_member_size="20kB").sum() == 2500


def test_limits_hold_in_writing_and_converting(store):
    with pytest.raises(WdsloadError, match="limit of 256"):
        store({"json": json.loads("[" * 257 + "]" * 257)})
    view = store.folder / "view.pt"
    torch.save(torch.zeros(1).expand(10**6, 10**6), view)
    with pytest.raises(WdsloadError, match="above the limit"):
        store({"pt": view}, to_npy=True)
