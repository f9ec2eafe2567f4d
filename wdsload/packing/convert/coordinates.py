"""Whether a field that is no image seems to refer to an image's pixels. It only earns a warning."""

import io
import re
import zipfile
from contextlib import suppress

from wdsload.codecs.arrays import npy_header

_NAME = re.compile(r"box|points|joints|landmarks|polygon|(?<![a-z])[xy]_?min")
_KEY = re.compile(
    rb'"(\w*box(es)?|bbox\w*|\w*points|joints|landmarks|polygons?|segmentation|x_?min|x1)"\s*:'
    rb"|<(bndbox|box|polygon|points)\b",
    re.IGNORECASE,
)
_YOLO_LINE = re.compile(rb"\d+( [01](\.\d+)?){4}")
_HEADER_BYTES = 4096


def follows_pixels(name: str, data: bytes, sizes: list[tuple[int, int]], is_turned: bool) -> bool:
    """`sizes` are the widths and heights that the changed images had."""
    if _NAME.search(name):
        return True
    if name.endswith("txt"):  # YOLO's shares of the size outlast shrinking, but not a turn
        return is_turned and bool(_YOLO_LINE.match(data))
    if name.endswith(("json", "xml")):
        return bool(_KEY.search(data))
    shapes = _array_shapes(name, data)
    return any(size[::-1] in (shape[:2], shape[-2:]) for size in sizes for shape in shapes)


def _array_shapes(name: str, data: bytes) -> list[tuple[int, ...]]:
    with suppress(Exception):  # what cannot be read is copied, and the loader reports it
        if name.endswith("npy"):
            return [npy_header(data).shape]
        if name.endswith("npz"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            members = map(archive.open, archive.namelist())
            return [npy_header(member.read(_HEADER_BYTES)).shape for member in members]
    return []
