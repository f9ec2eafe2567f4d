"""A manifest's rows, whatever its format. JSON Lines and Parquet are read here too."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from charset_normalizer import CharsetMatch, from_bytes

from wdsload.errors import UsageError
from wdsload.packing.records import Bad
from wdsload.packing.sources.names import field_word

Row = tuple[str, dict[str, Any]]  # where it stands, and its cells by column; None is an empty cell

_BETWEEN = re.compile(r"\}\n\{")  # two objects of a document with no comma between them
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


@dataclass
class Table:
    kind: str
    rows: Callable[[bool], Iterator[Row | Bad]]  # the argument: are embedded files wanted?
    all_text: bool = False  # numbers have to be recognised
    decimal_comma: bool = False  # may occur, since the comma does not separate cells
    embedded: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def column_name(text: str) -> str:
    """Letter case, spaces and punctuation make no difference: `Patient ID` is `patient_id`."""
    return field_word(text).replace("-", "_")


def column_names(where: str, given: list[str]) -> list[str]:
    names = [column_name(name) for name in given]
    for position, name in enumerate(names):
        if name and name in names[:position]:
            raise UsageError(f"{where} has the column {name!r} twice. Rename one.")
    return names


def find_encoding(path: str, notes: list[str]) -> str:
    with open(path, "rb") as file:
        blocks = iter(lambda: _block(file), b"")
        sample = next((block for block in blocks if not block.isascii() or 0 in block), b"")
    # The library's own ranking is for prose, and takes short UTF-8 tables for Windows-1252.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=99)
    encoding = min(matches, key=_rank).encoding if matches else "utf_8"
    if encoding == "cp1252":
        notes.append(f"{path} is not UTF-8, and was read as Windows-1252. If not, use --encoding.")
    return encoding


def _rank(match: CharsetMatch) -> tuple[bool, ...]:
    return "\0" in str(match).rstrip("\0"), match.encoding != "utf_8", match.encoding != "cp1252"


def _block(file: BinaryIO) -> bytes:
    """A megabyte or so that does not end inside a character."""
    block = bytearray(file.read(1 << 20))
    while not block[-2:].isascii() and (more := file.read(4)):
        block += more
    return bytes(block)


def text_lines(path: str, encoding: str) -> Iterator[str]:
    """Without byte order marks, which joined files have in the middle, or DOS's end mark."""
    try:
        with open(path, encoding=encoding) as file:
            yield from (line.lstrip("\ufeff").rstrip("\x1a\0") for line in file)
    except (LookupError, UnicodeError):
        raise UsageError(f"{path} is not {encoding} text. Name its encoding: --encoding.") from None


def read_json_lines(path: str, encoding: str | None) -> Table:
    notes: list[str] = []
    encoding = encoding or find_encoding(path, notes)
    names: dict[tuple[str, ...], list[str]] = {}

    def row(where: str, value: Any) -> Row | Bad:
        if not isinstance(value, dict):
            return Bad(where, 'it is not an object, such as {"image": "a.jpg", "label": "dog"}')
        if (given := tuple(value)) not in names:
            names[given] = column_names(where, list(given))
        return where, dict(zip(names[given], value.values(), strict=True))

    def rows(_: bool) -> Iterator[Row | Bad]:
        stripped = enumerate((line.strip() for line in text_lines(path, encoding)), 1)
        lines = ((n, line) for n, line in stripped if line and not line.startswith(("#", "//")))
        for number, text in lines:
            if text.startswith("[") or text == "{":  # a document over many lines
                text = "\n".join([text, *(line for _, line in lines)])
            where = f"{path}, line {number}"
            try:
                values = json.loads(f"[{_BETWEEN.sub('},{', text).rstrip(',')}]", strict=False)
            except json.JSONDecodeError as error:
                yield Bad(where, f"it is not JSON: {error.msg}")
                continue
            yield from (row(where, v) for v in (values[0] if text[0] == "[" else values))

    return Table("JSON Lines", rows, notes=notes)


def read_parquet(path: str) -> Table:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise UsageError('Parquet manifests need: pip install "wdsload[parquet]"') from None

    def holds_files(kind: Any) -> bool:
        if pa.types.is_struct(kind):  # as Hugging Face stores images and sound
            return bool(kind.get_field_index("bytes") >= 0)
        return "binary" in str(kind).partition("<")[0]

    def damaged(error: Exception) -> UsageError:
        return UsageError(f"{path} cannot be read as Parquet ({error}). Write or copy it again.")

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from None
    given = [name for name in schema.names if not name.startswith("__index_level_")]
    names = dict(zip(given, column_names(path, given), strict=True))
    embedded = [name for name in given if holds_files(schema.field(name).type)]

    def rows(with_files: bool) -> Iterator[Row | Bad]:
        wanted = [name for name in given if with_files or name not in embedded]
        size = 64 if with_files and embedded else 4096
        try:
            with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                batches = file.iter_batches(size, columns=wanted, use_threads=False)
                for number, row in enumerate((r for b in batches for r in b.to_pylist()), 1):
                    yield f"{path}, row {number}", {names[name]: row[name] for name in wanted}
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from None

    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {names[n]: f["names"] for n, f in features.items() if "names" in f}
    except (KeyError, TypeError, ValueError):
        classes = {}
    return Table("Parquet", rows, embedded=[names[name] for name in embedded], class_names=classes)
