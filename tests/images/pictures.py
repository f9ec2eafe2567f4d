"""Images to test with, and one sample through a transform stage."""

import functools
import io

import numpy as np
from PIL import Image

from wdsload.codecs.limits import Limits
from wdsload.stream.stages.base import Context
from wdsload.stream.stages.transform import Transform
from wdsload.transforms.translation import translate


@functools.lru_cache(maxsize=8)
def _pixels(height, width, seed):
    rng = np.random.default_rng(seed)
    total = rng.normal(0, 4, (height, width, 3))
    for cell, weight in ((64, 0.6), (16, 0.25), (4, 0.15)):
        coarse = rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8)
        total += weight * np.asarray(Image.fromarray(coarse).resize((width, height)))
    return total.clip(0, 255).astype(np.uint8)


def picture(height, width, seed=0):
    """Shapes at several scales under a little noise, like a photograph."""
    return Image.fromarray(_pixels(height, width, seed))


def encoded(image, format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def pillow(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def transformed(sample, *ops, masks=(), axes=None, item=0, **options):
    others = [*masks, *options.get("boxes", ()), *options.get("points", ()), "labels.npy"]
    fields = [field for field in sample if field not in others]
    stage = Transform(fields, masks, translate(ops), axes, Limits(), 0, **options)
    context = Context(0, [sample], [item], False)
    return stage(dict(sample), context)


def hwc(tensor):
    return tensor.permute(1, 2, 0).numpy()
