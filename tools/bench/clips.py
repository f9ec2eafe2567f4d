"""16-frame clips of 60 s videos, against webdataset with TorchCodec, or else with PyAV."""

import io
import random
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import av
import numpy as np
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import wdsload
from tools.bench import peers
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate
from tools.bench.usage import cores
from tools.photos import photo
from wdsload import transforms as T

FRAMES, STRIDE, SIDE, BATCH = 16, 4, 224, 4
_WIDTH, _HEIGHT, _RATE = 640, 360, 30
_SPAN = (FRAMES - 1) * STRIDE + 1


def run(setup: Setup) -> list[Row]:
    shards = setup.cached("clips", partial(_pack, setup))
    has_torchcodec = peers.version_of("torchcodec", setup.scratch) and shutil.which("ffmpeg")
    decoder = "TorchCodec" if has_torchcodec else "PyAV"
    python = peers.python_of("torchcodec", setup.scratch) if has_torchcodec else None
    contenders = {
        "ours": Contender(f"{__name__}:ours", shards=shards),
        "theirs": Contender(f"{__name__}:theirs", python=python, shards=shards, decoder=decoder),
    }
    with started(contenders):
        epochs = interleave(contenders, setup.rounds)
    rates = [list(map(rate, epochs[name])) for name in contenders]
    name = f"16-frame clips of 360p H.264, against webdataset with {decoder}"
    return [compare(name, rates[0], rates[1], "clips/s", at_least(1.15))]


def _pack(setup: Setup, folder: Path) -> None:
    video, per_shard = _video(setup.sized(60, 4)), setup.sized(16, BATCH)
    count = 2 * cores() * per_shard
    wdsload.pack(({"mp4": video} for _ in range(count)), folder, shard_samples=per_shard)


def _video(seconds: int) -> bytes:
    """A camera that wanders over a photo, with sensor noise. x264's usual 250 frames to a key."""
    scene = np.asarray(Image.open(io.BytesIO(photo(0, 0))).convert("RGB").resize((1280, 960)))
    noise = np.random.default_rng(0).integers(0, 4, (2 * _HEIGHT, _WIDTH, 3), np.uint8)
    scene = np.minimum(scene, 250)
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", _RATE, options={"preset": "veryfast"})
        stream.width, stream.height = _WIDTH, _HEIGHT
        for number in range(seconds * _RATE):
            top, left = (round(300 + 290 * np.sin(number / period)) for period in (131, 77))
            grain = noise[number * 97 % _HEIGHT :][:_HEIGHT]
            pixels = scene[top : top + _HEIGHT, left : left + _WIDTH] + grain
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file.getvalue()


def ours(shards: str) -> Callable[[], dict[str, float]]:
    ops = T.RandomClip(FRAMES, STRIDE), T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()
    dataset = wdsload.Dataset(shards).shuffle().transform("mp4", *ops).to_tuple("mp4")
    return partial(_epoch, wdsload.Loader(dataset, BATCH))


def theirs(shards: str, decoder: str) -> Callable[[], dict[str, float]]:
    urls = sorted(map(str, Path(shards).glob("*.tar")))
    crop = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])
    read = _with_torchcodec if decoder == "TorchCodec" else _with_pyav
    dataset = webdataset.WebDataset(urls, shardshuffle=100).to_tuple("mp4")
    dataset = dataset.map_tuple(read).map_tuple(crop)
    return partial(_epoch, DataLoader(dataset, BATCH, num_workers=cores(), persistent_workers=True))


def _with_torchcodec(data: bytes) -> Any:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(data, seek_mode="approximate")  # its faster mode, which skips a scan
    start = random.randrange(len(decoder) - _SPAN + 1)
    return decoder.get_frames_in_range(start, start + _SPAN, STRIDE).data


def _with_pyav(data: bytes) -> torch.Tensor:
    with av.open(io.BytesIO(data), "r") as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        start = random.randrange(stream.frames - _SPAN + 1)
        container.seek(start * av.time_base // _RATE)
        to_rgb = av.video.reformatter.VideoReformatter()
        frames: list[Any] = []
        for frame in container.decode(stream):
            if round(frame.time * _RATE) == start + STRIDE * len(frames):
                frames.append(to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray())
                if len(frames) == FRAMES:
                    break
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


def _epoch(loader: Iterable[Any]) -> dict[str, float]:
    began, samples = perf_counter(), 0
    for (clips,) in loader:
        if clips.dtype != torch.uint8 or clips.shape[1:] != (FRAMES, 3, SIDE, SIDE):
            raise ValueError(f"A batch is {clips.dtype} {tuple(clips.shape)}.")
        samples += len(clips)
    return {"samples": samples, "seconds": perf_counter() - began}
