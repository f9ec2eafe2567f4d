import os

import pytest
from click.testing import CliRunner

from tests.packing.files import (
    classes,
    contents,
    encoded,
    follow,
    jpeg,
    picture,
    samples,
    suggestions,
    tree,
)
from wdsload import WdsloadError, pack
from wdsload.cli.main import main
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
    assert "README.md" in summary.source[-1] and not summary.notes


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
        ("jo.smith.jpg|al.doe.jpg", {"jo.smith": ["jpg"], "al.doe": ["jpg"]}),
        ("a.left.jpg|a.right.jpg", {"a": ["left.jpg", "right.jpg"]}),
        ("a_jpg.rf.b1.jpg|a_jpg.rf.c2.jpg", {f"a_jpg.rf.{n}": ["jpg"] for n in ("b1", "c2")}),
        (
            "a.jpg|a_1.jpg|a (2).jpg|license.jpg",
            {k: ["jpg"] for k in ("a", "a_1", "a (2)", "license")},
        ),
        ("scan.nii.gz|scan.json|100%.npy", {"scan": ["json", "nii.gz"], "100%": ["npy"]}),
        ("c.000.jpg|c.001.jpg|c.json", {"c": ["000.jpg", "001.jpg", "json"]}),
        ("c_1.000.jpg|c_1.json", {"c_1": ["000.jpg", "json"]}),
        ("v1.0.jpg|v1.1.jpg", {"v1.0": ["jpg"], "v1.1": ["jpg"]}),
        ("v.mp4|v.info.json|v.en-US.vtt", {"v": ["en-us.vtt", "info.json", "mp4"]}),
        ("a.nii.gz|a.seg.nii.gz|a.flac|a.M4A", {"a": ["flac", "m4a", "nii.gz", "seg.nii.gz"]}),
        ("1.2.npy|1.2.0.npy", {"1.2": ["npy"], "1.2.0": ["npy"]}),
        ("1.0.jpg|1.1.jpg|2.0.jpg|3.0.jpg", {key: ["jpg"] for key in ("1.0", "1.1", "2.0", "3.0")}),
        ("a.jpg|b.jpg|README.en.txt|notes.md|run.py|docs/README.md", {"a": ["jpg"], "b": ["jpg"]}),
        ("a.jpg|a.txt|b.jpg|classes.txt", {"a": ["jpg", "txt"], "b": ["jpg"]}),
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
    with pytest.raises(WdsloadError, match=r"(?s)gone\.jpg.*pipe\.jpg.*--skip-bad"):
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
        ("{key}{field=_m*|}.*", "a_b.png a_b_m1.png", {"a_b": ["m1.png", "png"]}),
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


@pytest.mark.parametrize(
    "names",
    [("jpg", "cls"), ("000.jpg", "001.jpg", "json"), ("rgb.png", "depth.png")],
)
def test_extracted_files_pack_to_the_same_samples(tmp_path, out, names):
    keys = [f"{folder}/{key}" for folder in "xy" for key in ("a", "b", "000001")]
    pack([{"__key__": key, **dict.fromkeys(names, b"1")} for key in keys], tmp_path / "first")
    CliRunner().invoke(main, ["extract", str(tmp_path / "first"), str(tmp_path / "files")])
    pack(tmp_path / "files", out, layout="auto" if "cls" in names else "stems")
    assert samples(out) == samples(tmp_path / "first")


