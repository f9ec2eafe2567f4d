"""Files as other programs write them, and one field through the public reader."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

import wdsload


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def noise(*shape, dtype="u1", seed=0):
    """Values over the whole range of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 1000, shape).astype(dtype)
    info = np.iinfo(dtype)
    return rng.integers(info.min, info.max, shape, dtype.newbyteorder("="), True).astype(dtype)


def photo(width=48, height=32):
    return Image.fromarray(noise(height // 8, width // 8, 3)).resize((width, height))


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png16(values, extra=b""):
    height, width, bands = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    body = chunk(b"IHDR", header) + extra + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


def tiff(values, **options):
    import tifffile

    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


class Store:
    """Packs each sample that it is given as a dataset of its own."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def __call__(self, sample, dataset_options=(), **options):
        self.count += 1
        out = self.folder / str(self.count)
        self.notes = " ".join(wdsload.pack([sample], out, **options).notes)
        return wdsload.Dataset(out, **dict(dataset_options))

    def decoded(self, field, value, *specs, **dataset_options):
        return first(self({field: value}, dataset_options).decode(*specs))[field]


def first(dataset):
    return {name: value for name, value in next(iter(dataset)).items() if name[:2] != "__"}
