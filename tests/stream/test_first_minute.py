"""What a newcomer sees at the prompt, and reading only some fields."""

import pytest

from tests.stream.data import numbers
from wdsload import Dataset, Loader, MapDataset, WdsloadError, mix


def test_a_dataset_shows_its_source_counts_and_stages(photos):
    dataset = Dataset(photos).subset(indices=range(5)).shuffle().decode().to_tuple("cls")
    text = repr(dataset.batched(2))
    for part in (str(photos), "5 of 22 samples", "3 shards", "fields cls jpg", "shuffled"):
        assert part in text
    assert "decode() -> to_tuple() -> batched(2)" in text
    assert "22 samples" in repr(MapDataset(photos).decode())


def test_a_mix_and_an_uncounted_stream_show_what_they_are(hundred, unindexed):
    text = repr(mix([Dataset(hundred)] * 10, [1] * 10, epoch_size=2000))
    assert text.count("weight 0.1") == 8 and "2 more sources" in text and "2,000" in text
    assert "uncounted" in repr(Loader(Dataset(unindexed).compose(iter)))


def test_a_loader_shows_its_position(hundred):
    loader = Loader(numbers(hundred), 10, threads=3)
    next(iter(loader))
    assert "3 threads" in repr(loader) and "epoch 0, step 1 of 10" in repr(loader)


def test_indexing_a_stream_says_how_to_get_a_sample(hundred):
    with pytest.raises(WdsloadError, match=r"next\(iter\(dataset\)\).*MapDataset"):
        Dataset(hundred)[0]


def test_fields_lists_and_chooses(photos, unindexed):
    assert Dataset(photos).fields == MapDataset(photos).fields == ["cls", "jpg"]
    assert Dataset(unindexed).fields is None
    assert Dataset(photos, fields="cls").fields == ["cls"]
    labels = Dataset(photos, fields=["cls;label"])
    assert {name for sample in labels for name in sample if name[0] != "_"} == {"cls"}
    assert "cls" not in MapDataset(photos, fields=["*pg"])[3]
    with pytest.raises(WdsloadError, match=r"'jpeg'.*\['cls', 'jpg'\]"):
        Dataset(photos, fields=["jpeg"])


@pytest.mark.parametrize(("verb", "remedy"), [("where", r"save\(path\)"), ("shuffle", "samplers")])
def test_a_map_dataset_says_what_stands_for_a_streams_verb(hundred, verb, remedy):
    with pytest.raises(AttributeError, match=remedy):
        getattr(MapDataset(hundred), verb)
