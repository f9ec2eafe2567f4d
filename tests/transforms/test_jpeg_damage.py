"""A JPEG with data missing is an error, also when libjpeg first complains of something harmless."""

import shutil

import numpy as np
import pytest

from tests.transforms.pictures import encoded, hwc, picture, pillow, transformed
from tools.fuzz.kernel import write_jpeg
from wdsload import WdsloadError
from wdsload import transforms as T
from wdsload.codecs.images import decode_image


def inserted(file, before, junk, after=b""):
    at = file.index(before, file.index(after))
    return file[:at] + junk + file[at:]


def with_quirk(name):
    image = picture(160, 200)
    file = encoded(image, quality=90)
    scan = file.index(b"\xff\xda")
    if name == "odd sampling":
        if not shutil.which("cjpeg"):
            pytest.skip("needs cjpeg")
        return write_jpeg(np.asarray(image), "3x1")
    return {
        "none": file,
        "scan parameters": file[: scan + 12] + b"\0" + file[scan + 13 :],
        "JFIF 2": file[:11] + b"\2" + file[12:],
        "junk in the header": inserted(file, b"\xff\xdb", b"\0\0"),
        "junk before a restart marker": inserted(
            encoded(image, restart_marker_rows=1), b"\xff\xd0", b"\x55" * 20, b"\xff\xda"
        ),
        "junk between scans": inserted(
            encoded(image, progressive=True), b"\xff\xc4", b"\x55" * 20, b"\xff\xda"
        ),
        "junk before the end": file[:-2] + b"\x55" * 20 + file[-2:],
    }[name]


QUIRKS = [
    *("none", "scan parameters", "JFIF 2", "odd sampling", "junk in the header"),
    *("junk before a restart marker", "junk between scans", "junk before the end"),
]


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_alone_changes_no_pixel(quirk):
    file = with_quirk(quirk)
    whole = np.asarray(pillow(file))
    assert np.array_equal(decode_image(file), whole)
    crop = transformed({"jpg": file}, T.CenterCrop(100))["jpg"]
    assert np.array_equal(hwc(crop), whole[30:130, 50:150])


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_does_not_hide_a_cut(quirk, ending):
    file = with_quirk(quirk)
    cut = file[: len(file) * 3 // 5] + ending
    with pytest.raises((WdsloadError, OSError), match=r"(?i)premature end|truncated"):
        decode_image(cut)
    with pytest.raises(WdsloadError, match=r"(?i)premature end|truncated"):
        transformed({"jpg": cut}, T.CenterCrop(150))


def test_a_cut_exactly_at_a_restart_marker_is_found_behind_junk():
    file = with_quirk("junk before a restart marker")
    with pytest.raises((WdsloadError, OSError), match="premature end"):
        decode_image(file[: file.rindex(b"\xff\xd4")] + b"\xff\xd9")
