"""Rows with times are spans of a recording that is stored once."""

import json

import numpy as np
import pytest
import soundfile

from tests.packing.files import classes, samples, tree
from wdsload import WdsloadError, pack


@pytest.fixture
def manifest(src):
    tree(src, {"a.jpg": "x"})
    for name in "ab":
        soundfile.write(src / f"{name}.wav", np.zeros(4000), 1000)
    return lambda *rows, name="m.csv": tree(src, {name: "\n".join(rows)}) / name


def spans(out):
    return {key: json.loads(s["wdsload_spans.json"]) for key, s in samples(out).items()}


def test_offset_and_duration(manifest, src, out):
    rows = [
        {"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.2, "text": "one"},
        {"audio_filepath": "b.wav", "duration": 4, "text": "two"},
        {"audio_filepath": "./a.wav", "offset": 2, "duration": 1, "text": "three"},
    ]
    pack(manifest(*map(json.dumps, rows), name="m.jsonl"), out)
    assert spans(out) == {
        "a": [{"start": 0.1, "end": 0.3, "txt": "one"}, {"start": 2, "end": 3, "txt": "three"}],
        "b": [{"start": 0, "end": 4, "txt": "two"}],
    }
    assert set(samples(out)["a"]) == {"wav", "wdsload_spans.json"}
    assert samples(out)["a"]["wav"] == (src / "a.wav").read_bytes()


@pytest.mark.parametrize("given", [None, ["owl", "cat"]])
def test_start_and_end_with_other_columns(manifest, out, given):
    path = manifest("id,path,start,end,label,db", "u1,a.wav,0,1,owl,3", "u2,a.wav,1,2.5,cat,")
    pack(path, out, classes=given)
    names = classes(out)
    assert names == (given or ["cat", "owl"])
    assert spans(out)["a"] == [
        {"start": 0, "end": 1, "__key__": "u1", "cls": names.index("owl"), "json": {"db": 3}},
        {"start": 1, "end": 2.5, "__key__": "u2", "cls": names.index("cat"), "json": {"db": None}},
    ]


def test_a_repack_matches_the_classes_of_spans_by_name(manifest, tmp_path, out):
    for name, label in (("a", "owl"), ("b", "cat")):
        pack(manifest("path,start,end,label", f"{name}.wav,0,1,{label}"), tmp_path / name)
    pack([tmp_path / "a", tmp_path / "b"], out)
    assert [classes(out)[spans(out)[name][0]["cls"]] for name in "ab"] == ["owl", "cat"]


def test_a_recording_is_on_one_side(manifest, out):
    rows = [f"{name}.wav,{n},{n + 1}" for n in range(3) for name in "ab"]
    pack(manifest("path,in,out", *rows), out, split={"val": 0.5}, columns={2: "start", 3: "end"})
    assert [len(each) for name in ("train", "val") for each in spans(out / name).values()] == [3, 3]


@pytest.mark.parametrize(
    ("rows", "roles"),
    [
        (["path,duration", "a.wav,4"], {}),
        (["path,start,end", "a.jpg,0,4"], {}),
        (["path,start,end", "a.wav,30,34"], {"start": "value"}),
    ],
)
def test_other_times_are_values(manifest, out, rows, roles):
    pack(manifest(*rows), out, columns=roles)
    assert "wdsload_spans.json" not in samples(out)["a"] and "json" in samples(out)["a"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["path,start,end", "a.wav,2,1"], "line 2: 2 to 1 seconds is no span"),
        (["path,start,end", "a.wav,30,34"], "line 2: .* outside the 4 seconds"),
        (["path,start,end", "a.wav,0,1500"], "line 2: .* outside the 4 seconds"),
        (["path,start,end", "a.wav,0:01,0:02"], "'0:01' .* no number of seconds"),
        (["audio,image,start,end", "a.wav,a.jpg,0,1"], "--column start=value"),
    ],
)
def test_a_faulty_span_is_named(manifest, out, rows, message):
    with pytest.raises(WdsloadError, match=message):
        pack(manifest(*rows), out)
