"""Bad data and bad arguments."""

import multiprocessing

import pytest
import torch
from torch.utils.data import DataLoader

from tests.stream.data import flip_bit, numbers, photo, seen, without_index, write
from wdsload import Dataset, Loader, MapDataset, WdsloadError, mix
from wdsload import transforms as T

WAYS = [{}, {"threads": 0}, {"num_workers": 2}]


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """Sample 3 fails its checksum, and sample 12 is a truncated JPEG."""

    def sample(n):
        return {"jpg": photo(n)["jpg"][:700]} if n == 12 else photo(n)

    folder = write(tmp_path_factory.mktemp("damaged"), 20, 8, sample)
    flip_bit(folder, "s00003.jpg")
    return folder


def cropped(source, **options):
    return Dataset(source, **options).transform("jpg", T.RandomCrop(8)).decode()


@pytest.mark.parametrize("options", WAYS)
def test_damage_names_shard_key_cause_and_remedy(damaged, options):
    with pytest.raises(WdsloadError, match=r"0\.tar, byte .*'s00003' fails its checksum.*skip"):
        list(Loader(cropped(damaged), 4, **options))
    with pytest.raises(WdsloadError, match=r"^\S+1\.tar, sample 's00012'.*'jpg'.*damaged.*skip"):
        list(Loader(cropped(damaged).subset(indices=range(4, 20)), 4, **options))


def test_the_error_survives_a_stock_dataloader(damaged):
    with pytest.raises(WdsloadError, match="'s00003' fails its checksum"):
        list(DataLoader(Dataset(damaged), 4, num_workers=1))
    with pytest.raises(WdsloadError, match="'s00003' fails its checksum"):
        MapDataset(damaged)[3]


@pytest.mark.parametrize("options", WAYS)
@pytest.mark.parametrize("size", [1, 5])
def test_skipping_keeps_shapes_and_steps_and_names_the_samples(damaged, options, size, caplog):
    dataset = cropped(damaged, on_error="skip").shuffle().to_tuple("cls", "jpg", "__padding__")
    loader, fresh, steps = Loader(dataset, size, **options), [], 0
    for labels, images, padding in loader:
        assert images.shape == (size, 3, 8, 8) and torch.equal(padding, loader.padding)
        assert not {3, 12} & set(labels.tolist())
        fresh, steps = fresh + labels[~padding].tolist(), steps + 1
    assert sorted(fresh) == sorted(set(range(20)) - {3, 12})
    assert steps == len(loader) and loader.stats()["skipped"] == 2
    assert "s00003" in caplog.text and "s00012" in caplog.text


def test_skipping_in_a_bare_dataset(damaged):
    samples = list(cropped(damaged, on_error="skip"))
    assert [n for n, sample in enumerate(samples) if sample["__padding__"]] == [3, 12]


def test_the_budget_is_per_epoch(damaged):
    loader = Loader(cropped(damaged, on_error="skip", max_errors=2), 5)
    assert len(list(loader)) == len(list(loader)) == 4
    with pytest.raises(WdsloadError, match=r"max_errors=1.*s00012"):
        list(Loader(cropped(damaged, on_error="skip", max_errors=1), 5))


def test_each_source_of_a_mix_has_its_own_rule(damaged, photos):
    sources = [cropped(damaged, on_error="skip"), cropped(photos)]
    assert len(list(Loader(mix(sources, [1, 1], epoch_size=40), 4))) == 10
    with pytest.raises(WdsloadError, match="checksum"):
        list(Loader(mix([cropped(damaged), sources[0]], [1, 1], epoch_size=40), 4))


@pytest.mark.parametrize("indexed", [True, False])
def test_a_cut_shard(tmp_path, indexed):
    folder = write(tmp_path / "data", 30, 10)
    folder = folder if indexed else without_index(folder, tmp_path / "bare")
    shard = sorted(folder.glob("*.tar"))[1]
    shard.write_bytes(shard.read_bytes()[: 4 * 1024])
    with pytest.raises(WdsloadError, match=shard.name):
        list(Loader(Dataset(folder), 5))
    loader = Loader(numbers(folder, on_error="skip"), 5)
    assert set(seen(loader)) >= {*range(10), *range(20, 30)}
    assert loader.stats()["skipped"] == (10 if indexed else 1)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("kind", ["indexed", "unindexed", "endless", "filtered"])
