"""Finds the shards whose columns lack what parts() needs. Earlier releases did not record it."""

from collections.abc import Iterable

from wdsload.codecs.extensions import codec_of
from wdsload.columns.files import RECORDED, ColumnFile
from wdsload.errors import DamageError
from wdsload.format import Shard
from wdsload.format.sidecar_cache import SidecarCache
from wdsload.storage import Storage

_COUNTS = {  # any one will do: a video file may hold only sound
    "array": ("shape",),
    "volume": ("shape",),
    "audio": ("samples",),
    "video": ("frames", "samples"),
}


def lacks_counts(storage: Storage, shard: Shard, listed_fields: list[str] | None) -> bool:
    """`listed_fields` are those of the whole dataset, if it lists them."""
    attachment = shard.attachment(RECORDED)
    if not attachment or (listed_fields is not None and not _countable(listed_fields)):
        return False
    try:
        columns = ColumnFile(storage, shard, attachment)
    except DamageError:  # as when a run was stopped after it had written the new file
        return True

    def lacks(field: str, names: tuple[str, ...]) -> bool:
        if codec_of(field).raster == "array":  # a single number has neither length nor shape
            recorded = {name.rpartition(".")[2] for name in columns.names}
            return "length" in recorded and "shape" not in recorded
        return all(f"{field}.{name}" not in columns for name in names)

    if listed_fields and not any(lacks(*each) for each in _countable(listed_fields).items()):
        return False
    pages = SidecarCache(storage, 0).all_pages(shard)
    fields = {field for page in pages for field in page.fields.tolist()}
    return any(lacks(*each) for each in _countable(fields).items())


def _countable(fields: Iterable[str]) -> dict[str, tuple[str, ...]]:
    kinds = {field: codec_of(field).raster for field in fields}
    return {field: _COUNTS[kind] for field, kind in kinds.items() if kind in _COUNTS}
