"""What an op makes of one image, draw after draw."""

import numpy as np
import torch

from tests.transforms.pictures import all_transformed, picture


def colourful(height=48, width=64):
    """With strong colours and flat black, but not the whole range in every channel."""
    pixels = (np.asarray(picture(height, width)) - 128.0) * 2.5 + 120
    return pixels.clip(0, (255, 230, 240)).astype(np.uint8)


def outcomes(transform, pixels, count=1):
    """Of an op of ours, or of a transform that has an equal."""
    samples = all_transformed([{"npy": pixels}] * count, transform, axes=(0, 1))
    return [sample["npy"] for sample in samples]


def on_tensor(transform, pixels):
    return transform(torch.from_numpy(pixels).permute(2, 0, 1).clone()).permute(1, 2, 0).numpy()


def distance(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(int) - np.asarray(theirs))
