"""save(), and opening what it stores."""

import json
import pickle
import shutil

import numpy as np
import pytest

import wdsload
from tests.columns.data import key, write
from tests.stream.selection.running import numbers, on_rank, run
from wdsload import Dataset, Loader, MapDataset, WdsloadError
from wdsload.columns import pages, sample_tables, selection


@pytest.fixture
def project(data, latents, tmp_path):
    shutil.copytree(data, tmp_path / "a" / "data")
    shutil.copytree(latents, tmp_path / "a" / "latents")
    return tmp_path / "a"


def curated(folder, captions):
    good = Dataset(folder / "data", fields=["cls", "txt"]).where(lambda c: c["score"] > 0.25)
    return good.join(captions).join(folder / "latents")


def contents(samples):
    return [{name: v for name, v in sample.items() if name != "__url__"} for sample in samples]


def test_a_view_is_the_same_dataset(project, captions):
    original = curated(project, captions)
    original.save(project / "view")
    view = Dataset(project / "view")
    assert not list((project / "view").rglob("*.tar"))
    assert contents(view.shuffle()) == contents(original.shuffle())
    assert view.columns["caption"].tolist() == [f"new {n}" for n in view.columns["cls"]]
    first, state = run(original.shuffle(9), ranks=2, steps=3)
    rest, _ = run(view.shuffle(9), ranks=3, state=state)
    assert sorted(numbers(first + rest)) == numbers(original)
    by_position = MapDataset(project / "view")
    assert contents([by_position[-1], by_position[key(3)]]) == contents(original)[::-83]
    assert Dataset(project / "view", fields=["cls", "caption"]).fields == ["cls", "caption"]


def test_a_relative_pattern_is_kept_whatever_the_working_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    Dataset("data/shard-00000{0..1}.tar").where(lambda c: c["cls"] > 49).save("view")
    monkeypatch.chdir(tmp_path)
    assert numbers(Dataset(project / "view")) == [50, 51]
    monkeypatch.chdir(project.rename(tmp_path / "{a,b}"))
    assert len(Dataset("data/shard-00000{0..1}.tar")) == 52


def test_workers_open_it(project, captions):
    curated(project, captions).save(project / "view")
    for dataset in curated(project, captions).balanced("group"), Dataset(project / "view"):
        used = contents(dataset)
        copy = pickle.loads(pickle.dumps(dataset))  # as a spawned worker gets it
        copy.set_epoch(0)
        assert contents(copy) == used
    with Loader(Dataset(project / "view").decode(), 8, num_workers=2) as loader:
        found = [(b["caption"], b["latent.npy"][:, 0].tolist()) for b in loader]
    assert all(texts == [f"new {n}" for n in own] for texts, own in found) and len(found) == 11


def test_it_moves_with_its_data_or_without(project, captions, tmp_path):
    curated(project, captions).save(project / "view")
    wanted = contents(Dataset(project / "view"))
    shutil.copytree(project / "view", tmp_path / "alone")
    assert contents(Dataset(tmp_path / "alone")) == wanted
    project.rename(tmp_path / "b")
    assert contents(Dataset(tmp_path / "b" / "view")) == wanted
    with pytest.raises(WdsloadError, match=r"is a view of .*, which is not there"):
        Dataset(tmp_path / "alone")


def test_a_view_of_a_view_can_replace_it(project, captions):
    path = project / "view"
    curated(project, captions).save(path)
    curated(project, captions).save(path)
    fewer = Dataset(path).where(lambda c: c["cls"] < 10)
    with pytest.raises(WdsloadError, match="overwrite=True"):
        fewer.save(path)
    fewer.save(path, overwrite=True)
    assert [sample["caption"] for sample in Dataset(path)] == [f"new {n}" for n in range(3, 10)]
    assert len(list(path.glob(".wdsload/*.*"))) == 4


def test_what_cannot_be_saved_is_refused(project):
    dataset = Dataset(project / "data")
    with pytest.raises(WdsloadError, match="holds other files"):
        dataset.save(project / "latents", overwrite=True)
    with pytest.raises(WdsloadError, match="weights"):
        dataset.balanced("group").save(project / "view")
    with pytest.raises(WdsloadError, match="stages"):
        dataset.decode().save(project / "view")
    dataset.save(project / "view")
    with pytest.raises(WdsloadError, match=r"one of several sources.*mix"):
        Dataset([project / "view", project / "latents"])


def test_changed_data_is_an_error_and_appended_data_is_left_out(project):
    Dataset(project / "data").where(lambda c: c["cls"] > 100).save(project / "view")
    wdsload.pack([{"__key__": "late", "cls": 500}], project / "data", append=True)
    assert numbers(Dataset(project / "view")) == list(range(101, 120))
    shutil.rmtree(project / "data")
    write(project / "data", 121, shard_samples=26)
    with pytest.raises(WdsloadError, match="has changed since the view was saved"):
        Dataset(project / "view")


@pytest.mark.parametrize("part", ["*.selection", "*.join-0", "*.npz", "shardindex.json"])
def test_damage_is_an_error_that_is_never_skipped(project, captions, part):
    curated(project, captions).save(project / "view")
    file = next((project / "view").rglob(part))
    data = bytearray(file.read_bytes())
    data[data.index(b"84") if part.endswith("json") else len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(WdsloadError, match=f"{file.name} is damaged"):
        list(Dataset(project / "view", on_error="skip"))


def test_a_newer_view_asks_for_an_upgrade(project):
    Dataset(project / "data").save(project / "view")
    index = json.loads((project / "view" / "shardindex.json").read_bytes())
    index["wdsload"]["view"]["version"] += 1
    (project / "view" / "shardindex.json").write_text(json.dumps(index), encoding="utf-8")
    with pytest.raises(WdsloadError, match="Upgrade"):
        Dataset(project / "view")


def test_a_rank_reads_only_its_own_part(new_place, monkeypatch):
    monkeypatch.setattr(selection, "_PAGE_SAMPLES", 32)  # as if the view were large
    monkeypatch.setattr(sample_tables, "_PAGE_BYTES", 2000)
    monkeypatch.setattr(pages, "_READ_WHOLE", 0)
    place = new_place("minio")
    options = {"storage_options": place.options()}
    wdsload.pack(
        ({"__key__": key(n), "cls": n} for n in range(2000)), f"{place.url}/data", **options
    )
    texts = {"key": list(map(key, range(2000))), "text": [f"{n:020}" for n in range(2000)]}
    good = Dataset(f"{place.url}/data", **options).join(texts).where(np.arange(2000) % 4 > 0)
    good.save(f"{place.url}/view")
    place.proxy.reset()
    found = list(on_rank(Dataset(f"{place.url}/view", **options), 25, 50))
    assert [int(sample["text"]) for sample in found] == numbers(found) == numbers(good)[750:780]
    requests = place.proxy.counters()["requests"]
    assert sum(n for path, n in requests.items() if "/view/" in path) <= 7
