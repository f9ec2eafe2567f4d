"""join(), with a table or with another dataset."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.columns.data import key, write
from tests.stream.data import flip_bit
from tests.stream.selection.running import numbers, run
from wdsload import Dataset, Loader, WdsloadError


def table(keys, **columns):
    return {"key": list(map(key, keys)), **(columns or {"x": list(keys)})}


def stored(folder, order, shard_samples=None):
    return write(folder, [{"__key__": key(n), "id.cls": n} for n in order], shard_samples)


def test_a_tables_columns_become_fields_and_columns(data, tmp_path):
    order = range(130, -1, -1)
    columns = {
        "id": list(map(key, order)),
        "caption": pa.array([f"new {n}" for n in order]).dictionary_encode(),
        "clip": [n / 2 for n in order],
        "embedding": pa.array([[n, 1] for n in order], pa.list_(pa.float32(), 2)),
        "boxes": [[[n, 0]] * 3 for n in order],
        "n.cls": [b"%d" % n for n in order],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=50)
    joined = Dataset(data).decode().join(tmp_path / "t.parquet", on="id").shuffle()
    assert joined.fields[-5:] == list(columns)[1:]
    batches = list(Loader(joined.where(lambda c: (c["clip"] < 20) & (c["score"] > 0)), 12))
    assert len(batches) == 3
    for batch in batches:
        own = batch["cls"].tolist()
        assert batch["caption"] == [f"new {n}" for n in own] and batch["n.cls"].tolist() == own
        assert (batch["clip"] * 2).tolist() == batch["boxes"][:, 2, 0].tolist() == own
        assert batch["embedding"].tolist() == [[n, 1] for n in own]
        assert str(batch["embedding"].dtype) == "torch.float32"


def test_keys_in_a_csv_stay_text(tmp_path):
    write(tmp_path / "data", [{"__key__": name, "cls": 0} for name in ("007", "7", "1e3")])
    (tmp_path / "t.csv").write_text("key,x\n7,a\n1e3,b\n007,c\n", encoding="utf-8")
    assert [s["x"] for s in Dataset(tmp_path / "data").join(tmp_path / "t.csv")] == ["c", "a", "b"]


def test_missing_keys(data):
    dataset, some = Dataset(data), table(range(2, 120))
    with pytest.raises(WdsloadError, match=r"lacks 2 keys \('s00000', 's00001'\).*missing="):
        dataset.join(some)
    assert numbers(dataset.join(some, missing="drop")) == list(range(2, 120))
    assert [s["x"] for s in dataset.join(some, missing="keep")][:3] == [None, None, 2]
    assert len(dataset.where(lambda c: c["cls"] > 1).join(some)) == 118
    with pytest.raises(WdsloadError, match=r"lacks 120 keys.*'s00000\.jpg'.*no extension"):
        dataset.join({"key": ["s00000.jpg"], "x": [1]}, missing="drop")


def test_repeated_keys(data, tmp_path):
    dataset, twice = Dataset(data).subset(indices=[0, 0, 1]), table([0, 1, 0], x=[5, 6, 7])
    with pytest.raises(WdsloadError, match=r"'s00000'.* more than once"):
        dataset.join(twice)
    assert [s["x"] for s in dataset.join(twice, repeated="first")] == [5, 5, 6]
    assert [s["x"] for s in dataset.join(twice, repeated="last")] == [7, 7, 6]
    assert [s["x"] for s in dataset.join(table([1, 0]))] == [0, 0, 1]
    with pytest.raises(WdsloadError, match="different samples with the same key"):
        Dataset([data, stored(tmp_path, [0])]).join(table(range(120)))


def test_names_that_clash(data):
    dataset, new = Dataset(data).decode(), table(range(1, 120), txt=["new"] * 119, x=[1] * 119)
    with pytest.raises(WdsloadError, match="'txt', which the samples have already"):
        dataset.join(new, missing="keep")
    assert [s["txt"] for s in dataset.join(new, missing="keep", clash="replace")][:2] == [
        "old 0",
        "new",
    ]
    assert next(iter(dataset.join(new, missing="drop", clash="keep")))["txt"] == "old 1"
    assert next(iter(Dataset(data, fields=["cls"]).join(new, missing="drop")))["txt"] == "new"
    scores = table(range(120), score=[2] * 120)
    with pytest.raises(WdsloadError, match="'score', which the samples have already"):
        dataset.join(scores)
    assert set(dataset.join(scores, clash="replace").columns["score"]) == {2}


@pytest.mark.parametrize(
    "order",
    [range(120), range(200), [*range(60, 120), *range(60)], [n for n in range(120) if n % 3]],
    ids=["same", "more", "shards swapped", "fewer"],
)
def test_a_dataset_is_read_in_step(data, tmp_path, reads, order):
    other = stored(tmp_path, order, 60)
    found = list(Dataset(data).join(other, missing="drop").decode())
    assert [s["id.cls"] for s in found] == [s["cls"] for s in found] == sorted(set(order))[:120]
    assert sum(str(other) in url for url, _, _ in reads) <= 8


def test_a_dataset_in_another_order_is_refused(data, tmp_path):
    with pytest.raises(WdsloadError, match=r"another order.*--like"):
        Dataset(data).join(stored(tmp_path, np.random.default_rng(0).permutation(120).tolist()))


def test_a_dataset_object_brings_its_fields_but_no_stages(data, latents):
    joined = Dataset(latents).join(Dataset(data, fields=["txt"]))
    assert [name for name in next(iter(joined)) if "__" not in name] == ["latent.npy", "txt"]
    with pytest.raises(WdsloadError, match="stages"):
        Dataset(latents).join(Dataset(data).decode())


def test_damage_in_the_other_dataset_makes_the_sample_bad(data, tmp_path):
    flip_bit(stored(tmp_path, range(120)), f"{key(5)}.id.cls")
    with pytest.raises(WdsloadError, match=f"{key(5)}' fails its checksum"):
        list(Dataset(data).join(tmp_path))
    found, _ = run(Dataset(data, on_error="skip").join(tmp_path), ranks=2)
    assert sorted(numbers(found)) == [n for n in range(120) if n != 5]


def test_a_state_names_the_join_that_differs(data, latents, captions):
    dataset = Dataset(data)
    _, state = run(dataset.join(captions), steps=2)
    again = {name: values[::-1] for name, values in captions.items()}
    assert numbers(run(dataset.join(again), state=state)[0]) == list(range(8, 120))
    changed = captions | {"caption": captions["caption"][::-1]}
    for other in dataset, dataset.join(latents), dataset.join(changed):
        with pytest.raises(WdsloadError, match="join was 'caption "):
            run(other, state=state)


def scored(folder, order):
    samples = [
        {"__key__": key(n), "z.npy": np.zeros(1 + n % 4), "clip.json": n / 2, "name.json": key(n)}
        for n in order
    ]
    return write(folder, samples, 30)


@pytest.mark.parametrize("order", [range(120), [*range(60, 120), *range(60)], range(0, 200, 2)])
def test_a_dataset_brings_its_columns(data, tmp_path, order):
    dataset = Dataset(data).subset(indices=range(10, 100))
    joined = dataset.join(scored(tmp_path / "z", order), missing="keep")
    joined.save(tmp_path / "view")
    for each in joined, Dataset(tmp_path / "view"):
        assert {"clip", "name", "score"} <= set(each.columns) and "z.npy.length" in each.columns
        names = [key(n) if n in order else None for n in range(10, 100)]
        assert each.columns["name"].tolist() == names
        assert each.columns["bytes"].tolist() == dataset.columns["bytes"].tolist()
        good = each.where(lambda c: c["clip"] >= 20, nulls="drop")
        assert numbers(good) == [n for n in range(40, 100) if n in order]
        batches = list(good.decode().batched(max_total=8, by="z.npy.length"))
        assert all(sum(map(len, batch["z.npy"])) <= 8 for batch in batches)
    with pytest.raises(WdsloadError, match=r"no column 'clipp'\. Did you mean 'clip'"):
        joined.columns["clipp"]


def test_a_column_comes_from_where_its_field_does(tmp_path):
    def arrays(name, field, length, score):
        sample = {"__key__": "a", field: np.zeros(length), "score.json": score}
        return write(tmp_path / name, [sample])

    own = Dataset(arrays("own", "x.npy", 1, 0.1))
    more, new = arrays("more", "y.npy", 2, 0.2), arrays("new", "x.npy", 3, 0.3)
    columns = own.join(more, clash="keep").columns
    assert [columns[name][0] for name in ("length", "y.npy.length", "score")] == [1, 2, 0.1]
    columns = own.join(new, clash="replace").columns
    assert [columns[name][0] for name in ("length", "x.npy.length", "score")] == [3, 3, 0.3]
    with pytest.raises(WdsloadError, match=r"'score\.json', which the samples have already"):
        Dataset(tmp_path / "own", fields=["x.npy"]).join(more)
