"""Decoding, user functions, collation and the device."""

import gzip
import io
import pickle
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset as wds

from tests.stream.data import write
from tests.transforms.pictures import encoded, npy, picture
from wdsload import Dataset, Loader, WdsloadError, kernel
from wdsload import transforms as T
from wdsload.codecs.decode import IMAGE_SPECS

NORMALIZE = T.Normalize((0.5, 0.4, 0.3), (0.2, 0.2, 0.1))


def same(ours, theirs):
    if isinstance(theirs, dict):
        return all(same(ours[key], theirs[key]) for key in theirs if not key.startswith("__"))
    if hasattr(theirs, "shape") or hasattr(theirs, "getbands"):
        a, b = np.asarray(ours), np.asarray(theirs)
        return isinstance(theirs, type(ours)) and a.dtype == b.dtype and np.array_equal(a, b)
    return all(map(same, ours, theirs)) if isinstance(theirs, list) else ours == theirs


@pytest.fixture(scope="module")
def every_field(tmp_path_factory):
    shard, array = str(tmp_path_factory.mktemp("fields") / "0.tar"), np.arange(6.0).reshape(2, 3)
    sample = {
        "jpg": encoded(picture(20, 30)),
        "seg.png": encoded(picture(20, 30).convert("RGBA"), "PNG"),
        **{"cls": 7, "txt": "größe", "json": {"a": [1, None]}, "bin": b"\0\1"},
        **{"npy": array, "npz": {"x": array}, "pth": torch.ones(2), "pyd": {1, 2}},
        **{"ten": [array], "mp": {"b": 2}, "cbor": [3], "more.json.gz": [5]},
    }
    with wds.TarWriter(f"file:{Path(shard).as_posix()}") as writer:
        writer.write({"__key__": "a", **sample})
    return shard


def webdataset_of(shard):
    return wds.WebDataset(
        f"file:{Path(shard).as_posix()}", shardshuffle=False
    )  # it takes C: for a scheme


@pytest.mark.parametrize("spec", sorted(wds.autodecode.imagespecs))
def test_decoded_values_are_webdatasets(every_field, spec):
    assert spec in IMAGE_SPECS
    [theirs] = webdataset_of(every_field).decode(spec)
    [ours] = Dataset(every_field, allow_pickle=True).decode(spec)
    assert same(ours, theirs)


def test_handlers_and_only(every_field):
    handlers = wds.handle_extension("seg.png", len), wds.imagehandler("l8")
    [sample] = Dataset(every_field).decode(*handlers, only="seg.png jpg")
    assert isinstance(sample["seg.png"], int) and sample["jpg"].shape == (20, 30)
    assert sample["cls"] == b"7"


