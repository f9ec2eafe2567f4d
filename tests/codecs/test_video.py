"""Frames equal what the ffmpeg program decodes, whole and in clips."""

import io

import av
import numpy as np
import pytest
import torch
from PIL import Image

import wdsload
from tests.codecs.files import first, noise
from tests.codecs.recordings import PATTERN, SWEEPS, frames_of, needs_ffmpeg, recorded, samples_of
from wdsload import transforms as T
from wdsload.codecs.facts import facts_of
from wdsload.errors import SampleError

pytestmark = needs_ffmpeg

SOURCE = PATTERN.format(3, 30)
KINDS = {
    "h264": ("mp4", "-g 25 -movflags faststart"),
    "open groups": ("mp4", "-g 25 -x264-params open-gop=1:b-adapt=0"),
    "hevc": ("mp4", "-c:v libx265 -g 25 -preset ultrafast -x265-params log-level=0"),
    "fragments": ("mp4", "-g 25 -colorspace bt709 -movflags frag_keyframe+empty_moov"),
    "variable rate": ("mp4", r"-g 20 -vf select=lt(mod(n\,7)\,4) -fps_mode vfr"),
    "vp9": ("webm", "-g 25 -deadline realtime"),
    "vp8": ("webm", "-c:v libvpx -g 25 -live 1"),
    "avi": ("avi", "-bf 2"),
}


def video(kind):
    if kind == "edit list":  # cut between keyframes, so its first frames are hidden
        return "mp4", recorded("mp4", video("h264")[1], "-ss 1.1 then -c copy")
    field, options = KINDS[kind]
    return field, recorded(field, SOURCE, options)


def thwc(clip):
    return clip.permute(0, 2, 3, 1).numpy()


def numbers_in(whole, clip):
    """The frames of `whole` that those of `clip` equal, to within rounding."""
    numbers, coarse = [], whole[:, ::2, ::2, 1].astype(np.int16)
    for frame in thwc(clip).astype(np.int16):
        numbers.append(int(abs(coarse - frame[::2, ::2, 1]).sum((1, 2)).argmin()))
        assert abs(whole[numbers[-1]] - frame).max() <= 3  # ffmpeg's builds round differently
    return numbers


@pytest.mark.parametrize("kind", [*KINDS, "edit list"])
def test_whole_and_in_clips(store, kind):
    field, data = video(kind)
    dataset, expected = store({field: data}), frames_of(data)
    assert first(dataset.decode())[field] == first(dataset.decode("audio"))[field] == data
    whole = thwc(first(dataset.decode("video"))[field])
    assert whole.shape == expected.shape and abs(whole.astype(np.int16) - expected).max() <= 3

    start = (len(expected) - 29) // 2
    middle = first(dataset.transform(field, T.CenterClip(8, stride=4)))[field]
    assert numbers_in(expected, middle) == list(range(start, start + 29, 4))
    starts = set()
    for stride in 1, 3, 17:
        for sample in dataset.echo(4).transform(field, T.RandomClip(3, stride)):
            start, *rest = numbers_in(expected, sample[field])
            assert rest == [start + stride, start + 2 * stride]
            starts.add(start)
    assert len(starts) > 5


def test_a_clip_decodes_nothing_before_its_keyframe(store):
    _, data = video("h264")
    with av.open(io.BytesIO(data)) as container:
        packet = next(container.demux(video=0))
        middle = packet.pos + packet.size - 400
    dataset = store({"mp4": data[:middle] + b"\xff" * 300 + data[middle + 300 :]})
    clip = first(dataset.transform("mp4", T.CenterClip(2)))["mp4"]
    assert numbers_in(frames_of(data), clip) == [44, 45]
    with pytest.raises(SampleError, match="damaged"):
        first(dataset.decode("video"))


@pytest.mark.parametrize(
    ("degrees", "mirror"), [(90, False), (180, False), (-90, False), (0, True)]
)
def test_a_phones_rotation_is_applied(store, degrees, mirror):
    stream = io.BytesIO()
    with av.open(io.BytesIO(video("h264")[1])) as source, av.open(stream, "w", "mp4") as copy:
        track = copy.add_stream_from_template(source.streams.video[0])
        track.set_display_rotation(degrees, hflip=mirror)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = track
                copy.mux(packet)
    data = stream.getvalue()
    height, width = (96, 64) if degrees % 180 else (64, 96)
    clip = first(store({"mp4": data}).transform("mp4", T.CenterClip(2)))["mp4"]
    assert numbers_in(frames_of(data, height, width), clip) == [44, 45]
    facts = {"duration": 3, "frame_rate": 30, "frames": 90, "width": width, "height": height}
    assert facts_of("mp4", data) == pytest.approx(facts)


def test_all_frames_share_one_draw(store):
    _, data = video("h264")
    frames = frames_of(data)[[42, 44, 46]].astype(np.int16)
    ops = T.CenterClip(3, 2), T.RandomCrop((60, 40)), T.RandomHorizontalFlip()
    boxes = [(y, x, step) for y in range(5) for x in range(57) for step in (1, -1)]
    drawn = set()
    for sample in store({"mp4": data}).echo(6).transform("mp4", *ops):
        clip = thwc(sample["mp4"])
        (box,) = (
            (y, x, step)
            for y, x, step in boxes
            if abs(frames[0, y : y + 60, x : x + 40][:, ::step] - clip[0]).max() <= 3
            and abs(frames[:, y : y + 60, x : x + 40][:, :, ::step] - clip).max() <= 3
        )
        drawn.add(box)
    assert len(drawn) > 3


