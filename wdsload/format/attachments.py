"""Attachments: files in a dataset's `.wdsload/` folder, each of which belongs to one shard.

The index lists them, but they are no part of its checksum or of the dataset's fingerprint. So
adding one keeps older readers and saved states working.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_64_intdigest

from wdsload.errors import DamageError, NotFoundError
from wdsload.format.sample_batches import Samples
from wdsload.format.shard import Attachment, Shard
from wdsload.format.sidecar import SUFFIX
from wdsload.storage import FOLDER, Storage, basename, join, parent, redact

_NAME = re.compile(r"[\w.-]+")
_DIGEST = re.compile(r"[0-9a-f]{16}")


class Builder(ABC):
    """Makes one kind of attachment. An instance is given every sample of one shard, in order."""

    name: ClassVar[str]  # the end of the file's name, such as "columns.parquet"
    version: ClassVar[int]

    @abstractmethod
    def add(self, samples: Samples) -> None:
        """The next few. Must not raise for a sample that it cannot make sense of."""

    @abstractmethod
    def finish(self, storage: Storage, shard: Shard) -> bytes:
        """The file's contents. If they are empty, the index notes that, and no file is written."""


def attach(storage: Storage, shard: Shard, builders: Iterable[Builder]) -> Shard:
    """Stores what the builders made, and returns the shard with those attachments."""
    for builder in builders:
        data = builder.finish(storage, shard)
        shard = with_file(storage, shard, builder.name, builder.version, data)
    return shard


def with_file(storage: Storage, shard: Shard, name: str, version: int, data: bytes) -> Shard:
    assert shard.sidecar
    url = _shard_url(shard.sidecar.url, name)
    if data:
        with storage.create(url) as file:
            file.write(data)
    return shard.with_attachments([Attachment(name, url, version, len(data), _digest(data, shard))])


def read_attachment(storage: Storage, attachment: Attachment, shard: Shard) -> bytes:
    """All of it, checked against the index."""
    url, size = attachment.url, attachment.size
    with _explained(attachment):
        data = storage.read(url, 0, size, size=size, digest=attachment.digest) if size else b""
        if _digest(data, shard) != attachment.digest:
            raise DamageError
    return data


def check_attachment(storage: Storage, attachment: Attachment, shard: Shard) -> None:
    """Raises what `read_attachment` would, without holding the file in memory."""
    digest = xxh3_64(seed=seed_of(shard))
    with _explained(attachment):
        for chunk in (
            storage.stream(attachment.url, size=attachment.size) if attachment.size else ()
        ):
            digest.update(chunk)
        if digest.hexdigest() != attachment.digest:
            raise DamageError


@contextmanager
def _explained(attachment: Attachment) -> Iterator[None]:
    where = redact(attachment.url)
    try:
        yield
    except NotFoundError:
        raise NotFoundError(
            f"{where} is in the index, but missing. Copy the hidden folder {FOLDER} with the "
            "shards, or run `wdsload index`."
        ) from None
    except DamageError:
        raise DamageError(
            f"{where} is damaged, or belongs to another version of the data. Copy it again, or "
            "delete it and run `wdsload index`."
        ) from None


def to_listing(attachments: Iterable[Attachment]) -> dict[str, list[Any]]:
    """As the index stores them. Their URLs follow from their names."""
    return {each.name: [each.version, each.size, each.digest] for each in attachments}


def of_shard(listing: Any, sidecar_url: str) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(name, _shard_url(sidecar_url, name), version, size, digest)
        for name, version, size, digest in _rows(listing)
    )


def _rows(listing: Any) -> Iterable[tuple[str, int, int, str]]:
    """Leaves out what it does not understand, as readers do with all that a later version adds."""
    for name, row in listing.items() if isinstance(listing, dict) else ():
        match row:
            case [int(version), int(size), str(digest), *_] if (
                size >= 0 and _NAME.fullmatch(name) and _DIGEST.fullmatch(digest)
            ):
                yield name, version, size, digest


def _shard_url(sidecar_url: str, name: str) -> str:
    stem = basename(sidecar_url).removesuffix(SUFFIX)
    return join(join(parent(sidecar_url), FOLDER), f"{stem}.{name}")


def seed_of(shard: Shard) -> int:
    """Checksums are seeded with the shard's digest, so a stale file fails like a damaged one."""
    return xxh3_64_intdigest(shard.digest.encode()) if shard.digest else 0


def _digest(data: bytes, shard: Shard) -> str:
    return xxh3_64_hexdigest(data, seed_of(shard))
