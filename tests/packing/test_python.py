"""ShardWriter, Python sources, and the encoders."""

import io

import numpy as np
import pytest
import torch
import webdataset

from tests.packing.files import classes, encoded, exif, index, jpeg, opened, picture, samples, tree
from wdsload import ShardWriter, WdsloadError, pack
from wdsload.codecs.encode import encode_field
from wdsload.format import open_catalog
from wdsload.storage import Storage

ARRAY = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
VALUES = {
    "cls": np.int64(3),
    "txt": "né",
    "json": {"a": [1, np.float32(0.5)]},
    "x.json.gz": {"a": 1},
    "npy": ARRAY.T,
    "npz": {"a": ARRAY},
    "pth": torch.ones(2),
    "pyd": {"a": 1},
    "mp": {"a": 1},
    "cbor": [1],
    "ten": [ARRAY],
    "png": ARRAY,
    "tensor.png": torch.from_numpy(ARRAY).permute(2, 0, 1),
    "float.png": ARRAY / 255,
}


def test_webdataset_decodes_what_was_written(out):
    with ShardWriter(out) as writer:
        writer.write({"__key__": "a", **VALUES})
    url = f"file:{out.as_posix()}/shard-000000.tar"  # a form that it opens on Windows too
    (sample,) = webdataset.WebDataset(url, shardshuffle=False).decode("rgb8")
    for field, value in (VALUES | {"tensor.png": ARRAY, "float.png": ARRAY}).items():
        if field == "pth":
            assert torch.equal(sample[field], value)
        else:
            np.testing.assert_equal(sample[field], value)


@pytest.mark.parametrize("field", ["npy", "pth", "pyd"])
def test_only_the_view_is_stored(field):
    view = torch.zeros(1000, 1000)[3, :4]
    assert len(encode_field(field, view)) < 3000
    if field != "npy":
        assert len(encode_field(field, {"a": [view]})) < 3000


def test_a_label_image_keeps_its_values():
    labels = np.array([[0, 300], [7, 65535]])
    assert (np.array(opened(encode_field("png", labels))) == labels).all()


def test_writer_limits_numbering_and_append(out):
    with ShardWriter(out, shard_samples=2, classes=["a"]) as writer:
        for _ in range(3):
            writer.write({"cls": 0})
    with ShardWriter(out, shard_size=4096, append=True) as writer:
        for _ in range(4):
            writer.write({"cls": 0})
    assert [entry["nsamples"] for entry in index(out)["shardlist"]] == [2, 1, 3, 1]
    assert list(map(int, samples(out))) == list(range(7))
    assert classes(out) == ["a"]
    with pytest.raises(WdsloadError, match="closed"):
        writer.write({"cls": 0})


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"__key__": "a.1", "cls": 1}, "written before"),
        ({"label": 3}, r"Name it 'label\.cls'"),
        ({"cls": 0.5}, "whole number"),
        ({"jpg": "photo.jpg"}, r"pathlib\.Path"),
        ({"png": ARRAY * 1.0}, "do not fit an image"),
        ({"npy": [object()]}, "not an array of numbers"),
        ({"JPG": b""}, "lower case"),
        ({"__key__": "b"}, "no fields"),
        ({"__key__": None, "cls": 1}, "__key__"),
        ((b"", 1), "is a dict"),
    ],
)
def test_a_refused_sample_changes_nothing(out, sample, message):
    with ShardWriter(out, shard_samples=1) as writer:
        writer.write({"__key__": "a.1", "cls": 0})
        with pytest.raises(WdsloadError, match=message):
            writer.write(sample)
    assert samples(out) == {"a%2E1": {"cls": b"0"}}
    assert len(list(out.glob("*.tar"))) == 1


