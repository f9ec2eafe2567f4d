import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.packing.files import contents, index, jpeg, photos, samples, tree
from wdsload import WdsloadError, pack
from wdsload.format import END_SIZE, tar_shard_writer
from wdsload.packing import listing
from wdsload.packing.layout import cut_shards


@given(
    st.lists(st.integers(1, 50), max_size=60),
    st.none() | st.integers(1, 300),
    st.none() | st.integers(1, 20),
)
def test_cuts_keep_the_limits_with_the_fewest_shards(sizes, room, most):
    def fits(shard):
        return len(shard) <= (most or 99) and (len(shard) == 1 or sum(shard) <= (room or 9999))

    shards = [
        sizes[cut] for cut in cut_shards(np.array(sizes, int), room and room + END_SIZE, most)
    ]
    assert [size for shard in shards for size in shard] == sizes
    assert all(shard and fits(shard) for shard in shards)
    greedy = []
    for size in sizes:
        if greedy and fits([*greedy[-1], size]):
            greedy[-1].append(size)
        else:
            greedy.append([size])
    assert len(shards) == len(greedy)


def test_shards_are_even(pets, out):
    pack(pets, out, shard_samples=11)
    assert [entry["nsamples"] for entry in index(out)["shardlist"]] == [8, 8, 8]


def test_headers_and_padding_count_toward_the_limit(src, out):
    pack(tree(src, {f"{n}.txt": "x" for n in range(101)}), out, shard_size="50kB")
    sizes = [path.stat().st_size for path in out.glob("*.tar")]
    assert len(sizes) == 3 and max(sizes) <= 50_000 and max(sizes) - min(sizes) <= 1024


def test_a_shard_size_without_its_unit_is_refused(pets, out):
    with pytest.raises(WdsloadError, match=r"256 B.*256MB"):
        pack(pets, out, shard_size=256)
    assert not out.exists()


def test_the_same_bytes_from_a_copy_with_any_jobs_and_run_size(pets, tmp_path, monkeypatch):
    pack(pets, tmp_path / "a", shard_samples=5, jobs=1, shorter_side=16)
    monkeypatch.setattr(listing, "RUN_SIZE", 1000)
    copy = photos(tmp_path / "copy")
    pack(copy, tmp_path / "b", shard_samples=5, jobs=7, shorter_side=16)
    pack(copy, tmp_path / "c", shard_samples=5, jobs=2, shorter_side=16, processes=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")


def test_the_shuffle_is_global_seeded_and_optional(tmp_path):
    def order(name, **options):
        pack(({"cls": n} for n in range(1000)), tmp_path / name, shard_samples=100, **options)
        assert index(tmp_path / name)["wdsload"]["shuffled"] == options.get("shuffle", True)
        return [int(key) for key in samples(tmp_path / name)]

    first, second = order("a"), order("b", seed=1)
    assert order("c", shuffle=False) == sorted(first) == list(range(1000))
    assert abs(np.corrcoef([first, second, range(1000)])[np.triu_indices(3, 1)]).max() < 0.1


def test_splits_share_out_every_sample(pets, out):
    pack(pets, out, split={"val": 0.25, "test": 0.125})
    parts = [samples(out / name) for name in ("train", "val", "test")]
    assert list(map(len, parts)) == [15, 6, 3]
    assert len(set().union(*parts)) == 24


@pytest.mark.parametrize("source", ["m.csv", "{patient}/{key}.npy"])
@pytest.mark.parametrize("seed", range(3))
def test_a_patient_stays_on_one_side(src, out, source, seed):
    names = [f"p{patient}/{scan}.npy" for patient in range(9) for scan in range(1 + patient % 3)]
    rows = "".join(f"{name},{name[:2]}\n" for name in names)
    tree(src, dict.fromkeys(names, "x") | {"m.csv": f"scan,Patient\n{rows}"})
    pack(src / source, out, split={"val": 0.3}, group_by="patient", seed=seed)
    train, val = samples(out / "train"), samples(out / "val")
    assert len(train) + len(val) == 18 and 4 <= len(val) <= 7
    assert not {key[:2] for key in train} & {key[:2] for key in val}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": {"val": 10}}, "between 0 and 1"),
        ({"split": {"val": 0.6, "test": 0.6}}, "add up to 1.2"),
        ({"split": {"../x": 0.1}}, "name is a word"),
        ({"split": {"a": 0.1, "b": 0.1}, "group_by": "folder"}, "3 splits"),
        ({"group_by": "folder"}, "Add --split"),
        ({"split": {"val": 0.1}, "group_by": "folder", "append": True}, "would not hold"),
        ({"shard_size": "big"}, "shard_size"),
        ({"jobs": 0}, "jobs"),
        ({"quality": 101}, "1 to 100"),
        ({"image_format": "gif"}, "jpg, png, webp"),
        ({"columns": {"a": "key"}}, "is for a manifest"),
        ({"masks": "seg"}, "no field 'seg'"),
        ({"append": True, "overwrite": True}, "Choose one"),
        ({"scratch": "no such folder"}, "--scratch"),
    ],
)
def test_bad_options(pets, out, options, message):
    with pytest.raises(WdsloadError, match=message):
        pack(pets, out, **options)
    assert not out.exists()


def test_the_same_bytes_without_the_kernel_and_in_batches_of_any_size(pets, tmp_path, monkeypatch):
    tree(pets, {"cat/é.jpg": jpeg(1, 70, 20, progressive=True), "dog/b.jpg": b"\xff\xd8\xff"})
    pack(pets, tmp_path / "a", entry_points=False)
    monkeypatch.setenv("WDSLOAD_KERNEL", "off")
    monkeypatch.setattr(tar_shard_writer, "BATCH_SAMPLES", 3)
    pack(pets, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
