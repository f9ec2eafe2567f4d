"""Folders: one for each class, or files that share a stem."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from wdsload.codecs.images import open_image
from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, Record, RecordSource, read_file, stat_fields
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.folder_faults import FolderFaults
from wdsload.packing.sources.grouping import Files, find_pairs, group_files
from wdsload.packing.sources.names import (
    ANNOTATION_WORD,
    DOCUMENTS,
    NO_SAMPLES,
    is_aside,
    is_document,
    is_image,
    is_paper,
    split_and_rest,
)
from wdsload.packing.sources.subfolders import Subfolders, find_splits, find_subfolders
from wdsload.packing.sources.walking import list_folder, place_in, walk_files
from wdsload.tables import is_table

_REMEDIES = {
    "stems": "To pack every file, with no classes",
    "fields": "To pair the files of several folders by name",
}


def open_folder(root: str, layout: str, by_folder: bool) -> RecordSource:
    splits = find_splits(root)
    faults = FolderFaults(root, bool(splits))
    tops = {split: os.path.join(root, split) for split in splits} or {"": root}
    found = {key: find_subfolders(root, top, layout, faults.others) for key, top in tops.items()}
    names = sorted({name for each in found.values() if each.are_classes for name in each.names})

    def records() -> Iterator[Record | Bad]:
        if splits:
            has_media = any(each.has_media for each in found.values())
            above = Subfolders(splits, bool(names), False, has_media)
            yield from _Walk(source, root, above, faults, layout).beside_the_subfolders()
        for split, top in tops.items():
            walk = _Walk(source, top, found[split], faults, layout, split or None, by_folder)
            yield from walk.beside_the_subfolders()
            yield from walk.in_the_subfolders()
        faults.refuse()

    kind = f"{len(names):,} class folders" if names else "files that share a stem"
    description = [f"{root}: {kind}" + (f", in {' and '.join(splits)}" if splits else "")]
    source = RecordSource(description, records(), names or None, splits, tree=root)
    return source


@dataclass(frozen=True)
class _Walk:
    """The files under `top`, which is the source or one of its splits."""

    source: RecordSource
    top: str
    subfolders: Subfolders
    faults: FolderFaults
    layout: str
    split: str | None = None
    by_folder: bool = False

    def beside_the_subfolders(self) -> Iterator[Record | Bad]:
        """The top's own files, and those of subfolders that hold no samples."""
        top, subfolders = self.top, self.subfolders
        files, folders = list_folder(top, self.source.inputs)
        if subfolders.beside_samples:
            yield from self._samples(top, files, None)
        else:
            # Where the folders give the labels, a document beside them only describes the data.
            describes = subfolders.are_classes and subfolders.has_media
            own = tuple(f"{name}{end}" for name in folders for end in (".parquet", "_stats.json"))
            for name in files:
                is_about = describes and is_document(name) and not name.startswith("metadata.")
                is_img2datasets = name.startswith(own) and name[0].isdigit()
                yield from self._left_out(top, name, is_about or is_img2datasets)
        for name in sorted(set(folders) - set(subfolders.names)):
            for folder, files in self._walk(name):
                for file in files:
                    yield from self._left_out(folder, file, layout="fields")

    def in_the_subfolders(self) -> Iterator[Record | Bad]:
        for name in self.subfolders.names:
            label = name if self.subfolders.are_classes else None
            for depth, (folder, files) in enumerate(self._walk(name)):
                role = _role_of(os.path.basename(folder)) if depth and label else None
                if role and self.layout == "auto":
                    self.faults.add_inner_folder(self.top, folder, role)
                else:
                    yield from self._samples(folder, files, label)

    def _walk(self, name: str) -> Iterator[tuple[str, list[str]]]:
        above = (os.path.realpath(self.top),)
        return walk_files(os.path.join(self.top, name), self.source.inputs, above=above)

    def _left_out(
        self, folder: str, name: str, is_harmless: bool = False, layout: str = "stems"
    ) -> Iterator[Bad]:
        path = os.path.join(folder, name)
        if is_harmless or is_aside(name):
            self.source.pass_over(NO_SAMPLES, [place_in(self.faults.root, folder) + name])
            return
        cause = "it lies beside the folders that hold the samples"
        if is_document(name) and self.subfolders.has_media:
            cause = "it is a document among other data, and no data file has its name"
        reason = f"{cause}. {_REMEDIES[layout]}:{suggest('--layout', layout)}"
        if folder == self.top and self.source.splits and not self.split:
            reason = "it lies beside the splits, and belongs to none."
        if is_table(name) and folder == self.top:
            reason += f"\nIf it is a manifest:{suggest(source=path)}"
        yield Bad(path, reason)

    def _samples(self, folder: str, names: list[str], label: str | None) -> Iterator[Record | Bad]:
        prefix, place = os.path.join(folder, ""), place_in(self.top, folder)
        is_class = label is not None or self.layout == "classes"
        samples, doubts = group_files(names, is_class)
        pairs = list(find_pairs(samples)) if self.layout == "auto" else []
        if doubts or pairs:
            self.faults.add_doubts(folder, place, label is not None, doubts, pairs)
            return
        group = place if self.by_folder else None
        used = len(names)
        for stem, files in sorted(samples.items()):
            field, name = files[0]
            # Most files are spared the slower test.
            may_be_document = "." in field or field in DOCUMENTS or "." not in name
            if may_be_document and self._is_no_sample(files):
                used -= len(files)
                for _, name in files:
                    yield from self._left_out(folder, name)
                continue
            parts = [(stem, files)]
            if is_class and len(files) > 1:
                parts = self._in_class(prefix, place, stem, files)
            for name, own in parts:
                origin = prefix + own[0][1]
                try:
                    fields = stat_fields(prefix, own)
                except SampleError as error:
                    yield Bad(origin, str(error))
                    continue
                if label is not None and "cls" in fields:
                    raise UsageError(
                        f"{origin} has a .cls file and a class folder. To take the labels from the "
                        f"files:{suggest('--layout', 'stems')}"
                    )
                yield Record(escape_key(place + name), fields, origin, label, group, self.split)
        self.source.inputs[USED] += used

    def _is_no_sample(self, files: Files) -> bool:
        is_other = is_document if self.subfolders.has_media else is_paper
        return all(is_other(name) for _, name in files)

    def _in_class(
        self, prefix: str, place: str, stem: str, files: Files
    ) -> list[tuple[str, Files]]:
        """`a.jpg` and `a.png` are two photos, as in ImageFolder. Each gets `a.txt`."""
        photos = [file for file in files if is_image(file[0]) and "." not in file[0]]
        if len(photos) < 2:
            return [(stem, files)]
        if self.layout == "auto" and any(_is_like_a_mask(prefix, photo) for photo in photos):
            self.faults.add_twins(place, [prefix + name for _, name in photos])
        rest = [file for file in files if file not in photos]
        return [(photo[1], [photo, *rest]) for photo in photos]


def _role_of(folder: str) -> str | None:
    if ANNOTATION_WORD.fullmatch(folder.lower()):
        return "field"
    split, rest = split_and_rest(folder)
    return "split" if split and not rest else None


def _is_like_a_mask(prefix: str, file: tuple[str, str]) -> bool:
    with suppress(SampleError):
        (found,) = stat_fields(prefix, [file]).values()
        image = open_image(found if isinstance(found, bytes) else read_file(found), load=False)
        return image.format != "JPEG" and len(image.getbands()) == 1
    return False
