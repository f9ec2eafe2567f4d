"""The fields of one call share one span of time. In these files, each value tells its own time."""

import io

import numpy as np
import pytest
import soundfile
import torch

import wdsload
from tests.codecs.files import first
from tests.codecs.recordings import needs_ffmpeg, recorded
from wdsload import transforms as T
from wdsload.codecs.parts import Part, Span
from wdsload.errors import SampleError, UsageError

pytestmark = needs_ffmpeg


def camera(rate, seconds, size="32x24", options="", extension="mp4"):
    """Each frame's value is its number."""
    width, height = map(int, size.split("x"))
    frames = np.arange(round(rate * seconds), dtype=np.uint8).repeat(width * height * 3)
    source = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {rate}"
    return recorded(extension, frames.tobytes(), f"{source} then {options} -c:v libx264rgb -crf 0")


def microphone(seconds):
    """Each sample's value is a tenth of its time."""
    file = io.BytesIO()
    soundfile.write(file, np.arange(round(seconds * 8000)) / 80000, 8000, "FLOAT", format="WAV")
    return file.getvalue()


def numbers(clip):
    return clip[:, 0, 0, 0].tolist()


def cut(dataset, names, span):
    """What parts() would give for this span."""

    def replace(sample):
        together = tuple((name, sample[name]) for name in names)
        return sample | {name: Part(data, span, together) for name, data in together}

    return dataset.map(replace)


@pytest.fixture
def episode(store):
    rows = np.arange(60)
    return store(
        {
            "top.mp4": camera(30, 2),
            "wrist.mp4": camera(10, 2.5, "48x32"),
            "wav": microphone(1.8),
            "action.npy": rows[:, None].repeat(7, 1),
            "mask.npy": rows.astype(np.uint8).repeat(24 * 32).reshape(60, 24, 32),
        }
    )


def test_a_count_of_frames(episode):
    fields = ["wav", "top.mp4", "wrist.mp4", "action.npy"]
    ops = T.RandomClip(4, stride=2), T.RandomResizedCrop(16)
    dataset, starts = episode.echo(12).transform(fields, *ops, masks="mask.npy"), set()
    for sample in dataset:
        start, stop = sample["__span__"]
        frames = list(range(round(start * 30), round(stop * 30), 2))
        assert numbers(sample["top.mp4"]) == sample["action.npy"][:, 0].tolist() == frames
        assert sample["mask.npy"][:, 0, 0].tolist() == frames
        assert numbers(sample["wrist.mp4"]) == [round(frame / 3) for frame in frames]
        assert sample["wav"][0, [0, -1]].numpy() * 10 == pytest.approx([start, stop], abs=3e-4)
        starts.add(start)
    assert len(starts) > 6
    batch = next(iter(wdsload.Loader(dataset, 12)))
    assert batch["top.mp4"].shape == batch["wrist.mp4"].shape == (12, 4, 3, 16, 16)
    assert batch["action.npy"].shape == (12, 4, 7) and batch["mask.npy"].shape == (12, 4, 16, 16)


def test_a_time_in_seconds(episode):
    fields = ["top.mp4", "wrist.mp4", "wav", "action.npy"]
    for sample in episode.echo(8).transform(fields, T.RandomClip(seconds=1.5)):
        start, stop = sample["__span__"]
        top, wrist = round(start * 30), round(start * 10)
        assert stop <= 1.8 + 1e-9 and sample["wav"].shape == (1, 12000)
        assert numbers(sample["top.mp4"]) == list(range(top, top + 45))
        assert numbers(sample["wrist.mp4"]) == list(range(wrist, wrist + 15))
    ops = T.Resample(fps=5), T.Resample(16000), T.CenterClip(seconds=1)
    sample = first(episode.transform(fields, *ops))
    assert numbers(sample["top.mp4"]) == sample["action.npy"][:, 0].tolist() == [12, 18, 24, 30, 36]
    assert numbers(sample["wrist.mp4"]) == [4, 6, 8, 10, 12]
    assert sample["wav"].shape == (1, 16000) and sample["wav"][0, 0] == pytest.approx(
        0.04, abs=1e-4
    )