def test_an_unfinished_writer_is_no_dataset(out):
    with pytest.raises(KeyError), ShardWriter(out, shard_samples=2) as writer:
        for n in range(3):
            writer.write({"cls": n})
        raise KeyError
    assert {path.name for path in out.glob("*.tar*")} == {"shard-000000.tar"}
    with pytest.raises(WdsloadError, match=r"finish"):
        open_catalog(str(out), Storage())
    with pytest.raises(WdsloadError, match="overwrite=True"):
        ShardWriter(out)
    with ShardWriter(out, overwrite=True) as writer:
        writer.write({"cls": 9})
    assert list(samples(out).values()) == [{"cls": b"9"}] and len(list(out.glob("*.tar"))) == 1


class Pets:
    classes = ("cat", "dog")

    def __len__(self):
        return 5

    def __getitem__(self, number):
        if number == 3:
            raise OSError("no such pet")
        return picture(seed=number), number % 2


@pytest.mark.parametrize(("names", "image"), [(None, "png"), (("jpg", "cls"), "jpg")])
def test_a_map_style_dataset(out, names, image):
    with pytest.raises(WdsloadError, match="sample 3: the dataset raised OSError"):
        pack(Pets(), out, fields=names)
    pack(Pets(), out, fields=names, skip_bad=True, shuffle=False)
    assert [sample["cls"] for sample in samples(out).values()] == [b"0", b"1", b"0", b"0"]
    assert all(opened(sample[image]).size == (48, 32) for sample in samples(out).values())
    assert classes(out) == ["cat", "dog"]


def test_a_generator_that_reuses_its_buffer(src, out):
    tree(src, {"a.JPEG": jpeg()})

    def generate():
        buffer = np.zeros(2)
        for n in range(3):
            buffer[:] = n
            yield {"__key__": n, "x": buffer, "label": n, "photo": src / "a.JPEG", "score": 0.5}

    pack(generate(), out)
    for key, sample in samples(out).items():
        assert (np.load(io.BytesIO(sample.pop("x.npy"))) == int(key)).all()
        assert sample == {"label.cls": key.encode(), "photo.jpg": jpeg(), "score.json": b"0.5"}


def test_two_values_for_one_field_are_refused(out):
    with pytest.raises(WdsloadError, match=r"'caption' and 'caption\.txt' are both the field"):
        pack([{"caption": "one", "caption.txt": "two"}], out)
    pack([{"caption": "one", "caption.txt": "one"}], out)
    assert list(samples(out).values()) == [{"caption.txt": b"one"}]


def test_the_writer_refuses_text_that_would_come_back_as_bytes(out):
    with ShardWriter(out) as writer:
        with pytest.raises(WdsloadError, match=r"Name it 'caption\.txt'"):
            writer.write({"caption": "one"})
        writer.write({"caption": b"one", "caption.txt": "two"})
    assert list(samples(out).values()) == [{"caption": b"one", "caption.txt": b"two"}]


@pytest.mark.parametrize(
    ("source", "entry"),
    [([{"score": 1}, {"score": 0.5}], "'score'"), ([("a", 1), ("b", 0.5)], "item 1")],
)
def test_values_that_would_be_split_between_fields_by_type_are_refused(out, source, entry):
    with pytest.raises(WdsloadError, match=f"{entry} differ in type.* as cls, .* as json"):
        pack(source, out, skip_bad=True)


def test_an_image_is_refused_where_it_would_lose_pages_or_its_turn():
    stack = opened(encoded(picture(), "TIFF", save_all=True, append_images=[picture(seed=1)]))
    with pytest.raises(WdsloadError, match="several frames"):
        encode_field("tiff", stack)
    assert opened(encode_field("tiff", stack.copy())).size == (48, 32)
    with pytest.raises(WdsloadError, match="no EXIF orientation"):
        encode_field("bmp", opened(jpeg(exif=exif(6))))


def test_a_named_extension_and_files_of_two_types_are_accepted(src, out):
    tree(src, {"a.jpg": jpeg(), "b.png": "x"})
    source = [
        {"score.json": 1, "photo": src / "a.jpg", "note": "x"},
        {"score.json": 0.5, "photo": src / "b.png", "note": None},
    ]
    assert pack(source, out, shuffle=False).notes == []
    assert [sample["score.json"] for sample in samples(out).values()] == [b"1", b"0.5"]
