"""Shrinking, turning and encoding one image, and checking what the result has lost."""

import io
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs import images, png
from wdsload.codecs.failures import unsupported
from wdsload.codecs.image_encoding import is_transparent, orientation_exif
from wdsload.codecs.limits import MAX_PIXELS
from wdsload.codecs.tiff import TiffStack, encode_tiff, turned

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tiff"}
_LOSSY = ("jpg", "webp")
_QUALITY = 90
_REMEDIES = {
    "depth": "Pack it with no conversion, or ask for 8 bits with --image-format jpg.",
    "bands": "Pack it with no conversion.",
    "transparency": "Use --image-format png.",
    "orientation": "Add --upright.",
}
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # EXIF orientation to Pillow's Transpose


class Traits(NamedTuple):
    """What a file holds beyond one plain 8-bit picture. A result must keep each."""

    depth: bool
    bands: bool  # that are not colours
    transparency: bool
    orientation: bool


class SourceImage:
    def __init__(self, data: bytes, load: bool = True) -> None:
        self.data = data
        self.image = image = images.read_image(data, MAX_PIXELS, load)
        if isinstance(image, TiffStack):
            self.size, self.orientation = image.size[::-1], 1
            self.extension: str | None = "tiff"
            self.is_stack = image.pages > 1 or image.has_other_pages or image.is_palette
            self.is_picture = self.has_palette = False
            self.is_lossless, self.bands = True, image.bands
            has_bands = image.bands > 1 and not image.is_deep_colour
            self.traits = Traits(image.bits > 8, has_bands, transparency=False, orientation=False)
            return
        self.size, self.orientation = image.size, images.orientation(data)
        self.extension = _EXTENSIONS.get(image.format or "")
        self.is_stack = images.is_animation(image)
        self.is_picture, self.has_palette = not images.is_deep_grey(image), image.mode == "P"
        self.is_lossless, self.bands = self.extension != "jpg", len(image.getbands())
        self.traits = Traits(
            depth=images.is_deep_grey(image) or images.is_deep_colour(image, data),
            bands=False,
            transparency=is_transparent(image) if load else image.has_transparency_data,
            orientation=self.orientation != 1,
        )

    @property
    def has_few_colours(self) -> bool:
        return not isinstance(self.image, TiffStack) and bool(self.image.getcolors(256))


class Target(NamedTuple):
    size: tuple[int, int]  # before the turn
    turn: int  # the EXIF orientation to apply to the pixels
    extension: str | None
    quality: int | None
    is_mask: bool

    def differs_from(self, source: SourceImage) -> bool:
        extension = self.extension or source.extension
        asked = extension != source.extension or bool(self.quality and extension in _LOSSY)
        moves = self.size != source.size or self.turn != 1
        return moves or (asked and source.is_picture and not self.is_mask)

    def blends(self, source: SourceImage) -> bool:
        """Whether the result may hold values that the source does not."""
        is_lossy = source.is_picture and (self.extension or source.extension) in _LOSSY
        is_mixed = self.size != source.size or is_lossy or source.has_palette
        return is_mixed and not self.is_mask


def reencode(
    name: str, source: SourceImage, target: Target, events: list[str]
) -> tuple[str, bytes]:
    """The new field's name and bytes. Adds to `events` each loss that the flags asked for."""
    image = source.image
    is_lossless = target.is_mask or not source.is_picture
    if isinstance(image, TiffStack):
        extension = "tiff"
        data = encode_tiff(move_values(image.read(), target), image.is_deep_colour)
    elif _keeps_deep_colour(source, image, target):
        values = move_values(images.deep_colour_values(source.data, image), target)
        extension = "tiff" if (target.extension or source.extension) == "tiff" else "png"
        data = encode_tiff(values, True) if extension == "tiff" else png.encode_deep_colour(values)
    else:
        extension = target.extension or source.extension or "png"
        if is_lossless:
            extension = "tiff" if image.mode in ("I", "F") else "png"
        if target.is_mask:
            image = images.unstretched(image, source.data)
        data = _with_pillow(image, source.orientation, target, extension)

    result = SourceImage(data, load=False)
    for trait, had, has in zip(Traits._fields, source.traits, result.traits, strict=True):
        if not had or has or (trait == "orientation" and target.turn != 1):
            continue
        is_asked = trait in ("depth", "transparency") and target.extension in _LOSSY
        if target.is_mask or not is_asked:
            raise unsupported(f"keeping the {trait} of this image", _REMEDIES[trait])
        events.append(trait)
    # A PNG called .jpg stays in the field that its neighbours have.
    renamed = extension != source.extension or (target.extension and not is_lossless)
    prefix, dot, old_extension = name.rpartition(".")
    return prefix + dot + (extension if renamed else old_extension), data