def saved_by_torch(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


@pytest.mark.parametrize("field", ["pkl", "pyd", "npy", "npz", "pt", "pth"])
def test_nothing_is_unpickled_unless_allowed(tmp_path, field):
    stream = io.BytesIO()
    np.savez(stream, x=np.array([{}]))
    data = {"npy": npy(np.array([{}])), "npz": stream.getvalue()}.get(field)
    data = data or (saved_by_torch if field.startswith("pt") else pickle.dumps)(random.Random())
    folder = write(tmp_path, 1, sample=lambda _: {field: data})
    with pytest.raises(WdsloadError, match=f"'s00000'.*'{field}'.*allow_pickle=True"):
        list(Dataset(folder).decode())
    assert not isinstance(next(iter(Dataset(folder, allow_pickle=True).decode()))[field], bytes)


def test_inflation_stops_at_the_limit(tmp_path):
    folder = write(tmp_path, 1, sample=lambda _: {"bin.gz": gzip.compress(bytes(20_000_000))})
    with pytest.raises(WdsloadError, match="max_member_size"):
        list(Dataset(folder, max_member_size="1MB").decode())
    assert len(next(iter(Dataset(folder).decode()))["bin.gz"]) == 20_000_000


def test_alternatives_take_either_field(tmp_path):
    def image(n):
        return {"jpg": encoded(picture(9, 9))} if n < 2 else {"png": encoded(picture(9, 9), "PNG")}

    dataset = Dataset(write(tmp_path, 4, 2, image)).transform("jpg;png", T.Resize(5))
    [(images,)] = Loader(dataset.to_tuple("jpg;png"), 4)
    [batch] = Loader(dataset.rename(image="jpg;png"), 4)
    assert images.shape == (4, 3, 5, 5) and torch.equal(batch["image"], images)
    with pytest.raises(WdsloadError, match=r"'s00002' has the fields.*png.*rename"):
        list(Loader(dataset, 4))


def test_the_one_in_one_out_stages(hundred):
    dataset = Dataset(hundred).subset(indices=[5]).decode().map_dict(cls=lambda n: n + 1)
    assert list(dataset.map(lambda s: {"x": s["cls"]})) == [{"x": 6, "__key__": "s00005"}]
    assert list(dataset.rename(n="x;cls", keep=False)) == [{"n": 6}]
    assert list(dataset.to_tuple("__key__ cls").map_tuple(None, str)) == [("s00005", "6")]
    assert list(dataset.batched(4, collate_fn=len).map(str)) == ["1"]


def test_to_tuple_can_give_none_for_a_missing_field_as_webdataset_does(every_field):
    fields = "cls", "absent", "other;txt"
    theirs = webdataset_of(every_field).to_tuple(*fields, missing_is_error=False)
    assert list(Dataset(every_field).to_tuple(*fields, missing_is_error=False)) == list(theirs)


def test_collation(hundred):
    def values(sample):
        n = sample["cls"]
        nested = {"pair": (n, "a"), "ragged": [0] * n, "meta": {str(n): n}, "maybe": n or None}
        return {"array": np.full(2, n, np.uint8)[::-1], "half": n / 2, **nested}

    batch = next(iter(Loader(Dataset(hundred).decode().map(values), 2)))
    assert batch["array"].dtype == torch.uint8 and batch["array"].tolist() == [[0, 0], [1, 1]]
    assert batch["half"].tolist() == [0, 0.5] and batch["__key__"] == ["s00000", "s00001"]
    assert (batch["pair"][0].tolist(), batch["pair"][1]) == ([0, 1], ["a", "a"])
    assert (batch["ragged"], batch["maybe"]) == ([[], [0]], [None, 1])
    assert batch["meta"] == [{"0": 0}, {"1": 1}]


def test_images_are_written_straight_into_the_batch(photos, monkeypatch):
    dataset = Dataset(photos).transform("jpg", T.Resize((8, 6))).to_tuple("jpg")
    copied = next(iter(Loader(dataset.map_tuple(torch.clone), 8)))[0]
    monkeypatch.delattr(torch, "stack")
    direct = next(iter(Loader(dataset, 8)))[0]
    assert torch.equal(direct, copied) and direct.stride() == copied.stride()
    assert direct.dtype == torch.uint8 and direct.shape == (8, 3, 8, 6)


@pytest.mark.skipif(kernel.native is None, reason="the C kernel is not built")
def test_the_fields_of_one_sample_decode_in_parallel(tmp_path, monkeypatch):
    file = encoded(picture(512, 512))
    folder = write(tmp_path, 1, sample=lambda _: dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], file))
    together, run = threading.Barrier(3, timeout=30), kernel.Jobs.run
    monkeypatch.setattr(kernel.Jobs, "run", lambda jobs: [together.wait(), run(jobs)])
    dataset = Dataset(folder).transform(["a.jpg", "b.jpg", "c.jpg"], T.RandomCrop(32))
    [batch] = Loader(dataset, 1, threads=3)
    assert torch.equal(batch["a.jpg"], batch["c.jpg"])


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"device": "cpu", "num_workers": 1}])
def test_normalize_gives_one_result_wherever_it_stands(photos, options):
    small = Dataset(photos).transform("jpg", T.Resize((4, 4)))
    expected = NORMALIZE(next(iter(small.batched(5)))["jpg"])
    inside = Dataset(photos).transform("jpg", T.Resize((4, 4)), NORMALIZE)
    for dataset in (
        inside.decode().to_tuple("jpg").batched(5),
        inside.map_dict(jpg=torch.clone).to_tuple("jpg").batched(5),
        inside.select(bool).to_tuple("jpg").batched(5, collate_fn=torch.utils.data.default_collate),
        small.batched(5).transform("jpg", NORMALIZE).to_tuple("jpg"),
        small.to_tuple("jpg").batched(5).map_tuple(NORMALIZE),
    ):
        torch.testing.assert_close(next(iter(Loader(dataset, **options)))[0], expected)


def test_normalize_runs_on_whole_batches_after_the_copy(photos, monkeypatch):
    calls, normalize = [], T.Normalize.__call__
    monkeypatch.setattr(T.Normalize, "__call__", lambda s, x, _: calls.append(x) or normalize(s, x))
    dataset = Dataset(photos).transform("jpg", T.Resize((4, 4)), NORMALIZE).decode()
    loader = Loader(dataset, 11, device="meta")
    assert [(b["jpg"].dtype, b["cls"].is_meta) for b in loader] == [(torch.float32, True)] * 2
    assert [(x.is_meta, x.dtype, len(x)) for x in calls] == [(True, torch.uint8, 11)] * 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [{}, {"threads": 0}, {"num_workers": 2}])
def test_batches_arrive_whole_on_a_gpu(photos, options):
    dataset = Dataset(photos, lanes=2).echo(20).transform("jpg", T.Resize(256), NORMALIZE)
    for on_gpu, on_cpu in zip(
        Loader(dataset, 16, device="cuda", **options), Loader(dataset, 16), strict=True
    ):
        assert on_gpu["jpg"].is_cuda
        torch.testing.assert_close(on_gpu["jpg"].cpu(), on_cpu["jpg"])


def draw_from_each(_):
    return random.random(), np.random.rand(), torch.rand(())


@pytest.mark.parametrize("options", [{}, {"threads": 0}, {"num_workers": 1}])
def test_the_trainers_generators_and_thread_count_are_left_alone(photos, options):
    def settings():
        in_new_thread = []
        thread = threading.Thread(target=lambda: in_new_thread.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        generators = (
            random.getstate(),
            np.random.get_state()[1:3][1],
            torch.get_rng_state().tolist(),
        )
        return generators, torch.get_num_threads(), in_new_thread

    dataset = Dataset(photos).shuffle().transform("jpg", T.RandomResizedCrop(8))
    if options:
        dataset = dataset.map(draw_from_each)
    before = settings()
    assert len(list(Loader(dataset, 8, **options))) == 3
    assert settings() == before


def test_loader_threads_keep_torch_single_threaded_and_zero_means_the_caller(hundred):
    def where(_):
        return torch.get_num_threads(), threading.current_thread().name

    assert {count for count, *_ in Loader(Dataset(hundred).map(where), threads=2)} == {1}
    caller = where(None)
    assert set(Loader(Dataset(hundred).map(where), threads=0)) == {caller}
