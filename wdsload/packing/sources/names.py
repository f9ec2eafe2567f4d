"""From file names to keys and fields."""

import re

from wdsload.codecs.extensions import IMAGE_EXTENSIONS

_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"}
_JUNK |= {"lost+found", "$recycle.bin", "system volume information"}
_SPELLINGS = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg"}
_COMPRESSED = {"gz", "bz2", "xz", "zst"}
_PAPERS = {"readme", "license", "licence", "citation"}
_DOCUMENTS = {"txt", "md", "rst", "pdf", "html", "log", "json", "jsonl", "xml", "yaml", "yml"}
_DOCUMENTS |= {"csv", "tsv", "parquet", "xlsx", "py", "sh", "ipynb", "zip", "tar", "tgz", "cache"}
NO_EXTENSION = "bin"


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_paper(name: str) -> bool:
    """A README, a licence or the like."""
    return name.partition(".")[0].lower() in _PAPERS


def is_document(name: str) -> bool:
    """Text, a table, a script or an archive: what may lie among photos without being one."""
    return split_extension(name)[1].partition(".")[0] in _DOCUMENTS or is_paper(name)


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
