"""Entry points: the decoder's state at places in a JPEG, so that a crop can start at one."""

from wdsload.codecs.jpeg import kernel

VERSION = 1  # of their layout, which entry_points.c describes


def find_entry_points(jpeg: bytes) -> bytes:
    """At most 2% of the JPEG's size, and only of use with exactly these bytes.

    Empty for a file that is tiny, damaged or not one that the kernel takes, and with no kernel.
    """
    if not can_find_entry_points():
        return b""
    points: bytes = kernel.native.find_entry_points(jpeg, kernel.instructions() == "avx2")
    return points


def can_find_entry_points() -> bool:
    return kernel.native is not None and kernel.unavailable() is None
