"""The attachments that packing and `wdsload index` make for each shard."""

from wdsload import kernel
from wdsload.columns.recording import ColumnsBuilder
from wdsload.format import Builder
from wdsload.format.entry_points_file import EntryPointsBuilder


def builders_for(entry_points: bool = True) -> list[type[Builder]]:
    """With no kernel there are no entry points, and `wdsload index` can add them later."""
    builders: list[type[Builder]] = [ColumnsBuilder]
    if entry_points and kernel.is_available():
        builders.append(EntryPointsBuilder)
    return builders
