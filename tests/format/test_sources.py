import json
import pickle
import shutil

import numpy as np
import pytest

import wdsload
from tests.format.shards import make_samples, scan, write_dataset, write_tar
from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import open_catalog
from wdsload.storage import Storage

A, B, C = make_samples(3, "a"), make_samples(2, "b"), make_samples(4, "c")


def catalog(source):
    return open_catalog(source, Storage())


@pytest.fixture
def data(tmp_path):
    write_dataset(tmp_path / "d", A, B, C, classes=["x", "y"], shuffled=True, extra={"n": [1]})
    return tmp_path / "d"


@pytest.mark.parametrize(
    "form",
    ["D", "D/", "file://D", "D/shardindex.json", "D/part-{0..2}.tar", "D/*.tar", "D/*", "D/part-*"],
)
def test_every_form_of_source_finds_the_index(data, form):
    found = pickle.loads(pickle.dumps(catalog(form.replace("D", str(data)))))
    assert list(found.shards) == list(catalog(data).shards)
    assert found.counts.tolist() == [3, 2, 4]
    assert found.sizes.tolist() == [path.stat().st_size for path in sorted(data.glob("*.tar"))]
    assert (found.seekable, found.shuffled) == (True, True)
    assert (found.classes, found.fields) == (["x", "y"], ["bin", "cls"])
    assert found.fingerprint == catalog(data).fingerprint


def test_lists_keep_their_order_and_may_repeat_keys(data, tmp_path):
    write_dataset(tmp_path / "e", A, shuffled=True)
    assert scan(f"{data}/part-2.tar::{data}/part-0.tar") == C + A
    assert scan([tmp_path / "e", data]) == A + A + B + C
    assert not catalog([tmp_path / "e", data]).shuffled
    assert catalog(data).extra == {"n": [1]}


def test_the_fingerprint_survives_a_move_but_not_a_change(data, tmp_path):
    before = catalog(data).fingerprint
    moved = shutil.move(data, tmp_path / "moved")
    assert (catalog(moved).fingerprint, scan(moved)) == (before, A + B + C)
    write_dataset(data, A, B, [*C[:-1], (C[-1][0], {**C[-1][1], "cls": b"9"})])
    assert catalog(data).fingerprint != before


def test_a_shard_beside_an_index_is_not_passed_over(data, caplog):
    write_tar(data / "stray.tar", B)
    with pytest.raises(UsageError, match=r"does not list, such as stray\.tar"):
        catalog(data)
    assert scan(data / "shardindex.json") == A + B + C
    assert catalog(data / "*.tar").counts is None
    assert "1 of the 4 shards" in caplog.text


def test_shards_without_an_index_are_uncounted(tmp_path):
    write_tar(tmp_path / "0.tar", A)
    write_tar(tmp_path / "1.tar.gz", B)
    (tmp_path / "._0.tar").write_bytes(b"litter")
    assert (catalog(tmp_path).counts, catalog(tmp_path).seekable) == (None, False)
    assert scan(tmp_path) == A + B


def timm(**splits):
    return {
        "splits": {
            name: {"filenames": list(files), "shard_lengths": list(files.values())}
            for name, files in splits.items()
        }
    }


WIDS = [{"url": "0.tar", "nsamples": 3}, {"url": "1.tar", "nsamples": 2, "filesize": 10240}]


@pytest.mark.parametrize(
    "files",
    [
        {"shardindex.json": {"wids_version": 1, "shardlist": WIDS}},
        {"sizes.json": {"0.tar": 3, "1.tar": "2", "absent.tar": 9}},
        {"_info.json": timm(train={"0.tar": 3, "1.tar": 2}, val={"absent.tar": 9})},
        {
            "0_stats.json": {"count": 9, "successes": 3},
            "1_stats.json": {"count": 9, "successes": 2},
        },
        {".nv-meta/.info.json": {"shard_counts": {"0.tar": 3, "1.tar": 2}}},
    ],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.parametrize("form", ["", "{0,1}.tar", "*.tar"])
def test_counts_from_other_tools(tmp_path, files, form):
    sizes = [write_tar(tmp_path / f"{i}.tar", s).stat().st_size for i, s in enumerate((A, B))]
    for name, document in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(document))
    found = catalog(tmp_path / form)
    assert (found.counts.tolist(), found.sizes.tolist(), found.seekable) == ([3, 2], sizes, False)
    assert scan(tmp_path / form) == A + B


def test_energon_shards_in_a_subfolder(tmp_path):
    write_tar(tmp_path / "parts/0.tar", A)
    (tmp_path / ".nv-meta").mkdir()
    (tmp_path / ".nv-meta/.info.json").write_text('{"shard_counts": {"parts/0.tar": 3}}')
    for form in ("", "parts", "parts/0.tar"):
        assert catalog(tmp_path / form).counts.tolist() == [3]
        assert scan(tmp_path / form) == A


