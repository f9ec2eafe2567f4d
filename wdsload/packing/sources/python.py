"""Python iterables and map-style datasets."""

import contextvars
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from wdsload.codecs.encode import encode_field, extension_for, has_encoder
from wdsload.errors import SampleError, UsageError
from wdsload.packing.records import Bad, File, Record, RecordSource, stat_file
from wdsload.packing.samples import is_metadata, legal_key
from wdsload.packing.sources.names import split_extension
from wdsload.packing.user_code import describe
from wdsload.processes import IS_PACKING


def open_python(source: Any, fields: Sequence[str] | None, group_by: str | None) -> RecordSource:
    if isinstance(source, Mapping | bytes) or not (
        _is_map_style(source) or isinstance(source, Iterable)
    ):
        raise UsageError(
            "A source must be a path, a URL, an iterable of samples or a map-style dataset, "
            f"not a {type(source).__name__}."
        )
    if hasattr(source, "iterrows"):  # iterating over it would give the names of its columns
        raise UsageError("Save a DataFrame with to_csv or to_parquet, and pack that manifest.")
    if hasattr(source, "_unsplit"):  # a wdsload.Dataset; importing that would import torch
        source = source._unsplit()
    classes = getattr(source, "classes", None)
    names = [str(name) for name in classes] if isinstance(classes, list | tuple) else None
    records = _records(source, fields, group_by)
    return RecordSource([f"samples from a {type(source).__name__}"], records, names)


def _is_map_style(source: Any) -> bool:
    kind = type(source)
    return (
        hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not hasattr(kind, "__iter__")
    )


def _records(
    source: Any, names: Sequence[str] | None, group_by: str | None
) -> Iterator[Record | Bad]:
    # In order and in this thread: the source need not be thread-safe, and may reuse its buffers.
    indexed = _is_map_style(source)
    stored_as: dict[str, tuple[str, str]] = {}  # each entry's extension, and its first sample
    for number, item in enumerate(range(len(source)) if indexed else _unshared(source)):
        origin = f"sample {number}"
        try:
            item = _fetch(source, number) if indexed else item
            sample = _named(item, names)
            if sample.get("__padding__"):
                continue
            fields = _field_names(sample)
            yield _record(sample, fields, origin, group_by)
        except SampleError as error:
            yield Bad(origin, str(error))
            continue
        for position, (given, value) in enumerate(sample.items()):
            if given in fields and not isinstance(value, os.PathLike):  # a file keeps its own type
                entry = repr(given) if names or isinstance(item, Mapping) else f"item {position}"
                kind = fields[given].rpartition(".")[2]
                first_kind, first = stored_as.setdefault(entry, (kind, origin))
                if kind != first_kind:
                    raise UsageError(
                        f"The values of {entry} differ in type: {first} would be stored as "
                        f"{first_kind}, and {origin} as {kind}. Give them one type, or a name with "
                        "an extension, such as 'score.json' (for tuples, in fields=)."
                    )


def _unshared(source: Iterable[Any]) -> Iterator[Any]:
    """A Dataset that a generator or a DataLoader hides is told that it is being packed."""
    context = contextvars.copy_context()
    context.run(IS_PACKING.set, True)
    items, end = context.run(iter, source), object()
    while (item := context.run(next, items, end)) is not end:
        yield item


def _fetch(source: Any, number: int) -> Any:
    try:
        return source[number]
    except Exception as error:
        raise SampleError(f"the dataset raised {describe(error)}") from error


def _named(item: Any, names: Sequence[str] | None) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return dict(item.items())  # a lazy mapping computes each value once
    values = item if isinstance(item, tuple | list) else (item,)
    if names is None:
        names = [extension_for(value) for value in values]
        if any(isinstance(value, bytes | os.PathLike) for value in values):
            raise UsageError("Name the items of each sample, such as fields=('jpg', 'cls').")
        if len(set(names)) < len(names):
            names = [f"{number}.{name}" for number, name in enumerate(names)]
    if len(set(names)) != len(values):
        raise UsageError(
            f"A sample has {len(values)} items, but fields={tuple(names)!r}. Name each item once."
        )
    return dict(zip(names, values, strict=True))


def _record(
    sample: Mapping[str, Any], names: dict[str, str], origin: str, group_by: str | None
) -> Record:
    fields: dict[str, bytes | File] = {}
    for given, name in names.items():
        value = sample[given]
        is_path = isinstance(value, os.PathLike)
        data = stat_file(os.path.abspath(value)) if is_path else encode_field(name, value)
        if fields.setdefault(name, data) != data:
            first = next(other for other in names if names[other] == name)
            raise UsageError(
                f"In {origin}, {first!r} and {given!r} are both the field {name!r}. Rename one."
            )
    if not fields:
        raise SampleError("it has no fields")
    if group_by is not None and group_by not in sample:
        raise UsageError(
            f"{origin} has no {group_by!r} to group by. It has: {', '.join(map(str, sample))}."
        )
    key = legal_key(sample["__key__"]) if "__key__" in sample else None
    return Record(key, fields, origin, group=None if group_by is None else str(sample[group_by]))


def _field_names(sample: Mapping[str, Any]) -> dict[str, str]:
    """The field for each entry that is to be stored."""
    return {
        given: _field_name(str(given), value)
        for given, value in sample.items()
        if not is_metadata(given) and value is not None
    }


def _field_name(name: str, value: Any) -> str:
    """A name that does not say how to store its value gets an extension: `label.cls`."""
    plain = name in ("image", "img")  # extensions to webdataset, which would store them lossily
    if isinstance(value, os.PathLike):
        extension = split_extension(os.path.basename(value))[1]
        named = "." in name or name == extension or (has_encoder(name) and not plain)
        return name if named else f"{name}.{extension}"
    if isinstance(value, bytes | bytearray | memoryview) or (has_encoder(name) and not plain):
        return name
    return f"{name}.{extension_for(value)}"
