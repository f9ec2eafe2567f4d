"""What an op makes of one image, draw after draw."""

from functools import reduce

import numpy as np
import torch

from tests.images.pictures import picture
from wdsload.transforms.op import ContainerOp, Draws
from wdsload.transforms.translation import translate


def colourful(height=48, width=64):
    """With strong colours and flat black, but not the whole range in every channel."""
    pixels = (np.asarray(picture(height, width)) - 128.0) * 2.5 + 120
    return pixels.clip(0, (255, 230, 240)).astype(np.uint8)


def steps_of(ops, draws, shape):
    for op in ops:
        if isinstance(op, ContainerOp):
            yield from steps_of(op.choose(draws), draws, shape)
        else:
            yield from op.draw(draws, *shape[:2])


def outcomes(transform, pixels, count=1):
    """Of a pixel op of ours, or of a transform that has an equal."""
    ops = translate([transform])
    for number in range(count):
        folded = []
        for step in steps_of(ops, Draws(b"%d" % number), pixels.shape):
            both = folded and folded[-1].followed_by(step)
            folded[len(folded) - bool(both) :] = [both or step]
        yield reduce(lambda image, step: step(image), folded, pixels.copy())


def on_tensor(transform, pixels):
    return transform(torch.from_numpy(pixels).permute(2, 0, 1).clone()).permute(1, 2, 0).numpy()


def distance(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(int) - np.asarray(theirs))
