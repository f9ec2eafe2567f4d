"""Images to test with, and one sample through a transform stage."""

import functools
import io

import numpy as np
from PIL import Image

from wdsload.codecs.limits import Limits
from wdsload.format import Record
from wdsload.stream.batch.batch import merged
from wdsload.stream.stages.runner import Runner
from wdsload.stream.stages.transform import Transform
from wdsload.stream.work.context import Executor
from wdsload.threads import Pool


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


def transformed(sample, *ops, item=0, **options):
    return all_transformed([sample], *ops, items=[item], **options)[0]


def all_transformed(samples, *ops, items=None, masks=(), axes=None, **options):
    """As the rows of one batch."""
    others = [*masks, *options.get("boxes", ()), *options.get("points", ()), "labels.npy"]
    fields = [field for field in samples[0] if field not in others]
    stage = Transform(fields, masks, ops, axes, Limits(), 0, **options)
    runner = Runner(Executor(Pool(0, "test"), stacks=True), 0)
    parts = runner.start(list(map(Record.of, samples)), items or range(len(samples)))
    parts = runner.run([stage], parts)
    for error in runner.errors.values():
        raise error
    return merged(parts).values()


def hwc(tensor):
    return tensor.permute(1, 2, 0).numpy()
