"""From file names to keys and fields."""

import re
from collections import Counter
from collections.abc import Sequence

from wdsload.codecs.images import IMAGE_EXTENSIONS

_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"}
_JUNK |= {"lost+found", "$recycle.bin", "system volume information"}
_SPELLINGS = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg"}
_COMPRESSED = {"gz", "bz2", "xz", "zst"}
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
NO_EXTENSION = "bin"


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_image(field: str) -> bool:
    return field.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def split_extension(name: str) -> tuple[str, str]:
    """The stem and the field's extension: `a.b.JPEG` is ("a.b", "jpg"), `a.nii.gz` has "nii.gz"."""
    stem, _, extension = name.rpartition(".")
    if not stem or not (extension.isalnum() and extension.isascii()) or extension.isdigit():
        return name, NO_EXTENSION
    extension = extension.lower()
    if extension in _COMPRESSED:
        inner_stem, inner = split_extension(stem)
        if inner_stem != stem:
            return inner_stem, f"{inner}.{extension}"
    return stem, _SPELLINGS.get(extension, extension)


def field_word(text: str) -> str:
    """A column's or folder's name as part of a field's name."""
    return re.sub(r"[^\w-]+", "_", text.lower()).strip("_")


def stems_and_fields(names: Sequence[str]) -> list[tuple[str, str]]:
    """For the files of one folder.

    A word before the extension joins the field where the folder shows that it is one: beside
    `a.jpg`, as in `a.seg.png`, or again and again, as in `a.left.jpg`, `a.right.jpg`, `b.left.jpg`.
    """
    parts = [split_extension(name) for name in names]
    stems = {stem for stem, _ in parts}
    dotted = {
        stem: (base, word)
        for stem in stems
        for base, _, word in [stem.rpartition(".")]
        if base and _WORD.fullmatch(word)
    }
    if not dotted:
        return parts
    bases = Counter(base for base, _ in dotted.values())
    shared = Counter(word for base, word in dotted.values() if bases[base] > 1)
    words = {word for word, count in shared.items() if count > 1 and 2 * count > len(bases)}
    words |= {word for base, word in dotted.values() if base in stems}
    for number, (stem, extension) in enumerate(parts):
        base, word = dotted.get(stem, ("", ""))
        if word in words:
            parts[number] = base, f"{word.lower()}.{extension}"
    return parts