def test_a_missing_field_lists_the_fields_found(tmp_path, on_error, kind):
    folder = write(tmp_path / "data", 6, sample=lambda n: {"input.jpg": photo(n)["jpg"]})
    if kind != "indexed":
        folder = without_index(folder, tmp_path / "bare")
    epoch_size = None if kind in ("indexed", "unindexed") else 1000
    dataset = Dataset(folder, on_error=on_error, epoch_size=epoch_size)
    with pytest.raises(WdsloadError, match=r"field 'jpg'.*'input.jpg'") as caught:
        dataset = dataset.to_tuple("jpg")
        assert kind != "indexed", "the index shows it at once"
        list(Loader(dataset.select(bool) if kind == "filtered" else dataset, 4))
    assert "on_error" not in str(caught.value)


def invert(sample):
    return 1 / (sample["cls"] - 30)


@pytest.mark.parametrize("options", WAYS)
def test_a_users_error_keeps_its_traceback(hundred, options):
    with pytest.raises(
        WdsloadError, match=r"'s00030', in map\(invert\): ZeroDivisionError"
    ) as info:
        list(Loader(Dataset(hundred).decode().map(invert), 8, **options))
    cause = info.value.__cause__
    assert isinstance(cause, ZeroDivisionError) or "in invert" in str(cause)


@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="no fork")
def test_cuda_in_a_forked_worker_is_explained_and_never_skipped(hundred, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)  # as after CUDA use and fork
    dataset = Dataset(hundred, on_error="skip").map(lambda _: torch.cuda.init())
    with pytest.raises(WdsloadError, match=r'^\S+ sample.*forked worker.*device="cuda"'):
        list(Loader(dataset, 4, num_workers=1))


def test_a_loader_with_nothing_to_give_says_so(hundred, caplog):
    assert list(Loader(Dataset(hundred), 101, drop_last=True)) == []
    assert "too few samples for drop_last" in caplog.text


def a_lambda(_):
    return lambda: 0


MISTAKES = {
    "use select": lambda f: list(Dataset(f, on_error="skip").map(lambda _: None)),
    "has the shape": lambda f: list(
        Loader(Dataset(f).map(lambda _, rng: torch.ones(rng.integers(9))), 9)
    ),
    "does not pickle": lambda f: list(Loader(Dataset(f).map(a_lambda), 2, num_workers=1)),
    "before the to_tuple": lambda f: list(Dataset(f).to_tuple("cls").decode()),
    "needs a tuple": lambda f: list(Dataset(f).map_tuple(int)),
    "yields values": lambda f: list(Dataset(f).compose(lambda _: None)),
    "on_error must": lambda f: Dataset(f, on_error="ignore"),
    "both rank and world_size": lambda f: Dataset(f, rank=1),
    "at least 3": lambda f: Dataset(f, rank=2, world_size=2),
    "epoch_size must": lambda f: Dataset(f, epoch_size=0),
    "True or False": lambda f: Dataset(f, allow_pickle="no"),
    "no samples": lambda f: Dataset(f, epoch_size=1).subset(indices=[]),
    "multiple of 2": lambda f: list(Loader(Dataset(f, lanes=3), 2, num_workers=2)),
    "buffer must be a size": lambda f: Dataset(f).shuffle(buffer="lots"),
    "no sample 100": lambda f: Dataset(f).subset(indices=[100]),
    "use where": lambda f: Dataset(f).subset(indices=[True, False]),
    "batch size must": lambda f: Loader(Dataset(f), 0),
    "batched already": lambda f: Loader(Dataset(f).batched(2), 2),
    "go with batch_size": lambda f: Loader(Dataset(f), drop_last=True),
    "torch's DataLoader": lambda f: Loader(MapDataset(f), 2),
    "CUDA device": lambda f: Loader(Dataset(f), 2, device="cuda:99"),
    "and the specs": lambda f: Dataset(f).decode("rgb9"),
    'on_error="skip"': lambda f: Dataset(f).map(id, handler=print),
    "before batched": lambda f: Dataset(f).batched(2).transform("jpg", T.Resize(2)),
    "a field's name": lambda f: Dataset(f).transform(T.Resize(2)),
    "masks= alone": lambda f: Dataset(f).transform(["a", "b"], T.Resize(2), masks="b"),
    "not called on images": lambda f: list(Dataset(f).map(T.Resize(2))),
    "size must": lambda f: T.RandomCrop(0),
    "smaller first": lambda f: T.RandomResizedCrop(8, scale=(1, 0.1)),
    "interpolation must": lambda f: T.Resize(8, "lanczos"),
    "from 0 to 1": lambda f: T.RandomHorizontalFlip(2),
    "a weight of 0 or more": lambda f: mix([Dataset(f)], [1, 2], epoch_size=5),
    "dataset 0 is uncounted": lambda f: mix([Dataset(f).select(bool)], [1], epoch_size=5),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_get_a_remedy(hundred, message):
    with pytest.raises(WdsloadError, match=message):
        MISTAKES[message](hundred)
