"""Folders: one for each class, or files that share a stem."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, Record, RecordSource, stat_fields
from wdsload.packing.sources.grouping import stems_and_fields
from wdsload.packing.sources.names import (
    field_word,
    is_document,
    is_image,
    is_paper,
    split_extension,
)
from wdsload.packing.sources.subfolders import (
    HELD_OUT,
    Subfolders,
    find_splits,
    find_subfolders,
    split_stem,
)
from wdsload.packing.sources.walking import SURVEY, list_folder, place_in, survey, walk_files

_MANIFESTS = {"csv", "tsv", "jsonl", "parquet", "xlsx"}
_NO_SAMPLES = "files that are not samples"


def open_folder(root: str, layout: str, by_folder: bool) -> RecordSource:
    splits = find_splits(root, layout)
    tops = {split: os.path.join(root, split) for split in splits} or {"": root}
    found = {split: find_subfolders(root, top, layout) for split, top in tops.items()}
    names = sorted({name for each in found.values() if each.are_classes for name in each.names})

    def records() -> Iterator[Record | Bad]:
        if splits:
            source.pass_over(_NO_SAMPLES, list_folder(root, source.inputs)[0])
        for split, top in tops.items():
            yield from _Walk(source, top, found[split], split or None, layout, by_folder).records()
        if any(split_extension(n)[1] in _MANIFESTS for n in source.examples.get(_NO_SAMPLES, ())):
            source.notes.append("If one of those files is a manifest, pack that file instead.")

    kind = f"{len(names):,} class folders" if names else "files that share a stem"
    description = [f"{root}: {kind}" + (f", in {' and '.join(splits)}" if splits else "")]
    source = RecordSource(description, records(), names or None, splits, tree=root)
    if len(names) == 1:
        source.notes.append(f"Every sample has the one class {names[0]}. Did you mean that folder?")
    for name in names if layout == "auto" else ():
        if name.lower() in HELD_OUT | {"unlabeled", "unlabelled"}:
            source.notes.append(f"The folder {name} was taken for a class, like those beside it.")
    return source


class _Walk:
    """The samples under `top`, which is the source or one of its splits."""

    def __init__(
        self,
        source: RecordSource,
        top: str,
        subfolders: Subfolders,
        split: str | None,
        layout: str,
        by_folder: bool,
    ) -> None:
        self._source, self._top, self._subfolders = source, top, subfolders
        self._split, self._by_folder = split, by_folder
        seen = [name for f in subfolders.names[:10] for name in survey(os.path.join(top, f))]
        if subfolders.beside_samples:
            seen += list_folder(top)[0][:SURVEY]
        stems = {name.partition(".")[0] for name in seen}
        images = sum(is_image(split_extension(name)[1]) for name in seen)
        self._images_only = subfolders.are_classes and 2 * images > len(stems)
        data = {name.partition(".")[0] for name in seen if not is_document(name)}
        lone = [n for n in seen if n.partition(".")[0] not in data and not _is_about_data(n)]
        texts = max(Counter(split_extension(name)[1] for name in lone).values(), default=0)
        self._mostly_data = len(data) > texts and layout != "stems"
        self._usual = {split_extension(n)[1] for n in seen if n.partition(".")[0] in data}
        self._of_tables = 2 * sum(split_extension(n)[1] in _MANIFESTS for n in seen) > len(seen)

    def records(self) -> Iterator[Record | Bad]:
        source, top, subfolders = self._source, self._top, self._subfolders
        files, folders = list_folder(top, source.inputs)
        if subfolders.beside_samples:
            yield from self._samples(top, files, None)
        else:
            self._pass_over(top, files)
        kept, empty = set(subfolders.names), []
        for name in folders:
            used = source.inputs[USED]
            label = name if subfolders.are_classes else None
            for folder, files in walk_files(
                os.path.join(top, name), source.inputs, above=self._above
            ):
                if name in kept:
                    yield from self._samples(folder, files, label)
                else:
                    self._pass_over(folder, files)
            if label and name in kept and source.inputs[USED] == used:
                empty.append(label)
        if empty:
            source.notes.append(f"Classes with a number but no samples: {', '.join(empty[:10])}.")

    @property
    def _above(self) -> tuple[str, ...]:
        return (os.path.realpath(self._top),)

    def _pass_over(self, folder: str, names: list[str]) -> None:
        place = place_in(self._source.tree or self._top, folder)
        self._source.pass_over(_NO_SAMPLES, [place + name for name in names])

    def _is_stray(self, folder: str, files: list[tuple[str, str]]) -> bool:
        """Whether these files of one stem, none of them an image, are no sample."""
        if self._images_only:
            return True
        if self._mostly_data and all(is_document(name) for _, name in files):
            # A caption whose photo is missing stays a sample.
            usual = all(split_extension(name)[1] in self._usual for _, name in files)
            if not usual or _is_about_data(files[0][1]):
                return True
        table = len(files) == 1 and files[0][0] in _MANIFESTS
        return (is_paper(files[0][1]) or (table and not self._of_tables)) and folder == self._top

    def _warn_of_ending(self, place: str, name: str, base: str, ending: str) -> None:
        """`a_mask.png` beside `a.png` stays a sample, as in ImageFolder, but is seldom one."""
        joined = f"{base}.{field_word(ending[1:])}.{split_extension(name)[1]}"
        self._source.note_once(
            "ending",
            f"Files such as {place}{name} are samples of their own, though this one looks like "
            f"a part of {place}{base}. To make it a field of that sample, name it {joined}, or "
            "list the pairs in a manifest.",
        )

    def _samples(self, folder: str, names: list[str], label: str | None) -> Iterator[Record | Bad]:
        source, prefix, place = self._source, os.path.join(folder, ""), place_in(self._top, folder)
        group = place if self._by_folder else None
        parts, doubt = stems_and_fields(names, is_class=label is not None)
        if doubt:
            source.note_once(
                "numbered",
                f"Numbered files such as {place}{doubt} are a sample each. If they are the frames "
                f"of one, pack the pattern '{prefix}{{key}}.{{field}}.*'.",
            )
        stems = {stem for stem, _ in parts}
        for stem, members in groupby(sorted(zip(parts, names, strict=True)), lambda m: m[0][0]):
            files = [(field, name) for (_, field), name in members]
            images = [name for field, name in files if is_image(field)]
            if not images and self._is_stray(folder, files):
                self._pass_over(folder, [name for _, name in files])
                continue
            source.inputs[USED] += len(files)
            base, ending = split_stem(stem)
            if ending and base in stems:
                self._warn_of_ending(place, files[0][1], base, ending)
            samples = [(stem, files)]
            if label is not None and len(images) > 1 and not any("." in f for f, _ in files):
                # a.jpg and a.png are two photos, as in ImageFolder. Each gets a.txt.
                rest = [(field, name) for field, name in files if name not in images]
                samples = [(n, [(split_extension(n)[1], n), *rest]) for n in images]
            for name, own in samples:
                origin = prefix + own[0][1]
                try:
                    fields = stat_fields(prefix, own)
                except SampleError as error:
                    yield Bad(origin, str(error))
                    continue
                if label is not None and "cls" in fields:
                    raise UsageError(
                        f"{origin} has a .cls file and a class folder. Use --layout stems to take "
                        "labels from the files."
                    )
                yield Record(escape_key(place + name), fields, origin, label, group, self._split)


def _is_about_data(name: str) -> bool:
    stem = name.partition(".")[0].lower()
    return is_paper(name) or stem in ("classes", "labels", "metadata", "dataset")
