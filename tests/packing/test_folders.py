import os

import pytest

from tests.packing.files import classes, contents, encoded, jpeg, picture, samples, tree
from wdsload import WdsloadError, pack
from wdsload.format import unescape_key


def fields(folder):
    return {unescape_key(key): sorted(sample) for key, sample in samples(folder).items()}


def test_classes_are_numbered_as_image_folder_does(src, out):
    from torchvision.datasets import ImageFolder

    names = ["b/1.jpg", "B/2.JPEG", "a10/x/y/3.Jpg", "a2/4.jpeg", "_z/5.jpg", "é/6.jpg", "b/1.png"]
    tree(src, {name: jpeg(n) for n, name in enumerate(names)} | {"b/notes.txt": "x"})
    pack(src, out)
    oracle = ImageFolder(src, loader=lambda path: (src / path).read_bytes())
    assert classes(out) == oracle.classes
    packed = [(s.get("jpg") or s["png"], int(s["cls"])) for s in samples(out).values()]
    assert sorted(packed) == sorted(oracle)


def test_junk_is_passed_over_and_strays_are_named(src, out):
    junk = ["a/.DS_Store", "a/._1.jpg", "a/Thumbs.db", "__MACOSX/a/1.jpg", ".git/x", "README.md"]
    tree(
        src, dict.fromkeys(junk, "x") | {"a/1.JPEG": jpeg(), "b/2.Jpg": jpeg(), "b/3.jpeg": jpeg()}
    )
    summary = pack(src, out)
    assert fields(out) == {key: ["cls", "jpg"] for key in ("a/1", "b/2", "b/3")}
    assert classes(out) == ["a", "b"]
    assert "README.md" in summary.notes[0]


def test_files_are_copied_and_the_source_is_left_alone(pets, out):
    before = contents(pets)
    pack(pets, out)
    assert {f"{key}.jpg": sample["jpg"] for key, sample in samples(out).items()} == before
    with pytest.raises(WdsloadError, match="inside, the source"):
        pack(pets, pets / "shards")
    assert contents(pets) == before


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.jpg|a.txt|b.jpg|b.txt", {"a": ["jpg", "txt"], "b": ["jpg", "txt"]}),
        ("Track 2.0 (clean).mp3", {"Track 2.0 (clean)": ["mp3"]}),
        ("1.2.840.0.npy|1.2.840.1.npy", {"1.2.840.0": ["npy"], "1.2.840.1": ["npy"]}),
        ("1.2.840.0|1.2.840.1", {"1.2.840.0": ["bin"], "1.2.840.1": ["bin"]}),
        ("a.jpg|a.seg.png|a.jpg.json", {"a": ["jpg", "jpg.json", "seg.png"]}),
        ("a.l.png|a.r.png|b.l.png|b.r.png", {key: ["l.png", "r.png"] for key in "ab"}),
        ("jo.smith.jpg|jo.doe.jpg", {"jo.smith": ["jpg"], "jo.doe": ["jpg"]}),
        ("scan.nii.gz|scan.json|100%.txt", {"scan": ["json", "nii.gz"], "100%": ["txt"]}),
        ("a.jpg|b.jpg|README.md|list.csv", {"a": ["jpg"], "b": ["jpg"]}),
        ("a.csv|b.csv", {"a": ["csv"], "b": ["csv"]}),
    ],
)
def test_files_that_share_a_stem(src, out, names, expected):
    pack(tree(src, dict.fromkeys(names.split("|"), "x")), out)
    assert fields(out) == expected


def test_two_files_for_one_field(src, out):
    with pytest.raises(WdsloadError, match="both the field 'jpg'"):
        pack(tree(src, {"a.jpg": "x", "a.jpeg": "y"}), out)


def test_train_and_val_become_splits_with_one_numbering(src, out):
    names = ["train/ant/1.jpg", "train/bee/1.jpg", "val/bee/1.jpg", "test/9.jpg"]
    pack(tree(src, dict.fromkeys(names, jpeg())), out)
    assert classes(out / "train") == classes(out / "val") == ["ant", "bee"]
    assert samples(out / "val")["bee/1"]["cls"] == b"1"
    assert fields(out / "test") == {"9": ["jpg"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train/a/1.jpg val/a/1.jpg extra/1.jpg", "look like splits"),
        ("images/1.jpg masks/1.png", r"\{field\}"),
    ],
)
def test_folders_that_are_not_classes(src, out, names, message):
    tree(src, dict.fromkeys(names.split(), jpeg()))
    with pytest.raises(WdsloadError, match=message):
        pack(src, out)
    assert pack(src, out, layout="classes").samples == len(names.split())


def test_subfolders_without_labels(src, out):
    pack(tree(src, {"00/a.jpg": "x", "00/a.txt": "x", "01/a.jpg": "x"}), out, layout="stems")
    assert fields(out) == {"00/a": ["jpg", "txt"], "01/a": ["jpg"]}


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_loops_and_odd_files(pets, out, tmp_path):
    (pets / "cat" / "loop").symlink_to(pets / "cat")
    (pets / "owl").symlink_to(tree(tmp_path / "owls", {"1.jpg": jpeg()}))
    (pets / "cat" / "gone.jpg").symlink_to(tmp_path / "nowhere")
    os.mkfifo(pets / "cat" / "pipe.jpg")
    tree(pets, {os.fsdecode(b"cat/caf\xe9.jpg"): jpeg()})
    with pytest.raises(WdsloadError, match=r"gone\.jpg.*--skip-bad"):
        pack(pets, out)
    summary = pack(pets, out, skip_bad=True)
    assert (summary.samples, summary.skipped) == (26, 2)


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        ("{key}/{field}.png", "s.1/RGB.png s.1/z.PNG s.1/x.txt", {"s.1": ["rgb.png", "z.png"]}),
        ("{field}/{key}.*", "im/a.1.JPEG m/a.1.nii.gz", {"a.1": ["im.jpg", "m.nii.gz"]}),
        ("{key}/{key}_{field}.npy", "p_1/p_1_t1_ce.npy p_1/q_t1.npy", {"p_1": ["t1_ce.npy"]}),
        ("**/{class}/{key}.jpg", "x/y/dog/a.jpeg", {"dog/a": ["cls", "jpg"]}),
        ("{key}.*", "a.jpg a.txt", {"a": ["jpg", "txt"]}),
    ],
)
def test_patterns(src, out, pattern, names, expected):
    tree(src, dict.fromkeys(names.split(), encoded(picture(), "PNG")))
    pack(f"{src}/{pattern}", out)
    assert fields(out) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "does not exist"),
        ("empty", "No samples"),
        ("{key}.png", "No file matches"),
        ("{field}.jpg", "needs a {key}"),
        ("*/{key}.jpg", "both the field"),
        ("a/1.jpg", "neither a manifest nor a shard"),
    ],
)
def test_bad_sources(src, out, source, message):
    tree(src, {"a/1.jpg": "x", "b/1.jpg": "x", "empty/.keep": ""})
    with pytest.raises(WdsloadError, match=message):
        pack(src / source, out)
    assert not out.exists()
