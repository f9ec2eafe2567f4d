"""The values that describe a shard and its contents."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from wdsload.arguments import format_size
from wdsload.errors import DamageError

Sample = dict[str, Any]

MAX_MEMBER_SIZE = 10**9
REMEDY = "Copy or pack the shard again."
META_FIELDS = ("__key__", "__url__", "__padding__")


class SidecarRef(NamedTuple):
    url: str
    size: int
    header_size: int
    digest: str  # of the header, which holds the pages' checksums, which hold the members'


class Attachment(NamedTuple):
    """A file in `.wdsload/`. See attachments.py."""

    name: str  # its kind, such as "entry_points.bin"
    url: str
    version: int
    size: int  # 0 if there was nothing to store, and so there is no file
    digest: str


@dataclass(frozen=True)
class Shard:
    url: str
    samples: int | None = None
    size: int | None = None
    sidecar: SidecarRef | None = None
    inflated_size: int | None = None  # only if our index knows it to be compressed or sparse
    attachments: tuple[Attachment, ...] = ()
    # In a list of datasets with other class lists: the new number of each of its own classes.
    class_numbers: tuple[int, ...] | None = None

    def with_attachments(self, more: Iterable[Attachment]) -> "Shard":
        """They take the place of any that have their names."""
        by_name = {each.name: each for each in (*self.attachments, *more)}
        return replace(self, attachments=tuple(by_name.values()))

    def attachment(self, name: str) -> Attachment | None:
        return next((each for each in self.attachments if each.name == name), None)

    @property
    def seekable(self) -> bool:
        return self.sidecar is not None and self.inflated_size is None

    @property
    def digest(self) -> str | None:
        return self.sidecar.digest if self.sidecar else None


class Member(NamedTuple):
    field: str
    offset: int
    size: int
    checksum: int  # XXH3, 64 bits


def fields_of(sample: Sample) -> dict[str, bytes]:
    return {field: data for field, data in sample.items() if field not in META_FIELDS}


def too_large(where: str, offset: int, name: str, size: int, limit: int) -> DamageError:
    return DamageError(
        f"{where}, byte {offset:,}: {name!r} claims {format_size(size)}, over the limit of "
        f"{format_size(limit)}. If that size is right, raise max_member_size (--max-member-size)."
    )
