"""Every clip and every Part of a sound or a video equals that span of the whole decode."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import torch

from tests.codecs.recordings import PATTERN, SWEEPS, needs_ffmpeg, recorded
from wdsload import transforms as T
from wdsload.codecs.decode import decode_field, decode_part
from wdsload.codecs.facts import facts_of
from wdsload.codecs.limits import Limits
from wdsload.codecs.parts import Part, Span

pytestmark = needs_ffmpeg

AAC = "-c:a aac -aac_pns 0"  # no noise, which is drawn anew
SOUNDS = [
    ("wav", "-c:a pcm_s16le"),
    ("wav", "-c:a adpcm_ima_wav"),
    ("wav", "-c:a libmp3lame"),
    ("wav", "-c:a adpcm_yamaha"),
    ("flac", "-sample_fmt s16"),
    ("flac", "-sample_fmt s32 -frame_size 300"),
    ("mp3", ""),
    ("mp3", "-q:a 7 -write_xing 0"),
    ("aac", AAC),
    ("m4a", AAC),
    ("m4a", "-c:a alac"),
    ("mkv", AAC),
    ("mkv", "-c:a libmp3lame"),
    ("opus", "-vbr off"),
    ("opus", "-application voip -b:a 12k -frame_duration 60"),
    ("webm", "-c:a libopus -frame_duration 5"),
    ("mp4", "-c:a libopus"),
    ("ogg", "-c:a libvorbis"),
    ("webm", "-c:a libvorbis"),
]
SOUND_CLOCKS = ["", "-output_ts_offset 1.7", r"-af asetpts=PTS+gte(T\,1.3)*0.9/TB"]

VIDEOS = [
    ("mp4", "libx264", {"g": "9", "bf": "3", "preset": "veryfast"}),
    ("mp4", "libx264", {"g": "12", "x264-params": "open-gop=1:b-adapt=0"}),
    ("mp4", "libx264", {"g": "10", "bf": "0", "intra-refresh": "1"}),
    ("mkv", "libx264", {"g": "9", "bf": "2"}),
    ("mov", "libx265", {"g": "10", "preset": "ultrafast", "x265-params": "log-level=0"}),
    ("webm", "libvpx", {"g": "11"}),
    ("webm", "libvpx-vp9", {"g": "11", "deadline": "realtime"}),
    ("mp4", "mpeg4", {"g": "8", "bf": "2"}),
    ("mkv", "ffv1", {"g": "5"}),
]
VIDEO_CLOCKS = {  # milliseconds from each frame to the next
    "even": lambda rng: np.full(40, 40),
    "jitter": lambda rng: rng.integers(30, 37, 40),
    "pauses": lambda rng: rng.choice([20, 20, 20, 50, 400], 40),
}


def part_of(field, data, start, stop, in_seconds=False):
    part = Part(data, Span((start,), (stop,), in_seconds=in_seconds), ((field, data),))
    return decode_part(field, part, Limits(), ("audio", "video"))


@pytest.mark.parametrize("number", range(len(SOUNDS)))
def test_sound(store, number, seed=0):
    (field, options), rng = SOUNDS[number], np.random.default_rng([number, seed])
    rate, clock = rng.choice([8000, 8000, 16000, 48000]), SOUND_CLOCKS[(number + seed) % 3]
    source = SWEEPS.format(round(rng.uniform(2.5, 3), 3), rate)
    data = recorded(field, source, f"{options} {clock}")
    whole = decode_field(field, data, Limits(), ("audio",))
    rate, length = whole.sample_rate, whole.shape[1]
    assert facts_of(field, data)["samples"] == length
    # Speech codecs come ever closer to the whole decode, but never quite reach it.
    tolerance = 2e-3 if "voip" in options else 1e-4

    def check(clip, start, stop):
        assert clip.shape == whole[:, start:stop].shape
        assert (clip - whole[:, start:stop]).abs().max() < tolerance, (start, stop)

    spans = [sorted(rng.choice(length, 2, replace=False).tolist()) for _ in range(5)]
    for start, stop in [*spans, (0, 1), (length - 1, length), (length // 2, length)]:
        check(part_of(field, data, start, stop), start, stop)
    check(part_of(field, data, 1.5, 2.25, in_seconds=True), rate * 3 // 2, rate * 9 // 4)
    for sample in store({field: data}).echo(3).transform(field, T.RandomClip(seconds=0.25)):
        check(sample[field], *[round(time * rate) for time in sample["__span__"]])


def film(field, codec, options, stamps):
    file, tick = io.BytesIO(), Fraction(1, 1000)
    cells = np.random.default_rng(0).integers(0, 255, (6, 40, 3), np.uint8)
    ground = cells.repeat(8, 0).repeat(8, 1)
    with av.open(file, "w", {"mkv": "matroska"}.get(field, field)) as container:
        stream = container.add_stream(codec, 1000, options, width=64, height=48)
        for number, stamp in enumerate(stamps.tolist()):
            frame = av.VideoFrame.from_ndarray(ground[:, 5 * number :][:, :64].copy())
            frame.pts, frame.time_base = stamp, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@pytest.mark.parametrize("number", range(len(VIDEOS)))
@pytest.mark.parametrize("seed", [0, 1])
def test_video(store, number, seed):
    field, rng = VIDEOS[number][0], np.random.default_rng([number, seed])
    clock = list(VIDEO_CLOCKS.values())[(number + seed) % 3]
    stamps = np.cumsum([0, *clock(rng)])
    data = film(*VIDEOS[number], stamps + rng.choice([0, 1700]))
    with av.open(io.BytesIO(data)) as container:
        decoded = list(container.decode(video=0))
    frames = [frame.to_ndarray(format="rgb24") for frame in decoded]
    times = np.array([frame.time - decoded[0].time for frame in decoded]).round(6)
    whole = decode_field(field, data, Limits(), ("video",))
    assert abs(whole.permute(0, 2, 3, 1).numpy() - np.array(frames, int)).mean() < 2
    facts = facts_of(field, data)
    assert facts["frames"] == len(whole) == len(frames)
    assert facts["frame_rate"] == pytest.approx((len(times) - 1) / times[-1])

    for _ in range(4):
        start, stop = sorted(rng.choice(len(whole) + 1, 2, replace=False).tolist())
        assert torch.equal(part_of(field, data, start, stop), whole[start:stop]), (start, stop)
    cuts = np.linspace(0, facts["duration"], 4).round(3).tolist()
    pieces = [part_of(field, data, *cuts[n : n + 2], in_seconds=True) for n in range(3)]
    assert torch.equal(torch.cat(pieces), whole)
    assert len(pieces[0]) == (times < cuts[1]).sum()

    dataset = store({field: data}).echo(2)
    for sample in dataset.transform(field, T.RandomClip(3, stride=5)):
        start = abs(times - sample["__span__"][0]).argmin()
        assert torch.equal(sample[field], whole[start : start + 11 : 5])
    for sample in dataset.transform(field, T.RandomClip(seconds=0.5)):
        (begin, end), count = sample["__span__"], len(sample[field])
        start = abs(times - begin).argmin()
        assert torch.equal(sample[field], whole[start : start + count])
        assert abs(count - (times[start:] < end).sum()) <= 2


def test_an_hour_of_flac_is_searched_across_silences():
    samples = np.zeros(3600 * 1000, np.int16)
    for start in (0, 700_000, 3_590_000):
        samples[start : start + 10_000] = np.random.default_rng(start).integers(-9999, 9999, 10_000)
    file = io.BytesIO()
    soundfile.write(file, samples, 1000, format="FLAC")
    data = file.getvalue()
    for start in (9_000, 695_000, 2_000_000, 3_585_000, 3_590_000):
        clip = part_of("flac", data, start, start + 10_000)
        assert np.array_equal(clip[0] * 32768, samples[start : start + 10_000])


def test_an_avi_whose_frames_can_only_be_counted():
    data = recorded("avi", PATTERN.format(1, 30), "-bf 2")
    whole = decode_field("avi", data, Limits(), ("video",))
    assert facts_of("avi", data)["frames"] == len(whole) == 30
    assert torch.equal(part_of("avi", data, 17, 30), whole[17:])