def test_resized_clips_in_a_batch(store):
    _, data = video("h264")
    dataset = store({"mp4": data}).echo(2).transform("mp4", T.CenterClip(2), T.Resize(32))
    batch = next(iter(wdsload.Loader(dataset, 2, threads=2)))["mp4"]
    assert (batch.shape, batch.dtype) == ((2, 2, 3, 32, 48), torch.uint8)
    expected = np.array(Image.fromarray(frames_of(data)[45]).resize((48, 32), Image.BILINEAR), int)
    assert abs(thwc(batch[1])[1] - expected).max() <= 4


@pytest.mark.parametrize("kind", ["h264", "vp9"])
def test_a_frame_rate_and_a_length_in_seconds(store, kind):
    field, data = video(kind)
    dataset, expected = store({field: data}), frames_of(data)

    def numbers(*ops):
        return numbers_in(expected, first(dataset.transform(field, *ops))[field])

    assert numbers(T.Resample(fps=2)) == [0, 15, 30, 45, 60, 75]
    assert numbers(T.Resample(fps=60), T.CenterClip(4)) == [44, 44, 45, 45]
    assert numbers(T.CenterClip(seconds=1, stride=10)) == [34, 44, 54]
    assert numbers(T.RandomClip(4, 40, pad_if_needed=True)) == [0, 40, 80, 89]
    with pytest.raises(SampleError, match="90 frames, and the clip spans 121"):
        numbers(T.RandomClip(4, 40))


def test_the_sound_of_a_video(store):
    data = recorded("webm", SOURCE, f"-f lavfi -i {SWEEPS.format(3, 48000)} -deadline realtime")
    dataset = store({"webm": data})
    sound = first(dataset.transform("webm", T.Resample(48000), T.CenterClip(4000)))["webm"]
    np.testing.assert_allclose(sound, samples_of(data)[:, 70000:74000], atol=1e-4)
    assert first(dataset.transform("webm", T.CenterClip(2)))["webm"].shape == (2, 3, 64, 96)
    with pytest.raises(SampleError, match="no sound track"):
        first(store({"mp4": video("h264")[1]}).transform("mp4", T.Resample(8000)))


@pytest.mark.parametrize("kind", ["h264", "hevc", "fragments", "vp9", "vp8", "avi"])
def test_a_truncated_file_is_an_error(store, kind):
    field, data = video(kind)
    dataset = store({field: data[: len(data) * 8 // 10]})
    for cut in dataset.decode("video"), dataset.transform(field, T.CenterClip(1)):
        with pytest.raises(SampleError, match=f"'{field}'.*truncated"):
            first(cut)


def test_limits(store):
    _, data = video("h264")
    with pytest.raises(SampleError, match="max_member_size"):
        store.decoded("mp4", data, "video", max_member_size="1MB")
    with pytest.raises(SampleError, match="max_pixels"):
        store.decoded("mp4", data, "video", max_pixels=6000)


@pytest.mark.parametrize(
    ("format", "channels"), [("gray12le", 1), ("gray16le", 1), ("gbrp10le", 3)]
)
def test_deep_values_are_kept(store, format, channels):
    planes = noise(5, channels, 16, 24, dtype="<u2") >> 16 - int(format[4:6])
    options = f"-f rawvideo -pix_fmt {format} -s 24x16 then -c:v ffv1"
    dataset = store({"mkv": recorded("mkv", planes.tobytes(), options)})
    expected = planes[:, [2, 0, 1]] if channels == 3 else planes
    assert np.array_equal(first(dataset.decode("video"))["mkv"], expected)
    crop = first(dataset.transform("mkv", T.CenterClip(1), T.CenterCrop(8)))["mkv"]
    assert crop.dtype == torch.int32 and np.array_equal(crop, expected[2:3, :, 4:12, 8:16])


def test_a_frame_that_is_not_coded_repeats_the_one_before(store):
    file = io.BytesIO()
    with av.open(file, "w", "avi") as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        for level in range(0, 250, 50):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))
            (packet,) = stream.encode(frame)
            if packet.pts == 2:
                packet = av.Packet(b"\0\0\1\xb6\x51\x4f")  # a P frame with vop_coded = 0
                packet.pts, packet.time_base, packet.stream = 2, stream.time_base, stream
            container.mux(packet)
    dataset = store({"avi": file.getvalue()})
    whole = first(dataset.decode("video"))["avi"]
    assert (whole[:, 0, 0, 0] / 50).round().tolist() == [0, 1, 1, 3, 4]
    assert torch.equal(first(dataset.transform("avi", T.CenterClip(1)))["avi"], whole[2:3])


def test_frames_keep_the_size_of_the_first(store):
    halves = [
        recorded("h264", f"testsrc2=s={size}:d=1:r=10", "-bf 0") for size in ("64x48", "96x64")
    ]
    dataset = store({"mkv": recorded("mkv", b"".join(halves), "-r 10 then -c copy")})
    whole = first(dataset.decode("video"))["mkv"]
    assert whole.shape == (20, 3, 48, 64)
    for sample in dataset.echo(6).transform("mkv", T.RandomClip(2)):
        start = round(sample["__span__"][0] * 10)
        assert torch.equal(sample["mkv"], whole[start : start + 2])
