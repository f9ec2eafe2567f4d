"""From file names to keys and fields."""

import re

from wdsload.codecs.extensions import IMAGE_EXTENSIONS

_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"}
_JUNK |= {"lost+found", "$recycle.bin", "system volume information"}
_SPELLINGS = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg"}
_COMPRESSED = {"gz", "bz2", "xz", "zst"}
_PAPERS = {"readme", "license", "licence", "citation", "copying"}
_NOTES = {"notes", "notice", "changelog", "authors", "classes"}
_SCRIPTS = {"md", "rst", "log", "yaml", "yml", "toml", "py", "sh", "ipynb", "cache"}
DOCUMENTS = _SCRIPTS | {"txt", "pdf", "html", "json", "jsonl", "xml", "csv", "tsv", "parquet"}
DOCUMENTS |= {"xlsx", "zip", "tar", "tgz"}
_SPLIT = re.compile(
    r"(?i:(?:^|[_ -])(train|training|val|valid|validation|test|testing|dev|eval))"
    r"(?:[0-9]{4})?(?:[_ -]|$|(?=[A-Z]))|(?<=[a-z])(Tr|Ts)$"
)
_DECATHLON = {"Tr": "train", "Ts": "test"}  # the Medical Segmentation Decathlon's, and nnU-Net's
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PART = re.compile(r"(?<=.)[_.-]([A-Za-z][A-Za-z0-9]*)")
_NUMBER = re.compile(r"[_.-][0-9]")
ANNOTATION_WORD = re.compile(
    r"(mask|seg|segmentation|label|anno|annotation|gt|groundtruth|truth|trimap|depth|target|hr"
    r"|caption|transcript)s?"
)
INPUT_WORD = re.compile(r"(image|img|jpegimage|rgb|input|lr|audio|wav|clip|video)s?")
# Two versions of one thing, if both words are there.
_PAIRS = "clean/noisy blur/sharp clear/hazy high/low hq/lq left/right before/after t1/t2"
WORD_PAIRS = [set(pair.split("/")) for pair in _PAIRS.split()]
NO_SAMPLES = "files that are not samples"  # in `RecordSource.inputs`
NO_EXTENSION = "bin"


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_paper(name: str) -> bool:
    """A README, a licence or the like, which is no data wherever it lies."""
    start, dot, _ = name.lower().partition(".")
    return start in _PAPERS and (not dot or split_extension(name)[1] in DOCUMENTS)


def is_aside(name: str) -> bool:
    """A paper, a note or a script, which is no data where the data is of another kind."""
    stem, extension = split_extension(name.lower())
    is_note = stem in _NOTES and extension in ("txt", NO_EXTENSION)
    return is_note or extension in _SCRIPTS or is_paper(name)


def is_document(name: str) -> bool:
    """Text, a table, a script or an archive: what may lie among photos without being one."""
    return split_extension(name)[1].partition(".")[0] in DOCUMENTS or is_aside(name)


def is_field_word(word: str) -> bool:
    word = word.lower()
    return bool(ANNOTATION_WORD.fullmatch(word) or INPUT_WORD.fullmatch(word))


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def split_and_rest(name: str) -> tuple[str, str]:
    """A folder's name as a split, if it has one, and the rest: `train` and `masks`."""
    match = _SPLIT.search(name)
    if not match:
        return "", name
    rest = f"{name[: match.start()]}_{name[match.end() :]}".strip("_")
    return _DECATHLON.get(match[2]) or match[1].lower(), rest


def split_ending(stem: str, folder: str) -> tuple[str, str]:
    """The sample's name, and what tells its files apart: `a` and `_mask`, or `_gtFine_labelIds`.

    A number is always part of the name: in `depth/`, `cam_depth_000` is the sample `cam_000`.
    """
    for part in _PART.finditer(stem):
        before, word, after = stem[: part.start()], part[1].lower(), stem[part.end() :]
        is_folders = word.removesuffix("s") == folder.removesuffix("s")
        if not _NUMBER.search(after):
            if is_folders or is_field_word(word):
                return before, part[0] + after
        elif is_folders:
            return before + after, ""
    return stem, ""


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
