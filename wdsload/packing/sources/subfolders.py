"""What a folder's subfolders are: splits or classes. Those that look like neither are refused."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wdsload.errors import UsageError
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.names import (
    INPUT_WORD,
    is_document,
    is_junk,
    is_paper,
    split_and_rest,
    words_of,
)
from wdsload.packing.sources.paired_folders import refuse_fields, refuse_same_names
from wdsload.packing.sources.walking import list_folder, names_under, walk_files

_CONTAINERS = {"set", "data", "dataset", "files", "photos", "frames", "scans", "volumes"}
_UNLABELLED = {"unlabeled", "unlabelled", "unsup", "holdout"}


class Subfolders(NamedTuple):
    """Of the source, or of one of its splits."""

    names: list[str]  # those that hold samples
    are_classes: bool
    beside_samples: bool  # the folder's own files are samples too
    has_media: bool  # some file is no document, so a document alone is no sample


def find_splits(root: str) -> list[str]:
    """The subfolders, if all are named as splits: `train` and `val`, or `seg_train`, `seg_test`."""
    folders = list_folder(root)[1]
    splits = _named_as_splits(folders)
    others = [os.path.join(root, name) for name in folders if name not in splits]
    if not splits or len({split_and_rest(name)[1].lower() for name in splits}) > 1:
        return []
    has_media = any(_holds_media(os.path.join(root, name)) for name in splits)
    if any(_holds_media(other) if has_media else any(names_under(other)) for other in others):
        return []
    return splits


def find_subfolders(root: str, top: str, layout: str, faults: list[str]) -> Subfolders:
    """`top` is the source `root`, or one of its splits. Adds to `faults` what is no class."""
    files, folders = list_folder(top)
    if layout == "stems":
        return Subfolders(folders, False, True, False)
    paths = {name: os.path.join(top, name) for name in folders}
    media = {name for name in folders if _holds_media(paths[name])}
    has_loose_media = not all(map(is_document, files))
    documents = [name for name in folders if name not in media and any(names_under(paths[name]))]
    if layout == "classes":
        if top == root and not folders:
            raise UsageError(f"{top} has no class folders. Leave out --layout classes.")
        return Subfolders(folders, True, not folders, bool(media))

    if media or has_loose_media:
        refuse_fields(top, files, folders, media, documents)
        kept = [name for name in folders if name not in documents]
    else:
        papers = [name for name in documents if all(map(is_paper, names_under(paths[name])))]
        kept = [name for name in folders if name not in papers]
    if not media and (has_loose_media or not set(kept) & set(documents)):
        return Subfolders([], False, True, has_loose_media)
    if _has_label_files(paths[kept[0]]):  # as `wdsload extract` leaves them
        return Subfolders(kept, False, True, bool(media))
    if f"{kept[0]}_stats.json" in files:  # img2dataset's numbered folders
        return Subfolders(kept, False, False, bool(media))
    if len(kept) == 1 and not has_loose_media:
        inner_files, inner_folders = list_folder(paths[kept[0]])
        if inner_folders and all(map(is_document, inner_files)):
            raise UsageError(
                f"{top} holds its samples in {paths[kept[0]]}. Pack that folder:"
                f"{suggest(source=paths[kept[0]])}\nOr, if it is one class:"
                + suggest("--layout", "classes")
            )
        if _says_nothing(kept[0]):
            return Subfolders(kept, False, False, bool(media))
    refuse_same_names(root, top, kept, bool(media))
    faults += _splits_among_classes(top, kept, in_split=top != root)
    return Subfolders(kept, True, False, bool(media))


def _named_as_splits(folders: list[str]) -> list[str]:
    """Unlike `train_station` and `test_tube`, splits differ in nothing but the split's word."""
    parts = {name: found for name in folders if (found := split_and_rest(name))[0]}
    return [
        name
        for name, (split, rest) in parts.items()
        if _says_nothing(rest)
        or any(other != split and same == rest for other, same in parts.values())
    ]


def _says_nothing(name: str) -> bool:
    """Of what is in the folder, as `images` or the end of `test_set`."""
    return not name or name.lower() in _CONTAINERS or bool(INPUT_WORD.fullmatch(name.lower()))


def _splits_among_classes(top: str, folders: list[str], in_split: bool) -> Iterator[str]:
    odd = [name for name in _named_as_splits(folders) if not (in_split and name.lower() == "train")]
    odd += [name for name in folders if _UNLABELLED.intersection(words_of(name))]
    if odd:
        first = next((name for name in odd if split_and_rest(name)[0] == "train"), None)
        remedy = "Move that out of the source."
        if first:
            remedy = f"Pack each split by itself:{suggest(source=os.path.join(top, first))}"
        yield (
            f"{top} holds {', '.join(odd[:8])}, named like a split and not like a class. {remedy}\n"
            f"Or, if every folder is a class:{suggest('--layout', 'classes')}"
        )


def _holds_media(folder: str) -> bool:
    # There may be thousands of classes, and the first file of each nearly always settles it.
    with suppress(OSError), os.scandir(folder) as entries:
        if any(not (e.is_dir() or is_junk(e.name) or is_document(e.name)) for e in entries):
            return True
    return not all(map(is_document, names_under(folder)))


def _has_label_files(folder: str) -> bool:
    first = next((files for _, files in walk_files(folder) if files), [])
    return any(name.endswith(".cls") for name in first)
