"""The values that pass between the steps of packing."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wdsload.errors import SampleError, UsageError
from wdsload.format import Shard
from wdsload.packing.remedies import describe_faults
from wdsload.storage import is_local, redact

File = tuple[str, int, int]  # path, size and time of change, when it was listed
USED = "files of samples"  # in `RecordSource.inputs`
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Record(NamedTuple):
    """One sample, with its files not yet read."""

    key: str | None  # a legal key, or None to be numbered
    fields: dict[str, bytes | File]
    origin: str  # for messages: a path, or a manifest's row
    label: str | None = None  # a class name, which becomes the field `cls`
    group: str | None = None  # the value that --group-by names
    split: str | None = None  # one of the source's own splits
    columns: bytes = b""  # a pickled dict of the column values that its fields do not hold


class Bad(NamedTuple):
    """A sample that cannot be packed."""

    origin: str
    reason: str

    def error(self) -> SampleError:
        return SampleError(describe_faults([self]))


@dataclass
class RecordSource:
    description: list[str]  # what was understood, a line each
    records: Iterable[Record | Bad]
    classes: list[str] | None = None  # in order; without them, the labels are sorted
    splits: list[str] = field(default_factory=list)
    repeated_keys: Literal["refuse", "rename"] = "refuse"
    inputs: Counter[str] = field(default_factory=Counter)  # each line or file, by what it was
    folders: list[str] = field(default_factory=list)  # packing into these would change the source
    tree: str | None = None  # and so would packing anywhere under this
    examples: dict[str, list[str]] = field(default_factory=dict)  # of files that were passed over

    def pass_over(self, reason: str, paths: list[str]) -> None:
        if paths:
            self.inputs[reason] += len(paths)
            examples = self.examples.setdefault(reason, [])
            examples += paths[: 5 - len(examples)]

    def left_out(self) -> list[str]:
        """Lines for the summary, after the last record."""
        return [
            f"  left out {reason}, such as {', '.join(paths)}"
            for reason, paths in self.examples.items()
        ]

    def refuse_destinations(self, urls: list[str]) -> None:
        folders = {_canonical(folder) for folder in self.folders}
        for url in urls:
            place = _canonical(url)
            if place in folders or (self.tree and place.startswith(_canonical(self.tree))):
                raise UsageError(
                    f"{redact(url)} is, or is inside, the source, which is never changed. Choose "
                    "a destination outside it."
                )


@dataclass
class Outcome:
    """What writing one shard came to."""

    shard: Shard | None = None  # None if no sample was left for it
    fields: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    skipped: list[Bad] = field(default_factory=list)


def size_of(record: Record) -> int:
    return sum([len(v) if isinstance(v, bytes) else v[1] for v in record.fields.values()])


def stat_file(path: str) -> File:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        raise SampleError(f"{path} is not a regular file")
    return path, status.st_size, status.st_mtime_ns


def stat_fields(folder: str, files: list[tuple[str, str]]) -> dict[str, bytes | File]:
    """`files` are pairs of a field and a name. `folder` ends in a separator."""
    fields: dict[str, bytes | File] = {}
    for name, path in files:
        if name in fields:
            raise SampleError(f"{path} and another file of its stem are both the field {name!r}")
        fields[name] = stat_file(folder + path)
    return fields


def read_file(file: File) -> bytes:
    path, size, _ = file
    try:
        descriptor = os.open(path, _READ)  # `open` costs more than reading a small file
        try:
            data = os.read(descriptor, size + 1)
            while len(data) < size and (more := os.read(descriptor, size + 1 - len(data))):
                data += more
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(data) != size:
        raise SampleError(f"{path} changed while it was being packed")
    return data


def _canonical(url: str) -> str:
    if is_local(url):
        return os.path.join(os.path.normcase(os.path.realpath(url)), "")
    return redact(url).rstrip("/") + "/"


def _unreadable(path: str, error: Exception) -> SampleError:
    return SampleError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
