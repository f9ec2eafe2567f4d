"""A table's rows, whatever its format."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wdsload.errors import UsageError

Row = tuple[str, dict[str, Any]]  # where it stands, and its cells by column; None is an empty cell

_USUAL_NAME = re.compile(
    r"(\w*_)?(image|audio|video|path|file|filename|key|id|label|class|caption|text|sentence)s?"
)
_DATA_FILE = re.compile(
    r"\.(jpe?g|jpe|jfif|a?png|webp|bmp|gif|tiff?|avif|hei[cf]|p[pgbn]m|jp2|j2k|tga|ico|pcx|qoi|exr"
    r"|img|image|np[yz]|pth?|pkl|pickle|nii|nrrd|mha|gz|dcm|h5|mat|txt|json|xml"
    r"|wav|mp3|flac|ogg|opus|m4a|aac|aiff?|sph|mp4|m4v|avi|mov|webm|mkv|mpe?g)$",
    re.IGNORECASE,
)


class BadRow(NamedTuple):
    where: str
    reason: str


class Table:
    """Each format gives `rows`, which may be called again and again and holds little in memory."""

    kind = ""  # for a summary, such as "text separated by commas"
    all_text = False  # numbers have to be recognised
    decimal_comma = False  # may occur, since the comma does not separate cells
    grouping_point = False  # 1.200 may well be 1200, as where semicolons separate cells

    def __init__(self, path: str) -> None:
        self.path = path
        self.has_header = True  # otherwise the columns are named "1", "2" and so on
        self.titles: dict[str, str] = {}  # each column's name as it is written
        self.embedded: list[str] = []  # the columns that hold the contents of files
        self.class_names: dict[str, list[str]] = {}
        self.inputs = Counter[str]()  # what each line was taken for, after a pass over the rows

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        raise NotImplementedError

    def name_columns(self, where: str, titles: Sequence[str]) -> list[str]:
        names = [column_name(title) for title in titles]
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise UsageError(
                f"{where} has the column {repeated[0]!r} twice. Rename one. A manifest with no "
                "header needs the roles by position, as in --column 2=text."
            )
        self.titles = dict(zip(names, titles, strict=True)) | self.titles
        return names


def column_name(title: str) -> str:
    """Letter case, spaces and punctuation make no difference: `Patient ID` is `patient_id`."""
    return re.sub(r"[^\w-]+", "_", title.lower()).strip("_").replace("-", "_")


def has_usual_name(cells: Sequence[str]) -> bool:
    """Whether one of these is a name that many tables give a column."""
    return any(" " not in cell and _USUAL_NAME.fullmatch(column_name(cell)) for cell in cells)


def names_a_file(text: str) -> bool:
    """Whether this looks like the path of a data file, whether or not there is one."""
    found = _DATA_FILE.search(text, max(1, len(text) - 8))
    return bool(found) and "://" not in text and "\n" not in text
