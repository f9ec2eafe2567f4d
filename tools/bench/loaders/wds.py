"""webdataset: with Pillow and torchvision as its docs show, or with simplejpeg by hand."""

from functools import partial
from typing import Any

import webdataset
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from tools.bench.loaders import BUFFER, SIDE, by_hand


def samples(urls: list[str]) -> Any:
    return webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(BUFFER)


def with_pillow(urls: list[str], workers: int) -> by_hand.ChannelsFirst:
    ops = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    dataset = samples(urls).decode("pil").to_tuple("jpg", "cls")
    dataset = dataset.map(partial(_transformed, v2.Compose([*ops, v2.PILToTensor()])))
    return by_hand.ChannelsFirst(DataLoader(dataset, **by_hand.loader_options(workers)))


def with_simplejpeg(urls: list[str], workers: int) -> by_hand.ChannelsFirst:
    dataset = samples(urls).map(by_hand.labelled)
    return by_hand.ChannelsFirst(DataLoader(dataset, **by_hand.loader_options(workers)))


def _transformed(transform: Any, sample: tuple[Any, int]) -> tuple[Any, int]:
    image, label = sample
    return transform(image).permute(1, 2, 0), label  # as it lies in memory, so it stacks fastest
