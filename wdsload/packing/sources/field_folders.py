"""A folder for each field, as in `images/` and `masks/`, with files that are paired by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, Record, RecordSource, stat_fields
from wdsload.packing.sources.endings import Endings
from wdsload.packing.sources.names import field_word, is_document, is_paper, split_extension
from wdsload.packing.sources.subfolders import HELD_OUT, TRAINING, words_of
from wdsload.packing.sources.walking import place_in, survey, walk_files

_SPLIT = re.compile(
    r"(?i:(?:^|[_ -])(train|training|val|valid|validation|test|testing|dev|eval))"
    r"(?:[0-9]{4})?(?:[_ -]|$|(?=[A-Z]))|(Tr|Ts)$"
)
_DECATHLON = {"Tr": "train", "Ts": "test"}  # the Medical Segmentation Decathlon's, and nnU-Net's
_CHANNEL = re.compile(r"_000[0-9]$")


def open_field_folders(root: str, by_folder: bool) -> RecordSource:
    source = RecordSource([], (), tree=root)
    channels = _has_channels(root)
    endings = Endings()

    def line_of(split: str, word: str, inner: str, path: str) -> str:
        stem, extension = split_extension(path.rpartition("/")[2])
        stem, suffix = endings.split(stem)
        if channels and word == "images" and (match := _CHANNEL.search(stem)):
            stem, suffix = stem[: match.start()], match[0]
        more = [part for part in re.split(r"[\W_]+", suffix.lower()) if part not in word]
        field = ".".join(filter(None, [word, *more, extension]))
        return "\0".join((split, inner + stem, word, field, path))

    def stem_of(word: str, path: str) -> str:
        stem = split_extension(path.rpartition("/")[2])[0]
        return _CHANNEL.sub("", stem) if channels and word == "images" else stem

    lines = []  # sorted text is the leanest way to hold a million
    fields_in: dict[str, set[str]] = defaultdict(set)
    for folder, files in walk_files(root, source.inputs):
        place = place_in(root, folder)
        split, word, inner = _read_folders(place.split("/")[:-1])
        for name in files:
            if is_paper(name) or (not word and is_document(name)):
                source.pass_over("files that are not samples", [place + name])
                continue
            lines.append(line_of(split, word, inner, place + name))
            fields_in[split].add(word)
    lines.sort()
    samples = ([(p[2], stem_of(p[2], p[4])) for p in parts] for _, parts in _by_sample(lines))
    if endings.learn(samples, source.notes):
        paths = (line.rpartition("\0")[2] for line in lines)
        lines = sorted(line_of(*_read_folders(path.split("/")[:-1]), path) for path in paths)
    source.splits = sorted(filter(None, fields_in)) if len(fields_in) > 1 else []
    if source.splits and "" in fields_in:
        raise UsageError(
            f"{root} has files in splits, and others such as {lines[0].rpartition(chr(0))[2]} in "
            "none. Pack it with a pattern for each split."
        )

    def records() -> Iterator[Record | Bad]:
        incomplete = []
        for (split, name), parts in _by_sample(lines):
            source.inputs[USED] += len(parts)
            origin = os.path.join(root, parts[0][4])
            if len({part[2] for part in parts}) < len(fields_in[split]):
                incomplete.append(parts[0][4])
            try:
                fields = stat_fields(os.path.join(root, ""), [(p[3], p[4]) for p in parts])
            except SampleError as error:
                yield Bad(origin, str(error))
                continue
            folder = name.rpartition("/")[0] if by_folder else None
            yield Record(
                escape_key(name), fields, origin, None, folder, split if source.splits else None
            )
        if incomplete:
            source.notes.append(
                f"Samples that lack a file in one of the folders: {len(incomplete):,}, such as "
                f"{', '.join(incomplete[:3])}."
            )

    source.description = [f"{root}: a folder for each field"]
    source.records = records()
    return source


def _by_sample(lines: list[str]) -> Iterator[tuple[list[str], list[list[str]]]]:
    for sample, group in groupby((line.split("\0") for line in lines), lambda p: p[:2]):
        yield sample, list(group)


def _read_folders(folders: list[str]) -> tuple[str, str, str]:
    """The split, the field's name, and the path that is left for the key."""
    split = word = inner = ""
    for name in folders:
        whole = set(words_of(name) or [""]) <= TRAINING | HELD_OUT
        if not split and (whole or not word) and (match := _SPLIT.search(name)):
            split = _DECATHLON.get(match[2]) or match[1].lower()
            name = f"{name[: match.start()]}_{name[match.end() :]}".strip("_")
        if word and name:
            inner += f"{name}/"
        word = word or field_word(name)
    return split, word, inner


def _has_channels(root: str) -> bool:
    """nnU-Net ends an image's name with the number of its channel, and a label's without."""
    folders = [os.path.join(root, name) for name in ("imagesTr", "labelsTr")]
    if not all(map(os.path.isdir, folders)):
        return False
    images, labels = ({split_extension(name)[0] for name in survey(f)} for f in folders)
    return images.isdisjoint(labels)
