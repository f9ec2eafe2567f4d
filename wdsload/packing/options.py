"""`pack`'s arguments, and their checks."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.format import Catalog
from wdsload.packing.convert import Conversions
from wdsload.packing.convert.reencoding import FORMATS
from wdsload.packing.listing import text_hash
from wdsload.processes import Backend


@dataclass(frozen=True)
class PackOptions:
    seed: int
    shuffle: bool
    shard_size: int | None
    shard_samples: int | None
    shares: dict[str, float]
    key_prefix: str
    classes: list[str] | None
    conversions: Conversions
    entry_points: bool
    skip_bad: bool
    resume: bool
    append: bool
    overwrite: bool
    dry_run: bool
    jobs: int | None
    runner: Backend
    scratch: str | None

    def identity(self) -> str:
        """A hash of the settings that decide the bytes."""
        layout = self.seed, self.shuffle, self.shard_size, self.shard_samples, self.shares
        text = repr((layout, self.key_prefix, self.classes, self.conversions.identity()))
        return f"{text_hash(text):016x}"


def optional_number(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value)


def check_quality(quality: Any) -> int | None:
    if (number := optional_number("quality", quality)) and number > 100:
        raise UsageError(f"quality must be from 1 to 100, not {quality!r}.")
    return number


def check_image_format(name: Any) -> str | None:
    if name is None:
        return None
    if (extension := str(name).lower().lstrip(".").replace("jpeg", "jpg")) not in FORMATS:
        raise UsageError(f"image_format must be one of {', '.join(FORMATS)}, not {name!r}.")
    return extension


def check_drawn_on(drawn_on: Any) -> str | None:
    if drawn_on not in (None, "upright", "stored"):
        raise UsageError(f"drawn_on must be upright or stored, not {drawn_on!r}.")
    return None if drawn_on is None else str(drawn_on)


def check_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def check_classes(classes: Any) -> list[str] | None:
    if classes is None:
        return None
    if isinstance(classes, str | Mapping | set) or not isinstance(classes, Iterable):
        raise UsageError("classes must be a list of names, in the order of their numbers.")
    return [str(name) for name in classes]


def check_split(split: Any) -> dict[str, float]:
    """Every split's share. `train` takes what the named ones leave."""
    if not split:
        return {}
    if not isinstance(split, Mapping):
        raise UsageError(f"split must be a dict such as {{'val': 0.1}}, not {split!r}.")
    for name, share in split.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
            raise UsageError(f"A split's name is a word, such as val, not {name!r}.")
        if not isinstance(share, int | float) or not 0 < share < 1:
            raise UsageError(
                f"The share of the split {name} must be between 0 and 1, not {share!r}."
            )
    rest = 1 - sum(split.values())
    if rest < -1e-6 or (rest > 1e-6 and "train" in split):
        raise UsageError(
            f"The shares of the splits add up to {1 - rest:g}. Make that 1, or leave train out "
            "to give it the rest."
        )
    shares = {**split, "train": rest} if rest > 1e-6 else split
    return {name: shares[name] for name in sorted(shares, key=lambda n: (n != "train", n))}


def extend_classes(
    kept: Catalog | None, classes: list[str] | None, renumbers: bool
) -> list[str] | None:
    """The class names after an append. Old ones keep their numbers, and new ones follow.

    `renumbers`: the new samples carry names, and can be given any number.
    """
    if kept is None or classes is None:
        return classes if kept is None else kept.classes
    if kept.classes is None:
        if renumbers and "cls" in (kept.fields or ()):
            raise UsageError(
                "The dataset has class numbers but no names, so the new samples' class names "
                "cannot be matched to them. Pack everything together."
            )
        return classes
    known = set(kept.classes)
    merged = kept.classes + [name for name in classes if name not in known]
    if not renumbers and merged[: len(classes)] != classes:
        raise UsageError(
            f"The new samples number their classes ({', '.join(classes[:5])}) differently from the "
            f"dataset ({', '.join(kept.classes[:5])}). Number them alike."
        )
    return merged
