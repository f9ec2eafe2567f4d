"""One class number never means two things."""

import numpy as np
import pytest

import wdsload


@pytest.fixture
def labelled(tmp_path_factory):
    def make(classes):
        folder = tmp_path_factory.mktemp("labelled")
        wdsload.pack([{"cls": 0}], folder, classes=classes)
        return wdsload.Dataset(folder)

    return make


def test_a_mix_of_different_class_lists_is_refused_unless_cls_is_mapped_or_unused(labelled):
    pets, wild = labelled(["cat", "dog"]).decode(), labelled(["dog", "fox"]).decode()

    def mixed(*sources):
        return wdsload.mix(sources, [1, 1], epoch_size=2)

    for refused in (mixed(pets, wild), mixed(pets, wild).rename(y="cls").to_tuple("y")):
        with pytest.raises(wdsload.WdsloadError, match="different class lists"):
            list(refused)
    renumbered = mixed(pets, wild.map_dict(cls=lambda n: n + 1))
    assert sorted(sample["cls"] for sample in renumbered) == [0, 1]
    assert len(list(mixed(pets, wild).to_tuple("__key__"))) == 2
    assert mixed(pets, labelled(["cat", "dog", "owl"])).classes == ["cat", "dog", "owl"]


def test_lists_and_repacks_renumber_classes_by_name(tmp_path):
    for folder, names in (("a", ["cat", "dog"]), ("b", ["bird", "cat"])):
        samples = [
            {"__key__": f"{name}-{folder}", "cls": n, "labels.npy": np.array([n, -1])}
            for n, name in enumerate(names)
        ]
        wdsload.pack(samples, tmp_path / folder, classes=names)
    both = [tmp_path / "a", tmp_path / "b"]
    wdsload.pack(both, tmp_path / "packed")
    for source in (both, tmp_path / "packed"):
        dataset = wdsload.Dataset(source).decode()
        assert dataset.classes == ["cat", "dog", "bird"]
        for sample, label in zip(dataset, dataset.columns["cls"], strict=True):
            number = dataset.classes.index(sample["__key__"][:-2])
            assert [sample["cls"], label, *sample["labels.npy"]] == [number, number, number, -1]
