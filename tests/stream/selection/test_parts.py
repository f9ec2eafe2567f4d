"""parts(): which spans there are, what they hold, and how they are read."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsload
from tests.stream.data import flip_bit, write
from wdsload import Dataset, Loader, WdsloadError
from wdsload import transforms as T
from wdsload.plan.parts import Grid

RATE = 8000


def episode(n):
    rows = np.arange(5 + 3 * n, dtype=np.int32) + 1000 * n
    return {"action.npy": rows, "state.npy": np.stack([rows, -rows], axis=1), "txt": f"task {n}"}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("episodes"), 12, 5, episode)


@given(
    st.integers(0, 40),
    st.integers(1, 12),
    st.integers(1, 15),
    st.sampled_from(["overlap", "short", "drop"]),
)
def test_the_spans_are_those_of_a_plain_loop(extent, size, step, last):
    spans, start = [], 0
    while start + size <= extent:
        spans.append((start, start + size))
        start += step
    if start < extent and not (spans and spans[-1][1] == extent) and last != "drop":
        spans.append((start if last == "short" else max(0, extent - size), extent))
    grid = Grid(np.array([[extent]]), np.array([size]), np.array([step]), last)
    numbers = np.arange(grid.counts[0])
    starts, stops = grid.spans(np.zeros_like(numbers), numbers)
    assert list(zip(starts[:, 0], stops[:, 0], strict=True)) == spans


def test_a_window_has_its_key_its_span_and_the_other_fields(episodes):
    windows = Dataset(episodes).parts(["action.npy", "state.npy"], 4, step=3).shuffle().decode()
    keys = []
    for batch in Loader(windows, 7):
        assert batch["__span__"].shape == (len(batch["cls"]), 2)
        for row, (start, stop) in enumerate(batch["__span__"].tolist()):
            whole = episode(int(batch["cls"][row]))
            assert batch["action.npy"][row].tolist() == whole["action.npy"][start:stop].tolist()
            assert batch["state.npy"][row].tolist() == whole["state.npy"][start:stop].tolist()
            assert batch["txt"][row] == whole["txt"]
        keys += batch["__key__"]
    assert sorted(keys) == sorted(f"s{n:05d}#{k}" for n in range(12) for k in range(n + 2))
    assert len(windows) == windows.num_samples == len(keys)


def test_tiles_make_up_their_volume_and_slices_have_their_shape(tmp_path):
    volumes = [np.random.default_rng(n).random((5 + n, 7, 9), np.float32) for n in range(3)]
    data = Dataset(write(tmp_path, 3, sample=lambda n: {"npy": volumes[n]})).decode()
    found = [np.zeros_like(volume) for volume in volumes]
    for tile in data.parts("npy", (4, 4, 4)).shuffle():
        assert tile["npy"].shape == (4, 4, 4)
        found[tile["cls"]][tuple(slice(*span) for span in tile["__span__"])] = tile["npy"]
    assert all(map(np.array_equal, found, volumes))
    slices = data.parts("npy", 1, axes=2)
    assert Counter(slices.columns["shape"]) == {"5x7x1": 9, "6x7x1": 9, "7x7x1": 9}
    resized = slices.transform("npy", T.Resize((4, 4)), axes=(0, 1))
    assert next(iter(resized))["npy"].shape == (4, 4, 1)
    assert [len(batch["npy"]) for batch in slices.batched(9, by="shape")] == [9, 9, 9]


@pytest.mark.parametrize("dtype", ["<i2", ">f4", "?"])
def test_a_batch_of_tiles_is_the_same_however_the_array_is_stored(tmp_path, dtype):
    whole = np.asfortranarray(np.arange(48).reshape(6, 8) % 5).astype(dtype)
    data = Dataset(write(tmp_path, 1, sample=lambda n: {"npy": whole}))
    (batch,) = Loader(data.parts("npy", (3, 4)).decode(), 4)
    tiles = [whole[top : top + 3, left : left + 4] for top in (0, 3) for left in (0, 4)]
    assert batch["npy"].tolist() == [tile.tolist() for tile in tiles]


def test_parts_have_their_own_columns_and_can_be_chosen(episodes):
    parts = Dataset(episodes).parts("action.npy", 8, last="short").decode()
    lengths = [len(part["action.npy"]) for part in parts]
    assert (
        parts.columns["length"].tolist() == parts.columns["action.npy.length"].tolist() == lengths
    )
    assert parts.columns["key"].tolist() == [part["__key__"] for part in parts]
    short = parts.where(lambda c: (c["length"] < 8) & (c["cls"] < 3))
    assert [(part["__key__"], part["__span__"]) for part in short] == [
        ("s00000#0", (0, 5)),
        ("s00002#1", (8, 11)),
    ]
    assert [part["__key__"] for part in parts.subset(keys=["s00011#4"])] == ["s00011#4"]
    joined = parts.join({"key": ["s00002"], "score": [0.5]}, missing="drop")
    assert [(part["__key__"], part["score"]) for part in joined] == [
        ("s00002#0", 0.5),
        ("s00002#1", 0.5),
    ]
    scored = parts.join({"key": ["s00002#1", "s00003#0"], "score": [1, 2]}, missing="drop")
    best = scored.where(lambda c: c["score"] > 1)
    assert [(part["__key__"], part["score"]) for part in best] == [("s00003#0", 2)]
    assert len(parts.subset(keys=["s00002"])) == 2
    rows = parts.packed("action.npy", 64, pad_value=-1)
    tokens = np.concatenate([row["action.npy"] for row in rows])
    assert sorted(tokens[tokens >= 0]) == [v for n in range(12) for v in episode(n)["action.npy"]]


def test_a_sample_is_read_once_and_its_parts_leave_apart(tmp_path, reads):
    folder = write(tmp_path, 200, 64, lambda n: {"npy": np.zeros((50, 100), np.uint8)})
    reads.clear()
    batches = list(Loader(Dataset(folder).parts("npy", 4, step=1).shuffle(60).decode(), 64))
    assert np.mean([len(batch["cls"].unique()) for batch in batches]) > 28
    assert sum(stop - start for _, start, stop in reads) < 1.1 * sum(
        shard.stat().st_size for shard in folder.glob("*.tar")
    )


def test_the_parts_of_a_damaged_or_excluded_sample_are_left_out(tmp_path):
    flip_bit(write(tmp_path, 6, sample=episode), "s00002.action.npy")
    loader = Loader(Dataset(tmp_path, on_error="skip").parts("action.npy", 5), 4)
    loader.exclude(["s00004", "s00005#1"])
    keys = [
        k for b in loader for k, pad in zip(b["__key__"], loader.padding, strict=True) if not pad
    ]
    assert [key[5:] for key in keys] == [
        "0#0",
        "1#0",
        "1#1",
        "3#0",
        "3#1",
        "3#2",
        "5#0",
        "5#2",
        "5#3",
    ]


def test_parts_and_whole_samples_share_a_batch(episodes):
    data = Dataset(episodes, fields="action.npy")
    blend = wdsload.mix([data.parts("action.npy", 4), data], [1, 1], epoch_size=8)
    (batch,) = blend.decode().batched(8, pad=True)
    assert [span is None for span in batch["__span__"]] == ["#" not in k for k in batch["__key__"]]


def test_a_sample_of_unknown_length_is_named_or_left_out(tmp_path):
    write(tmp_path, 3, sample=lambda n: episode(n) | ({"state.npy": b"junk"} if n == 1 else {}))
    with pytest.raises(WdsloadError, match="not known in 1 of 3 samples, such as 's00001'"):
        Dataset(tmp_path).parts("state.npy", 99)
    data = Dataset(tmp_path, on_error="skip")
    spans = {"key": ["s00000", "s00001", "s00002"], "start": [0] * 3, "end": [2] * 3}
    for parts in (
        data.parts(["action.npy", "state.npy"], 99),
        data.parts("state.npy", spans=spans),
    ):
        assert [part["__key__"] for part in parts] == ["s00000#0", "s00002#0"]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    soundfile = pytest.importorskip("soundfile")
    folder = tmp_path_factory.mktemp("talks")
    for name, seconds in (("a", 2.5), ("b", 1.0)):
        soundfile.write(
            folder / f"{name}.flac", np.arange(int(seconds * RATE), dtype=np.int16), RATE
        )
    wdsload.pack(({"__key__": n, "flac": folder / f"{n}.flac"} for n in "ab"), folder / "data")
    return folder


def heard(sample):
    values = (sample["flac"][0] * 32768).round().int().tolist()
    assert values == list(range(values[0], values[-1] + 1))
    return values[0] / RATE, (values[-1] + 1) / RATE


def test_segments_by_time_and_by_a_table(talks):
    data = Dataset(talks / "data").decode()
    found = {part["__key__"]: heard(part) for part in data.parts("flac", seconds=1)}
    assert found == {"a#0": (0, 1), "a#1": (1, 2), "a#2": (1.5, 2.5), "b#0": (0, 1)}
    table = talks / "segments.csv"
    table.write_text(
        "key,start,end,text\na,1.25,2.52,two\nb,0,0.5,one\na,0.5,0.75,three\nc,0,9,x\n"
    )
    parts = data.parts("flac", spans=table)
    found = {part["__key__"]: (*heard(part), part["text"]) for part in parts}
    assert found == {"a#0": (1.25, 2.5, "two"), "a#1": (0.5, 0.75, "three"), "b#0": (0, 0.5, "one")}
    assert sorted(parts.columns["duration"]) == [0.25, 0.5, 1.25]
    assert len(parts.where(lambda c: c["text"] == "one")) == 1
    with pytest.raises(WdsloadError, match=r"0.5 to 7 of 'b', which ends at 1\b"):
        data.parts("flac", spans={"key": ["b"], "start": [0.5], "end": [7]})


def test_a_manifest_s_segments_are_the_samples(talks):
    rows = [
        {
            "audio_filepath": f"{name}.flac",
            "offset": start,
            "duration": 0.5,
            "text": f"{name}{start}",
        }
        for name, start in (("a", 0.25), ("a", 1.5), ("b", 0))
    ]
    (talks / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wdsload.pack(talks / "rows.jsonl", talks / "segments", jobs=1)
    data = Dataset(talks / "segments")
    found = {part["txt"]: heard(part) for part in data.decode("audio")}
    assert found == {"a0.25": (0.25, 0.75), "a1.5": (1.5, 2), "b0": (0, 0.5)}
    assert len(data) == 3 and data.columns["duration"].tolist() == [0.5] * 3
    texts = Dataset(talks / "segments", fields="txt")
    assert {part["txt"] for part in texts} == {b"a0.25", b"a1.5", b"b0"}
    assert "flac" not in next(iter(texts))
    with pytest.raises(WdsloadError, match="segments of recordings"):
        wdsload.MapDataset(talks / "segments")
    wdsload.pack(data.decode("audio"), talks / "apart", jobs=1)
    apart = wdsload.MapDataset(talks / "apart").decode()
    assert sorted(apart[n]["flac.npy"].shape for n in range(3)) == [(1, RATE // 2)] * 3


REFUSED = {
    "only one of them": lambda d: d.parts("action.npy"),
    "needs a sound or a video": lambda d: d.parts("action.npy", seconds=1),
    "'txt' is none": lambda d: d.parts("txt", 4),
    "not all the axes": lambda d: d.parts("action.npy", (2, 2)),
    "one for each of its different axes": lambda d: d.parts("state.npy", (2, 2), axes=0),
    "differ in length": lambda d: d.parts(["action.npy", "state.npy"], 2, axes=-1),
    "cannot be cut again": lambda d: d.parts("action.npy", 4).parts("action.npy", 2),
    "Put it before them": lambda d: d.map(dict).parts("action.npy", 4),
    "key, start and end": lambda d: d.parts("action.npy", spans={"key": ["s00001"], "from": [1]}),
    "'s1.*no sample has": lambda d: d.parts(
        "action.npy", spans={"key": ["s00001", "s1"], "start": [0, 0], "end": [1, 1]}
    ),
    "are slices": lambda d: d.parts("state.npy", 1, axes=1).transform("state.npy", T.Resize(4)),
    "No key of": lambda d: d.parts("action.npy", spans={"key": ["x"], "start": [1], "end": [2]}),
    r"cannot store.*parts": lambda d: d.parts("action.npy", 4).save("unused"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_cut_is_refused_with_the_cause(episodes, message):
    with pytest.raises(WdsloadError, match=message):
        REFUSED[message](Dataset(episodes))
