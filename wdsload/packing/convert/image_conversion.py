"""Shrinking, re-encoding and turning the images of one sample."""

import io
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wdsload.codecs.images import ORIENTATION_TAG, open_image, orientation
from wdsload.errors import SampleError, UsageError
from wdsload.packing.convert.tiles import add_tiles, restart_interval
from wdsload.packing.sources.names import is_image

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tiff"}
_QUALITY = 90
_MASK_NAME = re.compile(r"mask|(?<![a-z])(seg|label|annot|trimap|panoptic|instance|depth|gt\b)")
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # EXIF orientation to Pillow's Transpose


@dataclass(frozen=True)
class ImageOptions:
    shorter_side: int | None
    longer_side: int | None
    image_format: str | None
    quality: int | None
    masks: tuple[str, ...]
    upright: bool
    tile: bool

    @cached_property
    def changes(self) -> bool:
        return self.reencodes or self.tile

    @property
    def reencodes(self) -> bool:
        return any(
            (self.shorter_side, self.longer_side, self.image_format, self.quality, self.upright)
        )


def names_field(name: str, field: str) -> bool:
    """`seg` and `seg.png` both name the field `seg.png`."""
    return name.lower() in (field.lower(), field.lower().rpartition(".")[0])


def convert_images(
    fields: dict[str, bytes], how: ImageOptions, events: list[str]
) -> dict[str, bytes]:
    turns = {name: orientation(data) for name, data in fields.items() if is_image(name)}
    only_upright = not (how.shorter_side or how.longer_side or how.image_format or how.quality)
    images: dict[str, Image] = {}
    if how.reencodes and not (only_upright and set(turns.values()) <= {1}):
        images = {name: _open(name, fields[name]) for name in turns}
    masks = _find_masks(images, how.masks)
    for name in masks:
        # A mask has no tag of its own. If it has its photo's stored size, it turns with it.
        photos = [n for n in images if n not in masks and images[n].size == images[name].size]
        if photos and turns[name] == 1 and how.upright:
            turns[name] = turns[photos[0]]

    converted: dict[str, bytes] = {}
    for name, data in fields.items():
        new = None
        if name in images:
            new = _reencode(name, images[name], name in masks, turns[name], how)
        if new:
            name, data = new
        elif how.tile and name in turns and data[:2] == b"\xff\xd8":
            tiled = add_tiles(data)
            if tiled is None:
                events.append("untiled")
            data = tiled or data
        if name in converted:
            raise UsageError(
                f"Two of the fields {', '.join(turns)} would both become {name!r}. If one is a "
                "mask, name it with --mask."
            )
        converted[name] = data
    return converted


def _open(name: str, data: bytes) -> "Image":
    try:
        return open_image(data)
    except SampleError as error:
        raise SampleError(f"in {name!r}, {error}") from None


def _find_masks(images: dict[str, "Image"], named: tuple[str, ...]) -> set[str]:
    if named:
        return {field for field in images if any(names_field(name, field) for name in named)}
    masks = {field for field in images if _MASK_NAME.search(field.lower())}
    if masks or len(images) < 2:
        return masks
    return {
        field
        for field, image in images.items()
        if _EXTENSIONS.get(image.format or "") != "jpg"
        and (len(image.getbands()) == 1 or image.getcolors(256))
    }


def _reencode(
    name: str, image: "Image", mask: bool, turn: int, how: ImageOptions
) -> tuple[str, bytes] | None:
    """The new field, or None where the stored bytes already are what was asked for."""
    stored = _EXTENSIONS.get(image.format or "")
    if stored != "jpg" and getattr(image, "n_frames", 1) > 1:
        return None  # an animation or a stack would lose its other frames
    deep = image.mode.startswith(("I", "F"))
    exact = mask or deep
    size = _shrunk(image.size, how)
    turning = how.upright and turn != 1
    extension = how.image_format or stored or "png"
    if exact:
        extension = "tiff" if image.mode in ("I", "F") else "png"
    prefix, dot, old_extension = name.rpartition(".")
    asked = (how.image_format and stored != extension) or (
        how.quality and extension in ("jpg", "webp")
    )
    if size == image.size and not turning and (exact or not asked):
        return None

    from PIL import Image

    options: dict[str, Any] = {}
    if turn != 1 and not turning:
        options["exif"] = exif = Image.Exif()
        exif[ORIENTATION_TAG] = turn
    if image.mode in ("RGB", "RGBA") and (profile := image.info.get("icc_profile")):
        options["icc_profile"] = profile
    if mask:
        image = image.resize(size, Image.Resampling.NEAREST)
    else:
        image = _blendable(image, extension).resize(
            size, Image.Resampling.BILINEAR if deep else Image.Resampling.LANCZOS
        )
        if deep and extension == "png":
            image = image.convert("I;16")
    if turning:
        image = image.transpose(Image.Transpose(_TURNS[turn]))
    if extension in ("jpg", "webp"):
        options["quality"] = how.quality or _QUALITY
    if extension == "jpg" and how.tile:
        mcu_width = 8 if image.mode == "L" else 16  # Pillow subsamples colour 4:2:0
        options["restart_marker_blocks"] = restart_interval(image.width, mcu_width)
    image.info = {}  # Pillow would write some of it again, XMP's copy of the orientation too
    stream = io.BytesIO()
    try:
        image.save(stream, FORMATS.get(extension, "TIFF"), **options)
    except (OSError, ValueError) as error:
        raise SampleError(f"the image in {name!r} cannot be a {extension}: {error}") from None
    # A PNG called .jpg stays in the field that its neighbours have.
    renamed = extension != stored or (how.image_format and not exact)
    return prefix + dot + (extension if renamed else old_extension), stream.getvalue()


def _shrunk(size: tuple[int, int], how: ImageOptions) -> tuple[int, int]:
    shorter, longer = sorted(size)
    scale = min(1, (how.shorter_side or shorter) / shorter, (how.longer_side or longer) / longer)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _blendable(image: "Image", extension: str) -> "Image":
    """In a mode whose values can be averaged, and that the format can hold."""
    if image.mode.startswith("I;16"):
        return image.convert("I")  # older Pillows cannot resample 16 bits
    if image.mode in ("I", "F"):
        return image
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = image.convert("LA" if grey else "RGBA")
        if extension != "jpg":
            return image
    return image.convert("L" if grey else "RGB")