@pytest.mark.parametrize("text", ["{", "[1]", '{"0.tar": -1}', '{"0.tar": 1.5}', '{"0.tar": {}}'])
def test_a_strange_count_file_is_ignored_with_a_warning(tmp_path, caplog, text):
    write_tar(tmp_path / "0.tar", A)
    (tmp_path / "sizes.json").write_text(text)
    assert catalog(tmp_path).counts is None
    assert "sizes.json gives no sample counts" in caplog.text


@pytest.mark.parametrize(
    "document",
    [
        {"shardlist": [{"url": "pipe:echo hello", "nsamples": 1}]},
        {"base": "pipe:echo ", "shardlist": [{"url": "a.tar", "nsamples": 1}]},
    ],
)
def test_an_index_cannot_name_a_command(tmp_path, document):
    (tmp_path / "x.json").write_text(json.dumps(document))
    with pytest.raises(UsageError, match="Only files"):
        catalog(tmp_path / "x.json")


@pytest.mark.parametrize("count", [10**8, 10**15])
@pytest.mark.parametrize("name", ["sizes.json", "0_stats.json", "shardindex.json"])
def test_a_count_that_cannot_be_true_is_refused(tmp_path, name, count):
    write_tar(tmp_path / "0.tar", A)
    document = {
        "sizes.json": {"0.tar": count},
        "0_stats.json": {"successes": count},
        "shardindex.json": {"shardlist": [{"url": "0.tar", "nsamples": count}]},
    }[name]
    (tmp_path / name).write_text(json.dumps(document), encoding="utf-8")
    with pytest.raises(DamageError, match=rf"0\.tar is said to hold {count:,} samples"):
        catalog(tmp_path)


def test_the_index_may_be_reformatted_but_not_edited(data):
    path = data / "shardindex.json"
    index = json.loads(path.read_bytes())
    path.write_text(json.dumps(index, indent=4, sort_keys=True))
    assert scan(data) == A + B + C
    del index["shardlist"][1]
    path.write_text(json.dumps(index))
    with pytest.raises(DamageError, match="fails its checksum"):
        catalog(data)
    index["wdsload"]["version"] = 2
    path.write_text(json.dumps(index))
    with pytest.raises(UsageError, match=r"version 2.*Upgrade"):
        catalog(data)


@pytest.mark.parametrize("name", ["photos", "photos [2024]", "photos {a,b}"])
def test_a_folder_of_datasets_names_them(tmp_path, name):
    write_dataset(tmp_path / name / "train", A)
    write_dataset(tmp_path / name / "val", B)
    with pytest.raises(UsageError, match="several datasets: train, val"):
        catalog(tmp_path / name)


@pytest.mark.parametrize("form", ["", "*.tar", "part-0.tar"])
def test_an_unfinished_pack_is_refused(data, form):
    (data / "wds-pack.journal").touch()
    assert catalog(data / form).seekable
    (data / "shardindex.json").unlink()
    with pytest.raises(UsageError, match="--resume"):
        catalog(data / form)


def test_missing_and_empty_sources(tmp_path, data):
    (tmp_path / "empty").mkdir()
    for source, words in [
        (tmp_path / "empty", "no .tar shards"),
        (tmp_path / "absent", "absent does not exist"),
        (data / "part-{0..3}.tar", "part-3.tar does not exist"),
        (data / "part-{0..99}.tar", "part-3.tar does not exist"),
    ]:
        with pytest.raises(NotFoundError, match=words):
            catalog(source)
    with pytest.raises(UsageError, match="empty"):
        catalog([])


def test_damaged_labels_are_reported_as_damage_where_classes_are_renumbered(tmp_path):
    for folder, names in (("a", ["cat", "dog"]), ("b", ["bird", "cat"])):
        samples = [{"__key__": f"{folder}{n}", "labels.npy": np.array([n])} for n in range(2)]
        wdsload.pack(samples, tmp_path / folder, classes=names, shuffle=False)
    (shard,) = (tmp_path / "b").glob("*.tar")
    shard.write_bytes(shard.read_bytes().replace(b"NUMPY", b"NUMPX", 1))
    both = [tmp_path / "a", tmp_path / "b"]
    with pytest.raises(wdsload.WdsloadError, match="fails its checksum"):
        list(wdsload.Dataset(both))
    skipping = wdsload.Dataset(both, on_error="skip").decode()
    found = {sample["__key__"]: sample["labels.npy"].tolist() for sample in skipping}
    assert found == {"a0": [0], "a1": [1], "b1": [0]}
