"""The attachments that packing and `wdsload index` make for each shard."""

from wdsload.codecs.jpeg.entry_points import can_find_entry_points, find_entry_points
from wdsload.columns.recording import ColumnsBuilder
from wdsload.format import Builder
from wdsload.format.entry_points_file import EntryPointsFile


class EntryPointsBuilder(EntryPointsFile):
    def find(self, jpeg: bytes) -> bytes:
        return find_entry_points(jpeg)


def builders_for(entry_points: bool = True) -> list[type[Builder]]:
    """With no kernel there are no entry points, and `wdsload index` can add them later."""
    builders: list[type[Builder]] = [ColumnsBuilder]
    if entry_points and can_find_entry_points():
        builders.append(EntryPointsBuilder)
    return builders
