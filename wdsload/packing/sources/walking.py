"""Listing the files under a folder."""

import os
from collections import Counter
from collections.abc import Iterator

from wdsload.errors import UsageError
from wdsload.packing.sources.names import is_junk


def list_folder(folder: str, inputs: Counter[str] | None = None) -> tuple[list[str], list[str]]:
    """The names of its files and of its subfolders, sorted. Junk is only counted, in `inputs`."""
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_junk(entry.name):
                    (folders if entry.is_dir() else files).append(entry.name)
                elif inputs is not None:
                    inputs[f"hidden or system {'folders' if entry.is_dir() else 'files'}"] += 1
    except OSError as error:
        raise UsageError(f"Cannot list {folder}: {error.strerror}. Check the folder.") from None
    return sorted(files), sorted(folders)


def walk_files(
    folder: str,
    inputs: Counter[str] | None = None,
    levels: int | None = None,
    above: tuple[str, ...] = (),
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files. Links are followed, but not in a loop."""
    if (real := os.path.realpath(folder)) not in above:
        files, folders = list_folder(folder, inputs)
        yield folder, files
        for name in folders if len(above) != levels else ():
            yield from walk_files(os.path.join(folder, name), inputs, levels, (*above, real))


def names_under(folder: str) -> Iterator[str]:
    return (name for _, files in walk_files(folder) for name in files)


def place_in(root: str, folder: str) -> str:
    """The path from `root` to a folder in it, as the start of a key: "" or "a/b/"."""
    return os.path.join(folder, "")[len(os.path.join(root, "")) :].replace(os.sep, "/")
