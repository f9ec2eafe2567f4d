"""Sound equals what the ffmpeg program decodes, whole and in clips."""

import io
import struct
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch

import wdsload
from tests.codecs.files import first, noise
from tests.codecs.recordings import SWEEPS, needs_ffmpeg, recorded, samples_of
from wdsload import transforms as T
from wdsload.codecs.facts import facts_of
from wdsload.errors import SampleError, UsageError

pytestmark = needs_ffmpeg

KINDS = {  # the field, the rate, and how ffmpeg writes it
    "wav": ("wav", 22050, "-c:a pcm_s24le"),
    "flac": ("flac", 44100, "-sample_fmt s16"),
    "mp3": ("mp3", 44100, ""),
    "variable mp3": ("mp3", 16000, "-q:a 6"),
    "opus": ("opus", 48000, ""),
    "vorbis": ("ogg", 16000, ""),
    "mp4": ("mp4", 16000, "-aac_pns 0 -movflags faststart"),  # no noise, which is drawn anew
    "webm": ("webm", 48000, ""),
}


def sound(kind):
    field, rate, options = KINDS[kind]
    return field, rate, recorded(field, SWEEPS.format(4, rate), options)


def place_in(whole, clip):
    """Where in `whole` the `clip` fits best, and how well."""
    starts = whole.shape[1] - clip.shape[1] + 1
    error = sum(abs(whole[:, at : at + starts] - clip[:, at, None]) for at in (0, 777, 3999)).sum(0)
    start = error.argmin()
    return start, abs(whole[:, start : start + clip.shape[1]] - clip).max()


