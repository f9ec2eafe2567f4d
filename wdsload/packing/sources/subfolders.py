"""Telling whether a folder's subfolders are classes, splits, fields or samples."""

import os
import re
from collections.abc import Set
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from wdsload.errors import UsageError
from wdsload.packing.sources.names import is_document, is_junk, is_paper, split_extension
from wdsload.packing.sources.walking import list_folder, survey
from wdsload.tables import names_a_file

HELD_OUT = {"val", "valid", "validation", "test", "testing", "dev", "eval"}
TRAINING = {"train", "training"}
_INPUTS = {"image", "images", "img", "imgs", "rgb", "input", "inputs", "audio", "wav", "wavs"}
_INPUTS |= {"clips", "videos", "frames", "volumes", "scans", "lr"}
_ANNOTATIONS = {"masks", "labels", "annotations", "annotation", "anno", "gt", "groundtruth"}
_ANNOTATIONS |= {"seg", "segmentation", "segmentations", "captions", "targets", "transcripts"}
_MAYBE_ANNOTATIONS = {"mask", "label", "depth", "target", "truth", "hr", "ann"}  # or classes
_FIELDS = {"image", "images", "img", "imgs", "jpegimages", "mask", "masks", "labels"}
_FIELDS |= {"annotations", "depth", "rgb", "captions", "inputs", "targets", "gt"}
_CONTAINERS = _INPUTS | TRAINING | HELD_OUT | {"data", "dataset", "files", "im", "jpeg", "photos"}
_FEW = 12  # there are never more field folders than this
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUFFIX = re.compile(
    r"[_.-](mask|seg|label|anno|gt(?![a-z]{5})|gt(fine|coarse)|depth|leftimg8bit|rgb).*", re.I
)


class Subfolders(NamedTuple):
    names: list[str]  # those that hold samples
    are_classes: bool
    beside_samples: bool = False  # the folder's own files are samples too


def words_of(name: str) -> list[str]:
    """`imagesTr` is ["images", "tr"], and `train2017` is ["train"]."""
    return [word.lower() for word in _WORD.findall(name)]


def split_stem(stem: str) -> tuple[str, str]:
    """A file's stem as the sample's name, and what tells its files apart: `a` and `_mask`."""
    match = _SUFFIX.search(stem, 1)
    return (stem[: match.start()], match[0]) if match else (stem, "")


def find_splits(root: str, layout: str) -> list[str]:
    folders = list_folder(root)[1]
    if folders and {name.lower() for name in folders} <= TRAINING | HELD_OUT:
        return folders
    if layout == "classes":
        return []
    whole = {name.lower().rstrip("0123456789_-").removesuffix("_set") for name in folders}
    named = [found for name in folders if (found := {*words_of(name)} & (TRAINING | HELD_OUT))]
    in_part = set().union(*named) if layout == "auto" and 2 * len(named) > len(folders) else set()
    if any(words & TRAINING and words & HELD_OUT for words in (whole, in_part)):
        held = {name: survey(os.path.join(root, name)) for name in folders}
        # A word in every name, as in seg_train and seg_test, is the dataset's and not a field's.
        if _are_fields(held, set.intersection(*(set(words_of(name)) for name in folders))):
            _refuse_fields(root, root, held)
        first = next((name for name in folders if "train" in name.lower()), folders[0])
        example = os.path.join(root, first)
        if list_folder(example)[1] == [first]:  # as unpacking an archive often leaves it
            example = os.path.join(example, first)
        raise UsageError(
            f"{root} holds the folders {', '.join(folders[:8])}, which look like splits and not "
            f"like classes. Pack each split by itself, starting with {example}. If they are "
            "classes, use --layout classes."
        )
    return []


