import os
import re

import pytest
from click.testing import CliRunner

from tests.packing.files import classes, contents, encoded, jpeg, picture, samples, tree
from wdsload import WdsloadError, pack
from wdsload.cli.main import main
from wdsload.format import unescape_key

PAIR = ["0.npy", "1.npy"]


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
        ("c.000.jpg|c.001.jpg|c.json", {"c": ["000.jpg", "001.jpg", "json"]}),
        ("v.mp4|v.info.json|v.en-US.vtt", {"v": ["en-us.vtt", "info.json", "mp4"]}),
        ("a.0.npy|a.1.npy|b.0.npy|b.1.npy|c.0.npy", {"a": PAIR, "b": PAIR, "c": ["0.npy"]}),
        ("a.nii.gz|a.seg.nii.gz|a.flac|a.M4A", {"a": ["flac", "m4a", "nii.gz", "seg.nii.gz"]}),
        ("1.2.npy|1.2.0.npy", {"1.2": ["npy"], "1.2.0": ["npy"]}),
        ("1.0.jpg|1.1.jpg|2.0.jpg|3.0.jpg", {key: ["jpg"] for key in ("1.0", "1.1", "2.0", "3.0")}),
        ("a.jpg|b.jpg|README.en.txt|notes.md|run.py|docs/README.md", {"a": ["jpg"], "b": ["jpg"]}),
        ("a.jpg|a.txt|b.jpg|c.txt|classes.txt", {"a": ["jpg", "txt"], "b": ["jpg"], "c": ["txt"]}),
        ("a.txt|b.txt|README.md", {"a": ["txt"], "b": ["txt"]}),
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


def test_numbered_photos_stay_apart_and_say_how_to_join_them(src, out, tmp_path):
    tree(src, {f"{name}.{n}.jpg": "x" for name in ("cat", "dog") for n in range(3)})
    summary = pack(src, out)
    assert summary.samples == 6
    pack(re.search("'(.*)'", summary.notes[0])[1], tmp_path / "frames")
    assert fields(tmp_path / "frames") == {
        key: ["0.jpg", "1.jpg", "2.jpg"] for key in ("cat", "dog")
    }


@pytest.mark.parametrize(
    "names",
    [("jpg", "cls"), ("000.jpg", "001.jpg", "json"), ("0.npy", "1.npy"), ("rgb.png", "depth.png")],
)
def test_extracted_files_pack_to_the_same_samples(tmp_path, out, names):
    keys = [f"{folder}/{key}" for folder in "xy" for key in ("a", "b", "000001")]
    pack([{"__key__": key, **dict.fromkeys(names, b"1")} for key in keys], tmp_path / "first")
    CliRunner().invoke(main, ["extract", str(tmp_path / "first"), str(tmp_path / "files")])
    pack(tmp_path / "files", out, layout="auto" if "cls" in names else "stems")
    assert samples(out) == samples(tmp_path / "first")


def follow_advice(src, out):
    """Packs as the refusal says to, in each way that it offers, and gives the fields by split."""
    with pytest.raises(WdsloadError) as refusal:
        pack(src, out)
    text = str(refusal.value)
    ways = [(pattern, "auto") for pattern in re.findall("pattern '(.*?)'", text)]
    ways += [(folder, "auto") for folder in re.findall(r"samples in (.*)\. Pack that", text)]
    ways += [(src, "fields")] * ("--layout fields" in text)
    results = []
    for number, (source, layout) in enumerate(ways):
        parts = pack(source, out / str(number), layout=layout).parts
        found = {os.path.relpath(p.url, out / str(number)): fields(out / p.url) for p in parts}
        results.append(found.get(".", found))
    assert results == results[:1] * len(ways)
    return results[0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("images/a.jpg masks/a.png", {"a": ["images.jpg", "masks.png"]}),
        ("images/a.jpg ground_truth/a_mask.png", {"a": ["ground_truth.mask.png", "images.jpg"]}),
        ("wavs/a.wav words/a.txt", {"a": ["wavs.wav", "words.txt"]}),
        ("a.jpg b.jpg masks/a_mask.png", {"a": ["jpg", "masks.png"], "b": ["jpg"]}),
        ("train/a.jpg train_masks/a_mask.gif", {"a": ["jpg", "masks.gif"]}),
        (
            "imagesTr/c_0001.nii.gz labelsTr/c_0001.nii.gz dataset.json",
            {"c_0001": ["images.nii.gz", "labels.nii.gz"]},
        ),
        (
            "imagesTr/c_1_0000.nii imagesTr/c_1_0001.nii labelsTr/c_1.nii imagesTs/c_2_0000.nii",
            {
                "train": {"c_1": ["images.0000.nii", "images.0001.nii", "labels.nii"]},
                "test": {"c_2": ["images.0000.nii"]},
            },
        ),
        (
            "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt data.yaml",
            {
                "train": {"a": ["images.jpg", "labels.txt"]},
                "val": {"b": ["images.jpg", "labels.txt"]},
            },
        ),
        (
            "train/images/a.jpg train/labels/a.txt val/images/a.jpg val/labels/a.txt",
            {split: {"a": ["images.jpg", "labels.txt"]} for split in ("train", "val")},
        ),
        (
            "leftImg8bit/val/ulm/u_1_leftImg8bit.png gtFine/val/ulm/u_1_gtFine_labelIds.png",
            {"ulm/u_1": ["gtfine.labelids.png", "leftimg8bit.png"]},
        ),
        (
            "s/rgb.png s/depth.png t/rgb.png t/depth.png",
            {k: ["depth.png", "rgb.png"] for k in "st"},
        ),
        (
            "s/s_t1.nii.gz s/s_seg.nii.gz t/t_t1.nii.gz t/t_seg.nii.gz",
            {key: ["seg.nii.gz", "t1.nii.gz"] for key in "st"},
        ),
        (
            "ill/images/a.png ill/masks/a.png well/images/b.png well/masks/b.png",
            {key: ["cls", "images.png", "masks.png"] for key in ("ill/a", "well/b")},
        ),
        (
            "images/a/1.jpg images/b/2.jpg meta/x.txt",
            {"a/1": ["cls", "jpg"], "b/2": ["cls", "jpg"]},
        ),
    ],
)
def test_a_refusal_names_a_command_that_works(src, out, names, expected):
    assert follow_advice(tree(src, dict.fromkeys(names.split(), "x")), out) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("with_mask/1.jpg without_mask/1.jpg", ["with_mask", "without_mask"]),
        ("Ann/1.jpg Bo/1.jpg no_masks/1.jpg", ["Ann", "Bo", "no_masks"]),
        ("photo/1.jpg text/1.jpg train/1.jpg", ["photo", "text", "train"]),
        ("cat/1.jpg docs/a.md dog/2.jpg scripts/a.py", ["cat", "dog"]),
        ("no/1.wav no/README.md yes/2.wav", ["no", "yes"]),
        ("neg/1.txt pos/1.txt", ["neg", "pos"]),
        ("images/1.jpg images/2.jpg metadata.csv", None),
        ("00000/1.jpg 00000/1.json 00000_stats.json 00000.parquet", None),
    ],
)
def test_only_classes_become_classes(src, out, names, expected):
    summary = pack(tree(src, dict.fromkeys(names.split(), "x")), out)
    assert summary.classes == expected and "md" not in summary.fields
    assert summary.inputs.total() == len(names.split())


