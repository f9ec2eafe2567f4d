"""What the user has said about a job's images."""

import re
from dataclasses import dataclass

_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|seg|segmentation|label|annotation|trimap|panoptic|instance|depth|gt)"
    r"(s|ids|map|class|object)?(?![a-z])"
)


@dataclass(frozen=True)
class ImageOptions:
    shorter_side: int | None
    longer_side: int | None
    image_format: str | None
    quality: int | None
    masks: tuple[str, ...]
    plain: tuple[str, ...]  # fields that are no masks and hold no coordinates
    upright: bool
    drawn_on: str | None  # "upright" or "stored"

    @property
    def reencodes(self) -> bool:
        return any(
            (self.shorter_side, self.longer_side, self.image_format, self.quality, self.upright)
        )

    def is_mask(self, field: str) -> bool:
        if any(names_field(name, field) for name in self.masks):
            return True
        return bool(_MASK_NAME.search(field.lower())) and not self.is_plain(field)

    def is_plain(self, field: str) -> bool:
        return any(names_field(name, field) for name in self.plain)


def names_field(name: str, field: str) -> bool:
    """`seg` and `seg.png` both name the field `seg.png`."""
    return name.lower() in (field.lower(), field.lower().rpartition(".")[0])