def by_split(out):
    if (out / "shardindex.json").exists():
        return fields(out)
    return {path.name: fields(path) for path in out.iterdir() if path.name[0] != "."}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("images/a.jpg masks/a.png", {"a": ["images.jpg", "masks.png"]}),
        ("images/a.jpg ground_truth/a_mask.png", {"a": ["ground_truth.mask.png", "images.jpg"]}),
        ("wavs/a.wav words/a.txt", {"a": ["wavs.wav", "words.txt"]}),
        ("a.jpg masks/a_mask.png", {"a": ["jpg", "masks.png"]}),
        ("a.jpg x/b.jpg", {"a": ["jpg"], "x/b": ["jpg"]}),
        ("a.jpg b.csv.gz", {"a": ["jpg"], "b": ["csv.gz"]}),
        ("a.jpg b.txt", {"a": ["jpg"], "b": ["txt"]}),
        ("pets/cat/1.jpg pets/dog/1.jpg", {key: ["cls", "jpg"] for key in ("cat/1", "dog/1")}),
        ("train/a/1.jpg val/a/2.jpg extra/3.jpg", {"a/1": ["cls", "jpg"]}),
        ("cat/1.jpg test/2.jpg", {key: ["cls", "jpg"] for key in ("cat/1", "test/2")}),
        ("cat/1.jpg Test_Set/2.jpg", {key: ["cls", "jpg"] for key in ("cat/1", "Test_Set/2")}),
        (
            "JPEGImages/a.jpg Annotations/a.xml ImageSets/Main/train.txt",
            {"a": ["annotations.xml", "jpegimages.jpg"]},
        ),
        ("cat/1.jpg unlabeled/2.jpg", {key: ["cls", "jpg"] for key in ("cat/1", "unlabeled/2")}),
        (
            "cat/train/1.jpg cat/val/2.jpg dog/val/2.jpg",
            {
                "train": {"cat/1": ["cls", "jpg"]},
                "val": {"cat/2": ["cls", "jpg"], "dog/2": ["cls", "jpg"]},
            },
        ),
        (
            "ill/a_1.png ill/a_1_mask.png ill/a_1_mask_2.png well/b.png well/b_mask.png",
            {
                "ill/a_1": ["cls", "mask.png", "mask_2.png", "png"],
                "well/b": ["cls", "mask.png", "png"],
            },
        ),
        (
            "train/a.jpg train/a-matte.png val/b.jpg",
            {"train": {"a": ["jpg", "matte.png"]}, "val": {"b": ["jpg"]}},
        ),
        ("A/1.png B/1.png", {"1": ["a.png", "b.png"]}),
        ("clean_set/1.wav noisy_set/1.wav", {"1": ["clean_set.wav", "noisy_set.wav"]}),
        ("day/x_day.png night/x_night.png", {"x": ["day.png", "night.png"]}),
        ("1_left.jpg 1_right.jpg", {"1": ["left.jpg", "right.jpg"]}),
        ("1_sat.jpg 1_mask.png", {"1": ["mask.png", "sat.jpg"]}),
        ("image_1.png mask_1.png", {"1": ["image.png", "mask.png"]}),
        ("cam_rgb_0.png cam_depth_0.png", {"cam/0": ["depth.png", "rgb.png"]}),
        ("a.0.jpg a.1.jpg b.0.jpg", {"a": ["0.jpg", "1.jpg"], "b": ["0.jpg"]}),
        ("x/c.json x/c.0.jpg y/d.jpg", {"x/c": ["0.jpg", "cls", "json"], "y/d": ["cls", "jpg"]}),
        ("jo.x.y.jpg jo.x.y.seg.png", {"jo.x.y": ["jpg", "seg.png"]}),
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
            "s/rgb.png s/depth.png t/rgb.png t/mask.png",
            {"s": ["depth.png", "rgb.png"], "t": ["mask.png", "rgb.png"]},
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
    follow(suggestions(tree(src, dict.fromkeys(names.split(), "x")), out)[0])
    assert by_split(out) == expected


@pytest.mark.parametrize(
    "names",
    [
        "images/1.jpg masks/1.png",
        "train/a/1.jpg val/a/1.jpg extra/1.jpg",
        "ill/a.png ill/a_mask.png well/b.png",
        "a.png a_mask.png",
        "x/a.png x/b.png y/a.png",
        "LR/1x2.png HR/1.png",
        "p/t1.npy p/t2.npy p/ct.npy q/t1.npy q/t2.npy q/pet.npy",
        "cat.0.jpg cat.1.jpg dog.0.jpg",
        "x/jo.smith.jpg x/jo.doe.jpg y/1.jpg",
    ],
)
def test_the_last_command_of_a_refusal_makes_each_file_a_sample(src, out, names):
    follow(suggestions(tree(src, dict.fromkeys(names.split(), "x")), out)[-1])
    assert len(samples(out)) == len(names.split())