@pytest.mark.parametrize("kind", KINDS)
def test_whole_and_in_clips(store, kind):
    field, rate, data = sound(kind)
    dataset, expected = store({field: data}), samples_of(data)
    assert first(dataset.decode())[field] == data
    whole = first(dataset.decode("audio"))[field]
    assert whole.dtype == torch.float32 and torch.equal(
        whole, first(dataset.transform(field))[field]
    )
    if kind != "mp4":  # ffmpeg's versions differ on whether AAC's padding at the end is sound
        assert whole.shape == expected.shape
    whole = whole.numpy()
    np.testing.assert_allclose(whole[:, : 4 * rate], expected[:, : 4 * rate], atol=1e-4)

    middle = first(dataset.transform(field, T.CenterClip(seconds=0.5)))[field]
    start = (whole.shape[1] - rate // 2) // 2
    np.testing.assert_allclose(middle, expected[:, start : start + rate // 2], atol=1e-4)
    clips = dataset.echo(5).transform(field, T.RandomClip(4000))
    places = dict(place_in(whole, sample[field].numpy()) for sample in clips)
    assert len(places) == 5 and max(places.values()) < 1e-4

    facts, length = facts_of(field, data), whole.shape[1]
    assert facts == {"duration": length / rate, "sample_rate": rate, "samples": length}


@pytest.mark.parametrize("kind", ["flac", "opus"])
@pytest.mark.parametrize("new_rate", [16000, 96000])
def test_a_resampled_clip_is_a_clip_of_the_resampled_sound(store, kind, new_rate):
    field, rate, data = sound(kind)
    dataset = store({field: data})
    whole = first(dataset.transform(field, T.Resample(new_rate)))[field].numpy()
    assert whole.shape == (2, 4 * new_rate)
    assert abs(whole - samples_of(data, 2, f"-ar {new_rate}"))[:, 500:-500].max() < 2e-3
    ops = T.Resample(new_rate, mono=True), T.CenterClip(5000)
    start = (4 * new_rate - 5000) // 2
    expected = whole.mean(0, keepdims=True)[:, start : start + 5000]
    np.testing.assert_allclose(first(dataset.transform(field, *ops))[field], expected, atol=1e-4)

    cut_first = first(dataset.transform(field, T.CenterClip(rate), T.Resample(new_rate)))[field]
    second = samples_of(data)[:, 3 * rate // 2 : 5 * rate // 2]
    np.testing.assert_allclose(cut_first, soxr.resample(second.T, rate, new_rate).T, atol=1e-4)


@pytest.mark.parametrize("kind", ["wav", "flac", "webm"])
def test_a_file_written_to_a_pipe_has_no_length_in_its_header(store, kind):
    data = recorded("-", SWEEPS.format(3, 48000), f"-f {kind} -live 1")
    clip = first(store({kind: data}).transform(kind, T.CenterClip(4000)))[kind]
    np.testing.assert_allclose(clip, samples_of(data)[:, 70000:74000], atol=1e-4)
    assert facts_of(kind, data)["duration"] == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_an_error(store, kind):
    field, _, data = sound(kind)
    for size in len(data) // 2, len(data) - 301:
        dataset = store({field: data[:size]})
        for cut in dataset.decode("audio"), dataset.transform(field, T.CenterClip(10)):
            with pytest.raises(SampleError, match=f"'{field}'.*truncated"):
                first(cut)


def test_a_corrupt_flac_is_an_error(store):
    data = bytearray(sound("flac")[2])
    data[len(data) // 2] ^= 0x10
    with pytest.raises(SampleError, match="damaged"):
        store.decoded("flac", bytes(data), "audio")


def test_a_short_sound_is_an_error_or_padded(store):
    _, rate, data = sound("wav")
    dataset = store({"wav": data})
    with pytest.raises(SampleError, match="88,200 samples, and the clip spans 110,250"):
        first(dataset.transform("wav", T.RandomClip(seconds=5)))
    padded = first(dataset.transform("wav", T.RandomClip(seconds=5, pad_if_needed=True)))["wav"]
    assert np.array_equal(padded, np.pad(samples_of(data), ((0, 0), (0, rate))))


def test_mixed_formats_batch_alike_on_any_threads(tmp_path):
    files = [sound(kind) for kind in ("flac", "mp3", "variable mp3")]
    wdsload.pack([{field: data} for field, _, data in files] * 2, tmp_path / "data")
    dataset = wdsload.Dataset(tmp_path / "data").rename(audio="flac;mp3")
    dataset = dataset.transform("audio", T.Resample(8000), T.RandomClip(seconds=1))
    one, three = (next(iter(wdsload.Loader(dataset, 6, threads=n)))["audio"] for n in (1, 3))
    assert one.shape == (6, 2, 8000) and torch.equal(one, three)


@pytest.mark.parametrize("kind", ["flac", "opus"])
def test_the_limit_counts_what_is_decoded(store, kind):
    field, _, data = sound(kind)
    dataset = store({field: data}, {"max_member_size": "1MB"})
    assert first(dataset.transform(field, T.CenterClip(100)))[field].shape == (2, 100)
    with pytest.raises(SampleError, match="max_member_size"):
        first(dataset.decode("audio"))


@pytest.mark.parametrize("field", ["mp3", "mp4"])
def test_a_playlist_opens_no_other_file(store, tmp_path, monkeypatch, field):
    (tmp_path / "other.mp3").write_bytes(sound("mp3")[2])
    monkeypatch.chdir(tmp_path)
    scripts = [
        b"ffconcat version 1.0\nfile other.mp3\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.mp3\n#EXT-X-ENDLIST\n",
    ]
    for script in scripts:
        assert facts_of(field, script) == {}
        with pytest.raises(SampleError, match="not supported"):
            store.decoded(field, script, "audio", "video")


def test_a_missing_extra_is_named(store, monkeypatch, caplog):
    dataset = store({"wav": sound("wav")[2]}, {"on_error": "skip"})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(UsageError, match=r"wdsload\[media\]"):
        first(dataset.transform("wav"))
    assert facts_of("wav", sound("wav")[2]) == {} and "wdsload[media]" in caplog.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resample(8), "fps=8"),
        (lambda: T.Resample(), "16000"),
        (lambda: T.Resample(fps=0), "above 0"),
        (lambda: T.RandomClip(2.5), "seconds=2.5"),
        (lambda: T.RandomClip(16, seconds=1), "either"),
        (lambda: T.CenterClip(16, stride=0), "stride"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_batch_has_one_rate(tmp_path):
    wdsload.pack([{"mp3": sound(kind)[2]} for kind in ("mp3", "variable mp3")], tmp_path / "data")
    dataset = wdsload.Dataset(tmp_path / "data")
    clips, whole = dataset.transform("mp3", T.RandomClip(8000)), dataset.decode("audio")
    for batches in clips.batched(2), whole.batched(2, pad=True):
        with pytest.raises(UsageError, match="Resample"):
            first(batches)


def test_a_big_endian_wav(store):
    file, samples = io.BytesIO(), np.arange(-999, 999, dtype=np.int16)
    soundfile.write(file, samples, 8000, format="WAV", endian="BIG")
    assert np.array_equal(store.decoded("wav", file.getvalue(), "audio")[0] * 32768, samples)
    with pytest.raises(SampleError, match="truncated"):
        store.decoded("wav", file.getvalue()[:-100], "audio")


def test_tags_at_the_end_of_an_mp3_are_no_damage(store):
    _, _, data = sound("variable mp3")
    picture = noise(9000).tobytes()
    ape = picture + b"APETAGEX" + struct.pack("<4I8x", 2000, len(picture) + 32, 1, 0)
    lyrics, id3 = b"LYRICSBEGININD0000210000021LYRICS200", b"TAG".ljust(128)
    expected = store.decoded("mp3", data, "audio")
    for tail in (
        id3,
        ape,
        lyrics + id3,
        ape + lyrics + id3,
        b"LYRICSBEGINla laLYRICSEND" + id3,
        bytes(99),
    ):
        assert torch.equal(store.decoded("mp3", data + tail, "audio"), expected)
        assert facts_of("mp3", data + tail)["samples"] == expected.shape[1]
