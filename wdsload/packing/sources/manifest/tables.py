"""A manifest's rows, whatever its format. JSON Lines and Parquet are read here too."""

import codecs
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TextIO

from wdsload.errors import UsageError
from wdsload.packing.records import Bad
from wdsload.packing.sources.names import field_word

Row = tuple[str, dict[str, Any]]  # where it stands, and its cells by column; None is an empty cell

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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


def find_encoding(path: str, given: str | None, notes: list[str]) -> str:
    with open(path, "rb") as file:
        head = file.read(200)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UsageError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if not marked and 4 * head.count(0) > len(head):
        marked = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    for encoding in [given or marked] if given or marked else ["utf-8", "cp1252"]:
        try:
            with open(path, encoding=encoding) as text:
                while text.read(1 << 20):
                    pass
        except LookupError:
            raise UsageError(f"{given!r} is not an encoding. Try utf-8 or cp1252.") from None
        except UnicodeError:
            continue
        if encoding == "cp1252" and not given:
            notes.append(
                f"{path} is not UTF-8, and was read as Windows-1252. If not, use --encoding."
            )
        return str(encoding)
    raise UsageError(
        f"{path} is not {given or marked or 'UTF-8'} text. Save it as UTF-8, or name its "
        "encoding with --encoding."
    )


def text_lines(file: TextIO) -> Iterator[str]:
    """Without byte order marks, which joined files have in the middle, or DOS's end mark."""
    return (line.lstrip("\ufeff").rstrip("\x1a\0") for line in file)


def read_json_lines(path: str, encoding: str | None) -> Table:
    notes: list[str] = []
    encoding = find_encoding(path, encoding, notes)
    names: dict[tuple[str, ...], list[str]] = {}

    def row(where: str, value: Any) -> Row | Bad:
        if not isinstance(value, dict):
            return Bad(where, 'it is not an object, such as {"image": "a.jpg", "label": "dog"}')
        if (given := tuple(value)) not in names:
            names[given] = column_names(where, list(given))
        return where, dict(zip(names[given], value.values(), strict=True))

    def rows(_: bool) -> Iterator[Row | Bad]:
        with open(path, encoding=encoding) as file:
            stripped = enumerate((line.strip() for line in text_lines(file)), 1)
            lines = ((n, line) for n, line in stripped if line and not line.startswith(("#", "//")))
            first = next(lines, None)
            if first and (first[1].startswith("[") or first[1] == "{"):
                text = "\n".join(line for _, line in chain([first], lines))
                for number, value in enumerate(_whole_values(path, text), 1):
                    yield row(f"{path}, item {number}", value)
                return
            for number, line in chain([first] if first else [], lines):
                where = f"{path}, line {number}"
                try:
                    yield row(where, json.loads(line.removesuffix(","), strict=False))
                except json.JSONDecodeError as error:
                    yield Bad(where, f"it is not JSON: {error.msg} at column {error.colno}")

    return Table("JSON Lines", rows, notes=notes)


def _whole_values(path: str, text: str) -> Iterator[Any]:
    """The items of an array, or objects that each take several lines."""
    decoder, at = json.JSONDecoder(strict=False), 0
    while at < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            near = text[max(0, error.pos - 30) : error.pos + 30]
            raise UsageError(f"{path} is not JSON: {error.msg}, near {near!r}. Mend it.") from None
        yield from value if isinstance(value, list) else [value]
        while at < len(text) and text[at] in " ,\n":
            at += 1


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
