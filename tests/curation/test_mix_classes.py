"""A mix warns when one class number may mean two things."""

import pytest

import wdsload


@pytest.fixture
def labelled(tmp_path_factory):
    def make(classes):
        folder = tmp_path_factory.mktemp("labelled")
        wdsload.pack([{"cls": 0}], folder, classes=classes)
        return wdsload.Dataset(folder)

    return make


def test_different_class_lists_are_mixed_with_one_warning(labelled, caplog):
    pets, wild = labelled(["cat", "dog"]), labelled(["dog", "fox"])
    mixed = wdsload.mix([pets, wild, labelled(["owl"])], [1, 1, 1], epoch_size=3)
    assert [sample["cls"] for sample in mixed.decode()] == [0, 0, 0]
    wdsload.mix([mixed, pets], [1, 1], epoch_size=2)
    assert caplog.text.count("different class lists") == 1


@pytest.mark.parametrize(("classes", "weight"), [(["cat", "dog"], 1), (None, 1), (["fox"], 0)])
def test_labels_that_cannot_disagree_give_no_warning(labelled, caplog, classes, weight):
    wdsload.mix([labelled(["cat", "dog"]), labelled(classes)], [1, weight], epoch_size=2)
    assert "class lists" not in caplog.text