def _keeps_deep_colour(source: SourceImage, image: "Image", target: Target) -> bool:
    wanted = target.is_mask or target.extension not in _LOSSY
    is_colour = source.is_picture and image.format in ("PNG", "PPM", "TIFF")
    return wanted and is_colour and source.traits.depth and image.mode != "CMYK"


def _with_pillow(image: "Image", orientation: int, target: Target, extension: str) -> bytes:
    from PIL import Image

    options: dict[str, Any] = {}
    if orientation != 1 and target.turn == 1:
        options["exif"] = orientation_exif(orientation)
    if image.mode in ("RGB", "RGBA") and (profile := image.info.get("icc_profile")):
        options["icc_profile"] = profile
    is_deep = images.is_deep_grey(image)
    if (target.is_mask or is_deep) and "transparency" in image.info:
        options["transparency"] = image.info["transparency"]
    if image.mode.startswith("I;16"):  # Pillow resamples 16 bits on another grid, or not at all
        image = Image.fromarray(np.asarray(image).astype(np.int32))
    if target.is_mask:
        image = image.resize(target.size, Image.Resampling.NEAREST)
    elif is_deep:
        image = image.resize(target.size, Image.Resampling.BILINEAR)
    else:
        image = _resized_by_band(_blendable(image, extension), target.size)
    if is_deep and extension == "png":
        image = image.convert("I;16")
    if target.turn != 1:
        image = image.transpose(Image.Transpose(_TURNS[target.turn]))
    if extension in _LOSSY:
        options["quality"] = target.quality or _QUALITY
    if extension == "webp":
        options["exact"] = True  # keeps the colours of transparent pixels
    image.info = {}  # Pillow would write some of it again, XMP's copy of the orientation too
    stream = io.BytesIO()
    try:
        image.save(stream, FORMATS.get(extension, "TIFF"), **options)
    except (OSError, ValueError) as error:
        what = f"this image as a {extension} ({error})"
        raise unsupported(what, "Choose another --image-format.") from None
    return stream.getvalue()


def _blendable(image: "Image", extension: str) -> "Image":
    """In a mode whose values can be averaged, and that the format can hold."""
    from PIL import Image

    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = image.convert(mode + "A")
        if extension != "jpg":
            return image
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


def _resized_by_band(image: "Image", size: tuple[int, int]) -> "Image":
    """Pillow would weigh colours by alpha, and blacken what decode() shows when it drops alpha."""
    from PIL import Image

    if image.mode not in ("RGBA", "LA"):
        return image.resize(size, Image.Resampling.LANCZOS)
    return Image.merge(image.mode, [_resized_by_band(band, size) for band in image.split()])


def move_values(values: NDArray[Any], target: Target) -> NDArray[Any]:
    """H x W x C values of any type, resized on the grid that Pillow gives the other images."""
    from PIL import Image

    def nearest(length: int, new_length: int) -> NDArray[Any]:
        places = Image.fromarray(np.arange(length, dtype=np.int32)[None])
        return np.asarray(places.resize((new_length, 1), Image.Resampling.NEAREST)).ravel()

    def blended(band: NDArray[Any]) -> NDArray[Any]:
        image = Image.fromarray(band.astype(np.float32))
        return np.asarray(image.resize(target.size, Image.Resampling.BILINEAR), np.float64)

    height, width, _ = values.shape
    if target.is_mask or values.dtype.kind not in "iuf":
        values = values[nearest(height, target.size[1])][:, nearest(width, target.size[0])]
    elif (width, height) != target.size:
        bands = np.stack([blended(band) for band in values.transpose(2, 0, 1)], axis=2)
        if values.dtype.kind != "f":
            bands = np.rint(bands).clip(values.min(), values.max())
        values = bands.astype(values.dtype)
    return turned(values, target.turn)