def find_subfolders(root: str, top: str, layout: str) -> Subfolders:
    """`top` is the source `root`, or one of its splits."""
    files, folders = list_folder(top)
    if layout == "classes" and not folders:
        raise UsageError(f"{top} has no class folders. Leave out --layout classes.")
    if layout != "auto":
        return Subfolders(folders, layout == "classes", layout == "stems")
    held = {name: survey(os.path.join(top, name)) for name in folders[: _FEW + 1]}
    labelled = any(name.endswith(".cls") for names in held.values() for name in names)
    if labelled:  # as `wdsload extract` leaves them
        return Subfolders(folders, False, True)
    loose = [name for name in files if not is_paper(name)]
    if len(survey(top, len(files) + len(loose) + 1)) - len(files) <= len(loose):
        if all(map(is_document, loose)) and any(f"{name}_stats.json" in files for name in folders):
            return Subfolders(folders, False)
        _refuse_fields(root, top, {"": loose} | held)
        return Subfolders(folders, False, True)
    if f"{folders[0]}_stats.json" in files:  # img2dataset's numbered folders
        return Subfolders(folders, False)

    _refuse_fields(root, top, held)
    papers = [name for name in folders if _holds_only_documents(os.path.join(top, name))]
    data = (file for name, names in held.items() if name not in papers for file in names)
    if any(map(names_a_file, data)) and (
        len(papers) <= len(folders) / 2 or len(papers) == len(folders) - 1
    ):
        folders = [name for name in folders if name not in papers]
    first = os.path.join(top, folders[0])
    inner = list_folder(first)[1]
    if len(folders) == 1 and set(words_of(folders[0]) or [""]) <= _CONTAINERS:
        if len(inner) > 1:
            raise UsageError(f"{top} holds its samples in {first}. Pack that folder.")
        return Subfolders(folders, False)
    if len(inner) <= _FEW and _are_fields(
        {name: survey(os.path.join(first, name)) for name in inner}
    ):
        raise UsageError(
            f"{first} holds the folders {', '.join(inner)}, which look like the fields of samples. "
            f"Pack the pattern '{os.path.join(top, '{class}', '{field}', '{key}.*')}', with "
            "{group} for {class} if the folders are no classes, or use --layout classes."
        )
    _refuse_samples(top, {name: held[name] for name in folders[:_FEW] if name in held})
    return Subfolders(folders, True)


def _holds_only_documents(folder: str) -> bool:
    # There may be thousands of classes, and the first file of each nearly always settles it.
    with suppress(OSError), os.scandir(folder) as entries:
        if any(
            names_a_file(e.name) and not is_document(e.name) and not is_junk(e.name)
            for e in entries
        ):
            return False
    names = survey(folder)
    return bool(names) and all(map(is_document, names))


def _stems(names: list[str]) -> set[str]:
    return {split_stem(split_extension(name)[0])[0].partition(".")[0] for name in names}


def _are_fields(held: dict[str, list[str]], ignored: Set[str] = frozenset()) -> bool:
    """Whether these folders, given with some of their files, hold the parts of the same samples."""
    if not 1 < len(held) <= _FEW:
        return False
    if {name.lower() for name in held} <= _FIELDS:
        return True
    words = {name: set(words_of(name)) - ignored for name in held}
    for pair in combinations(held, 2):
        a, b = (_stems(held[name]) for name in pair)
        paired = 2 * len(a & b) > min(len(a), len(b)) > 0
        for one, other in (pair, pair[::-1]):
            inputs = bool(words[one] & _INPUTS)
            annotations = bool(words[other] & _ANNOTATIONS)
            if annotations and paired and (inputs or _is_plain(other)):
                return True
            if annotations and inputs and _is_plain(one, other):
                return True
            if paired and inputs and words[other] & _MAYBE_ANNOTATIONS:
                return True
            texts = all(map(is_document, held[other])) and not all(map(is_document, held[one]))
            if paired and (texts or (one and other.lower() in _FIELDS)):
                return True
    return False


def _is_plain(*names: str) -> bool:
    """Whether these say nothing but a field and a split, unlike "satellite images"."""
    known = _CONTAINERS | _ANNOTATIONS | {"tr", "ts", "dir"}
    return all(set(words_of(name)) <= known for name in names)


def _refuse_fields(root: str, top: str, held: dict[str, list[str]]) -> None:
    if not _are_fields(held):
        return
    stems = {frozenset(split_extension(name)[0] for name in names) for names in held.values()}
    flat = "" not in held and not any(list_folder(os.path.join(top, name))[1] for name in held)
    splits = any({*words_of(name)} & (TRAINING | HELD_OUT | {"tr"}) for name in held)
    pattern = f", or pack the pattern '{os.path.join(top, '{field}', '{key}.*')}'"
    works = flat and len(stems) == 1 and not splits and top == root
    raise UsageError(
        f"{top} holds the folders {', '.join(filter(None, held))}, which look like the fields of "
        "samples and not like classes. To pair their files by name, use --layout fields"
        f"{pattern * works}. If they are classes, use "
        "--layout classes."
    )


def _refuse_samples(top: str, held: dict[str, list[str]]) -> None:
    """Folders that each hold the same few files, such as rgb.png and depth.png."""
    parts = {frozenset(name.removeprefix(f) for name in names) for f, names in held.items()}
    if len(held) < 2 or len(parts) > 1 or not 1 < len(names := parts.pop()) <= _FEW:
        return
    words = {word for name in names for word in words_of(split_extension(name)[0])}
    if words & (_ANNOTATIONS | _MAYBE_ANNOTATIONS | {"flair", "meta", "metadata", "caption"}):
        joint = {name[0] for name in names}
        start = f"{{key}}{joint.pop()}" if len(joint) == 1 and joint <= set("_-.") else ""
        raise UsageError(
            f"Each folder in {top} holds the same files, such as {min(names)}, so they look like "
            f"samples and not like classes. Pack the pattern "
            f"'{os.path.join(top, '{key}', start + '{field}.*')}', or use --layout classes."
        )
