"""A folder for each field, as in `images/` and `masks/`, with files that are paired by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, Record, RecordSource, stat_fields
from wdsload.packing.sources.names import (
    NO_SAMPLES,
    field_word,
    is_aside,
    is_document,
    split_and_rest,
    split_ending,
    split_extension,
)
from wdsload.packing.sources.walking import names_under, place_in, walk_files

_CHANNEL = re.compile(r"_000[0-9]$")


def open_field_folders(root: str, by_folder: bool) -> RecordSource:
    source = RecordSource([f"{root}: a folder for each field"], (), tree=root)
    has_channels = _has_channels(root)
    lines = []  # sorted text is the leanest way to hold a million
    needed: dict[str, set[str]] = defaultdict(set)  # the folders that each sample of a split is in
    for folder, files in walk_files(root, source.inputs):
        place = place_in(root, folder)
        split, word, inner = _read_folders(place.split("/")[:-1])
        for file in files:
            if word == "imagesets":  # Pascal VOC's lists of names
                source.pass_over(NO_SAMPLES, [place + file])
                continue
            stem, extension = split_extension(file)
            channel = _CHANNEL.search(stem) if has_channels and word == "images" else None
            name, ending = split_ending(stem[: channel.start()] if channel else stem, word)
            more = re.split(r"[\W_]+", ending.lower() + (channel[0] if channel else ""))
            field = ".".join(filter(None, [word, *(p for p in more if p not in word), extension]))
            lines.append("\0".join((split, inner + name, word, field, place + file)))
            # To YOLO, an image with no file in labels/ shows no objects.
            is_optional = (word, extension) == ("labels", "txt") or (not word and is_document(file))
            if not is_optional and not is_aside(file):
                needed[split].add(word)
    lines.sort()
    source.splits = sorted(filter(None, needed)) if len(needed) > 1 else []
    if source.splits and "" in needed:
        paths = (line.rpartition("\0")[2] for line in lines if line.startswith("\0"))
        example = next(path for path in paths if "/" in path or not is_document(path))
        raise UsageError(
            f"{root} has files in splits, and others such as {example} in none. Pack it with a "
            "pattern, such as '{split}/{field}/{key}.*'."
        )

    def records() -> Iterator[Record | Bad]:
        for (split, name), group in groupby((line.split("\0") for line in lines), lambda p: p[:2]):
            words, fields, paths = zip(*(parts[2:] for parts in group), strict=True)
            files = [path.rpartition("/")[2] for path in paths]
            if all(map(is_aside, files)) or (not any(words) and all(map(is_document, files))):
                source.pass_over(NO_SAMPLES, list(paths))
                continue
            source.inputs[USED] += len(paths)
            origin = os.path.join(root, paths[0])
            try:
                _check_is_whole(set(words), needed.get(split))
                found = stat_fields(os.path.join(root, ""), list(zip(fields, paths, strict=True)))
            except SampleError as error:
                yield Bad(origin, str(error))
                continue
            folder = name.rpartition("/")[0] if by_folder else None
            yield Record(
                escape_key(name), found, origin, None, folder, split if source.splits else None
            )

    source.records = records()
    return source


def _check_is_whole(folders: set[str], needed: set[str] | None) -> None:
    if needed is None or needed - folders:
        absent = sorted((needed or set()) - folders)
        lacking = " or ".join(name or "the top folder" for name in absent)
        raise SampleError(
            f"no file in {lacking or 'another folder'} has its name. To pair other names, or to "
            "keep samples that lack a field, pack a pattern such as '{field}/{key}.*'"
        )


def _read_folders(folders: list[str]) -> tuple[str, str, str]:
    """The split, the field's name, and the path that is left for the key."""
    split = word = inner = ""
    for name in folders:
        found, rest = split_and_rest(name)
        if found and not split and not (word and rest):
            split, name = found, rest
        if word and name:
            inner += f"{name}/"
        word = word or field_word(name)
    return split, word, inner


def _has_channels(root: str) -> bool:
    """nnU-Net ends an image's name with the number of its channel, and a label's without."""
    folders = [os.path.join(root, name) for name in ("imagesTr", "labelsTr")]
    if not all(map(os.path.isdir, folders)):
        return False
    images, labels = ({split_extension(name)[0] for name in names_under(f)} for f in folders)
    return images.isdisjoint(labels)