@pytest.mark.parametrize("path", ["{0}/{1}", "{0}/{0}_{1}", "train/{0}/{1}"])
@pytest.mark.parametrize("parts", [("t1", "t2"), ("back", "front"), ("seg", "t1")])
def test_a_folder_for_each_sample_is_no_class(src, out, path, parts):
    tree(src, {path.format(key, part) + ".nii": "x" for key in ("p1", "p2") for part in parts})
    follow(suggestions(src, out, "the same names")[1])
    found = fields(out / "train" if "train" in path else out)
    assert found == {key: [f"{part}.nii" for part in parts] for key in ("p1", "p2")}


def test_a_mask_with_its_photos_name_is_no_second_photo(src, out):
    tree(
        src, {"x/a.jpg": jpeg(), "x/a.png": encoded(picture().convert("P"), "PNG"), "y/b.jpg": "x"}
    )
    follow(suggestions(src, out, "one may be a mask")[0])
    assert fields(out)["x/a"] == ["cls", "jpg", "png"]


def test_all_faults_are_reported_at_once_with_the_flags_that_were_given(pets, out):
    strays = {f"{n}.jpg": "x" for n in range(40)} | {"dog/x.txt": "x", "metadata.csv": "x"}
    tree(pets, strays | {"test/1.jpg": "x", "cat/000_seg.png": "x"})
    faults = r"(?s)0\.jpg.*metadata\.csv.*x\.txt.*42 bad.*holds test.*000_seg"
    commands = suggestions(pets, out, faults, seed=3, split={"val": 0.5}, shuffle=False)
    given = [str(pets), str(out), "--seed", "3", "--no-shuffle", "--split", "val=0.5"]
    assert [*given, "--skip-bad"] in commands and [*given, "--layout", "classes"] in commands
    assert pack(pets, out, layout="classes", skip_bad=True).skipped == 42
    assert "wds-pack" not in (out / "wds-pack.skipped.csv").read_text()


def test_a_suggested_command_holds_no_secret(src, out):
    tree(src, {"a.jpg": "x", "b.txt": "x"})
    commands = suggestions(src, out, storage_options={"secret": "hunter2"})
    assert "secret=..." in commands[0] and "hunter2" not in str(commands)


def test_samples_of_another_type_stay_in_their_class(pets, out):
    pack(tree(pets, {"cat/x.dcm": "x", "dog/y.mp4": "y"}), out)
    assert (fields(out)["cat/x"], fields(out)["dog/y"]) == (["cls", "dcm"], ["cls", "mp4"])


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("Training", "val2017")])
def test_splits_may_have_longer_names(src, out, names):
    pack(tree(src, {f"{name}/{label}/1.jpg": "x" for name in names for label in "ab"}), out)
    assert [classes(out / name) for name in names] == [["a", "b"]] * 2


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("with_mask/1.jpg without_mask/1.jpg", ["with_mask", "without_mask"]),
        ("ill/p1/scan.npy well/p2/scan.npy", ["ill", "well"]),
        ("a/0_0.jpg b/0_0.jpg", ["a", "b"]),
        ("A/1.jpg B/1.jpg C/1.jpg", ["A", "B", "C"]),
        ("ant/image_01.jpg ant/IMG(2).jpg bee/image_01.jpg bee/IMG(2).jpg", ["ant", "bee"]),
        ("ant/ant.jpg ant/ant.1.jpg bee/bee.jpg bee/bee.1.jpg", ["ant", "bee"]),
        ("no/al_0_x.wav no/bo_0_x.wav yes/al_0_x.wav yes/cy_0_x.wav", ["no", "yes"]),
        ("photo/1.jpg sketch/1.png", ["photo", "sketch"]),
        ("test_tube/1.jpg train_station/1.jpg", ["test_tube", "train_station"]),
        ("mask/a.jpg wig/b.jpg labels.csv", ["mask", "wig"]),
        ("train/bus/1.jpg train/train/1.jpg val/bus/1.jpg", ["bus", "train"]),
        ("cat/1.jpg docs/a.md dog/2.jpg scripts/a.py", ["cat", "dog"]),
        ("no/1.wav no/README.md yes/2.wav", ["no", "yes"]),
        ("neg/1.txt pos/1.txt", ["neg", "pos"]),
        ("images/1.jpg images/2.jpg README", None),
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