def test_the_summary_accounts_for_every_file(pets, out):
    tree(pets, dict.fromkeys(["LICENSE", "cat/notes.txt", "cat/.DS_Store", ".git/x"], "x"))
    assert pack(pets, out).inputs == {
        "files of samples": 24,
        "files that are not samples": 2,
        "hidden or system files": 1,
        "hidden or system folders": 1,
    }


def librispeech(root, subsets):
    for speaker, subset in enumerate(subsets):
        chapter = f"LibriSpeech/{subset}/{speaker}/7/{speaker}-7"
        tree(root, {f"{chapter}-000{n}.flac": f"sound {n}" for n in range(2)})
        tree(root, {f"{chapter}.trans.txt": f"{speaker}-7-0000 IT'S A\r\n{speaker}-7-0001 B\n"})
    return tree(root, {"LibriSpeech/SPEAKERS.TXT": "x"})


@pytest.mark.parametrize("inner", ["", "LibriSpeech", "LibriSpeech/dev-clean"])
def test_librispeech_packs_with_its_transcripts(src, out, inner):
    summary = pack(librispeech(src, ["dev-clean"] * 2) / inner, out)
    assert (summary.samples, summary.classes) == (4, None)
    assert samples(out)["1-7-0000"] == {
        "flac": b"sound 0",
        "txt": b"IT'S A",
        "json": b'{"chapter": "7", "speaker": "1"}',
    }


def test_librispeech_subsets_are_splits_and_a_gap_is_named(src, out):
    librispeech(src, ["train-clean-100", "dev-clean"])
    (src / "LibriSpeech/dev-clean/1/7/1-7-0001.flac").rename(
        src / "LibriSpeech/dev-clean/1/7/x.flac"
    )
    with pytest.raises(WdsloadError, match="line 2: there is no recording 1-7-0001"):
        pack(src, out)
    assert pack(src, out, skip_bad=True).skipped == 2
    assert [len(samples(out / name)) for name in ("train-clean-100", "dev-clean")] == [2, 1]


@pytest.mark.parametrize("others", [["seg_test"], ["seg_test", "seg_pred"]])
def test_splits_named_with_a_field_word_are_refused_as_splits(src, out, others):
    splits = ["seg_train", *others]
    tree(src, {f"{s}/{s}/{name}/1.jpg": "x" for s in splits for name in ("cat", "dog")})
    with pytest.raises(WdsloadError, match="Pack each split") as refusal:
        pack(src, out)
    pack(re.search(r"starting with (.*)\. If", str(refusal.value))[1], out)
    assert classes(out) == ["cat", "dog"]
    assert fields(out) == {key: ["cls", "jpg"] for key in ("cat/1", "dog/1")}


def test_masks_in_class_folders_stay_samples_and_say_how_to_join_them(src, out, tmp_path):
    keys = ["ill/a (1)", "ill/a (1)_mask", "well/b", "well/b_mask", "well/road_segment"]
    (note,) = pack(tree(src, {f"{key}.png": "x" for key in keys}), out).notes
    assert fields(out) == {key: ["cls", "png"] for key in keys}
    assert "ill/a (1)_mask.png" in note and "a (1).mask.png" in note
    for key in ("ill/a (1)", "well/b"):
        (src / f"{key}_mask.png").rename(src / f"{key}.mask.png")
    assert pack(src, tmp_path / "joined").notes == []
    assert fields(tmp_path / "joined")["ill/a (1)"] == ["cls", "mask.png", "png"]
