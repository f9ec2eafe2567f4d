"""Padding and the pixel steps in C, against the plain functions."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.outcomes import colourful, distance
from tools.fuzz.kernel import Crop, render
from wdsload import kernel
from wdsload.transforms import steps as S
from wdsload.transforms.engine.plain_crops import Axis, crop
from wdsload.transforms.engine.plain_steps import run_steps
from wdsload.transforms.geometry import Padding

pytestmark = pytest.mark.usefixtures("both_forms")

BLUR = [float(each[0]) for each in S.gaussian_weights(11, np.array([1.7]))]
STEPS = {
    "brightness": S.brightness(1.31),
    "contrast": S.contrast(0.43),
    "saturation": S.saturation(2.7),
    "grey": S.saturation(0),
    "hue": S.hue(-0.37),
    "half a turn": S.hue(0.5),
    "solarize": S.solarize(99.5),
    "lighten": S.lighten_shadows(77),
    "posterize": S.posterize(3),
    "autocontrast": (S.AUTOCONTRAST,),
    "equalize": (S.EQUALIZE,),
    "sharpen": S.sharpness(1.8),
    "blur across": (S.BLUR, 1, 0, *BLUR),
    "blur down": (S.BLUR, 0, 1, *BLUR),
    "fill": (S.FILL, 2, 3, 9, 40, 1, -3),
    **{
        f"{name}, filter {filter}": (S.WARP, *matrix, filter, 1, 200)
        for filter in (kernel.NEAREST, kernel.BILINEAR, kernel.BICUBIC)
        for name, matrix in {
            "shear": S.shear(0.2371, 0),
            "shift": S.shift(0, -4.3),
            "rotation": S.rotation(23, 37, 45),
        }.items()
    },
}


def with_kernel(pixels, step):
    down, across = ((0, length, length, 0, length, False) for length in pixels.shape[:2])
    return render(pixels, [Crop(down, across, steps=[step])])[1][0]


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_within_a_level_of_its_plain_function(name):
    noise = np.random.default_rng(0).integers(0, 256, (37, 45, 4), np.uint8)
    for pixels in (colourful(37, 45), noise, noise[..., :2], noise[:1, :2, :1], noise[:3, :, :3]):
        expected = pixels.copy()
        run_steps(expected, 2, np.array([STEPS[name]], float))
        assert distance(with_kernel(pixels, STEPS[name]), expected).max() <= 1


def test_every_cpu_and_compiler_gives_these_bytes():
    source = (np.arange(37 * 45 * 3) ** 2 % 251).astype(np.uint8).reshape(37, 45, 3)
    steps = [*STEPS.values(), (S.NOISE, 1, 2, 30, 30, 12345, 0)]
    assert zlib.crc32(np.array([with_kernel(source, step) for step in steps])) == 2643696769


def test_noise_on_bytes_is_a_normal_number_cut_to_a_whole_one():
    noise = with_kernel(np.zeros((500, 500, 3), np.uint8), (S.NOISE, 0, 0, 500, 500, 7, 0))
    shares = [np.mean(noise.view(np.int8) == level) for level in range(-3, 4)]
    assert shares == pytest.approx(
        [0.0013, 0.0214, 0.1359, 0.6827, 0.1359, 0.0214, 0.0013], abs=0.002
    )


@settings(max_examples=200, derandomize=True)
@given(st.sampled_from(kernel.PADDING_MODES), st.integers(0, 3), st.integers(1, 4), st.data())
def test_padding_and_nearest_neighbours_equal_the_plain_ones(mode, filter, channels, data):
    pixels, axes = np.random.default_rng(0).integers(0, 256, (9, 14, channels), np.uint8), []
    for length in pixels.shape[:2]:
        size = data.draw(st.integers(1, 30)) if filter else length
        low = data.draw(st.integers(-30, size + 5))
        axes.append(
            Axis(
                0, length, size, low, low + data.draw(st.integers(1, 60)), data.draw(st.booleans())
            )
        )
    fill = (1, 2, 3, 4)
    _, [ours] = render(pixels, [Crop(*axes, filter or 1, kernel.PADDING_MODES.index(mode), fill)])
    expected = crop(pixels, axes, filter, Padding(mode, fill[:channels]))
    assert distance(ours, expected).max() <= (3 if filter in (1, 2) else 0)