@pytest.mark.parametrize("clock", ["PTS+0.5/TB", r"PTS+gte(T\,0.4)*0.5/TB"])
def test_the_picture_and_the_sound_of_one_file(store, clock):
    track = f"-f lavfi -i aevalsrc=t/10:d=2:s=8000 -af asetpts={clock} -c:a pcm_f32le"
    dataset = store({"mkv": camera(10, 2.5, options=track, extension="mkv")})
    both = ["video", "audio"]
    whole = dataset.rename(video="mkv", audio="mkv").transform(both, T.CenterClip(2))
    part = cut(dataset, ["mkv"], Span((15,), (20,))).rename(video="mkv", audio="mkv")
    for sample in first(whole), first(part.transform(both)):
        time = numbers(sample["video"])[0] / 10
        assert time > 1 and sample["audio"][0, 0] * 10 == pytest.approx(time - 0.5, abs=0.002)


def test_parts_follow_their_first_field(episode):
    fields = ["top.mp4", "wrist.mp4", "wav", "action.npy"]
    by_seconds = Span((0.5,), (1.0,), in_seconds=True)
    for names, span, wrist in [
        (fields, Span((15,), (30,)), [round(frame / 3) for frame in range(15, 30)]),
        (fields, by_seconds, [5, 6, 7, 8, 9]),
        (["wav", "top.mp4", "action.npy", "wrist.mp4"], Span((4000,), (8000,)), [5, 6, 7, 8, 9]),
        (["action.npy", *fields[:3]], by_seconds, [5, 6, 7, 8, 9]),
    ]:
        parts = cut(episode, names, span)
        for sample in first(parts.decode("audio", "video")), first(parts.transform(fields)):
            assert numbers(sample["top.mp4"]) == list(range(15, 30))
            assert sample["action.npy"][:, 0].tolist() == list(range(15, 30))
            assert numbers(sample["wrist.mp4"]) == wrist
            assert torch.allclose(sample["wav"][0], torch.arange(4000, 8000) / 80000)
    assert torch.equal(first(parts.decode())["wav"], sample["wav"])
    assert type(first(parts.decode("audio"))["top.mp4"]) is Part

    sample = next(iter(parts.transform(fields, T.CenterClip(3))))
    assert numbers(sample["top.mp4"]) == sample["action.npy"][:, 0].tolist() == [21, 22, 23]
    assert sample["__span__"] == pytest.approx((0.7, 0.8))


def test_arrays_alone(episode):
    fields = ["action.npy", "mask.npy"]
    for dataset in episode, episode.decode(), cut(episode, fields, Span((20,), (40,))):
        sample = next(iter(dataset.transform(fields, T.CenterClip(4))))
        assert sample["__span__"] == (28, 32)
        assert sample["action.npy"][:, 0].tolist() == [28, 29, 30, 31]
        assert sample["mask.npy"][:, 0, 0].tolist() == [28, 29, 30, 31]
    with pytest.raises(UsageError, match="give it a length"):
        first(episode.transform(fields, T.CenterClip(seconds=1)))


def test_what_cannot_be_aligned_is_an_error(episode):
    late = Span((1.5,), (2.0,), in_seconds=True)
    for dataset, message in [
        (episode.transform(["wrist.mp4", "action.npy"], T.CenterClip(2)), "has 25 frames"),
        (episode.transform(["wrist.mp4", "wav"], T.CenterClip(22)), "share 1.800 s"),
        (cut(episode, ["wrist.mp4", "action.npy"], late).decode(), "has 25 frames"),
        (cut(episode, ["top.mp4", "wav"], late).decode("audio"), "ends at 1.800 s"),
        (cut(episode, ["wav"], late).decode("audio"), "outside its 1.8 seconds"),
        (cut(episode, ["action.npy"], late).decode(), "no rate"),
    ]:
        with pytest.raises(SampleError, match=message):
            first(dataset)
    padded = episode.transform(["wrist.mp4", "wav"], T.CenterClip(22, pad_if_needed=True))
    assert first(padded)["wav"].shape == (1, 17600)
