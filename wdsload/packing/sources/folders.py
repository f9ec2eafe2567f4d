"""Folders: one for each class, or files that share a stem."""

import os
from collections.abc import Iterator
from itertools import groupby, islice

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import Bad, File, Record, RecordSource, stat_file
from wdsload.packing.sources.names import is_image, is_junk, split_extension, stems_and_fields

_HELD_OUT = {"val", "valid", "validation", "test", "testing", "dev", "eval"}
_TRAINING = {"train", "training"}
_FIELD_FOLDERS = {"image", "images", "img", "imgs", "jpegimages", "mask", "masks", "labels"}
_FIELD_FOLDERS |= {"annotations", "depth", "rgb", "captions", "inputs", "targets", "gt"}
_PAPERS = {"readme", "license", "licence", "citation"}
_MANIFESTS = {"csv", "tsv", "jsonl", "parquet"}
_SURVEY = 200  # files looked at to tell what a folder holds


def open_folder(root: str, layout: str, group_by: str | None) -> RecordSource:
    if group_by not in (None, "folder"):
        raise UsageError(
            f"A folder has no column {group_by!r} to group by. Use --group-by folder to keep each "
            "folder's files together, or a path pattern such as 'data/{patient}/{key}.png'."
        )
    files, folders = _entries(root)
    splits = _own_splits(root, folders) if layout != "classes" or _all_splits(folders) else []
    walk = _Walk(root, by_folder=group_by is not None)
    if splits:
        walk.pass_over(root, files)
    tops = {split: os.path.join(root, split) for split in splits} or {"": root}
    classes = {split: _class_folders(top, layout) for split, top in tops.items()}
    names = sorted({name for found in classes.values() for name in found})

    def records() -> Iterator[Record | Bad]:
        for split, top in tops.items():
            yield from walk.records(top, classes[split], split or None)
        walk.take_notes(source.notes)

    kind = f"{len(names):,} class folders" if names else "files that share a stem"
    description = [f"{root}: {kind}" + (f", in {' and '.join(splits)}" if splits else "")]
    source = RecordSource(description, records(), names or None, splits, tree=root)
    if len(names) == 1:
        source.notes.append(f"Every sample has the one class {names[0]}. Did you mean that folder?")
    return source


def walk_files(
    folder: str, levels: int | None = None, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files, sorted, without junk. Links are followed, but not in a loop."""
    if (real := os.path.realpath(folder)) not in above:
        files, folders = _entries(folder)
        yield folder, files
        for name in folders if len(above) != levels else ():
            yield from walk_files(os.path.join(folder, name), levels, (*above, real))


def _entries(folder: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_junk(entry.name):
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UsageError(f"Cannot list {folder}: {error.strerror}. Check the folder.") from None
    return sorted(files), sorted(folders)


def _survey(folder: str, most: int = _SURVEY) -> list[str]:
    return list(islice((name for _, files in walk_files(folder) for name in files), most))


def _all_splits(folders: list[str]) -> bool:
    return bool(folders) and {name.lower() for name in folders} <= _TRAINING | _HELD_OUT


def _own_splits(root: str, folders: list[str]) -> list[str]:
    if _all_splits(folders):
        return folders
    kinds = {name.lower().rstrip("0123456789_-").removesuffix("_set") for name in folders}
    if kinds & _TRAINING and kinds & _HELD_OUT:
        raise UsageError(
            f"{root} holds the folders {', '.join(folders[:8])}, which look like splits and not "
            "like classes. Pack each split by itself, or use --layout classes."
        )
    return []


def _class_folders(top: str, layout: str) -> list[str]:
    files, folders = _entries(top)
    if layout == "classes" and not folders:
        raise UsageError(f"{top} has no class folders. Leave out --layout classes.")
    if layout != "auto":
        return folders if layout == "classes" else []
    loose = [name for name in files if split_extension(name)[0].lower() not in _PAPERS]
    inside = len(_survey(top, len(files) + len(loose) + 1)) - len(files)
    if inside <= len(loose):
        return []
    if len(folders) > 1 and _FIELD_FOLDERS & {name.lower() for name in folders}:
        stems = [{n.partition(".")[0] for n in _survey(os.path.join(top, f))} for f in folders]
        paired = any(len(a & b) * 2 > len(a) for i, a in enumerate(stems) for b in stems[:i])
        if paired or {name.lower() for name in folders} <= _FIELD_FOLDERS:
            raise UsageError(
                f"{top} holds the folders {', '.join(folders[:8])}, which look like the fields of "
                "samples and not like classes. Pack it with a pattern, such as "
                f"'{os.path.join(top, '{field}', '{key}.*')}', or use --layout classes."
            )
    return folders


class _Walk:
    def __init__(self, root: str, by_folder: bool) -> None:
        self._root = root
        self._by_folder = by_folder
        self._passed_over = 0
        self._examples: list[str] = []
        self._empty: list[str] = []

    def records(self, top: str, classes: list[str], split: str | None) -> Iterator[Record | Bad]:
        if not classes:
            for folder, files in walk_files(top):
                yield from self._samples(top, folder, files, None, split, images_only=False)
            return
        self.pass_over(top, _entries(top)[0])
        seen = [name for label in classes[:10] for name in _survey(os.path.join(top, label))]
        images = sum(is_image(split_extension(name)[1]) for name in seen)
        images_only = 2 * images > len({name.partition(".")[0] for name in seen})
        for label in classes:
            empty = True
            for folder, files in walk_files(os.path.join(top, label)):
                for record in self._samples(top, folder, files, label, split, images_only):
                    empty = False
                    yield record
            if empty:
                self._empty.append(label)

    def pass_over(self, folder: str, names: list[str]) -> None:
        self._passed_over += len(names)
        paths = (os.path.relpath(os.path.join(folder, name), self._root) for name in names)
        self._examples += islice(paths, 5 - len(self._examples))

    def take_notes(self, notes: list[str]) -> None:
        if self._passed_over:
            notes.append(
                f"Files passed over as not being samples: {self._passed_over:,}, such as "
                f"{', '.join(self._examples)}."
            )
        if any(split_extension(name)[1] in _MANIFESTS for name in self._examples):
            notes.append("If one of those files is a manifest of the samples, pack it instead.")
        if self._empty:
            notes.append(f"Classes with a number but no samples: {', '.join(self._empty[:10])}.")

    def _samples(
        self,
        top: str,
        folder: str,
        names: list[str],
        label: str | None,
        split: str | None,
        images_only: bool,
    ) -> Iterator[Record | Bad]:
        prefix = os.path.join(folder, "")
        place = prefix[len(os.path.join(top, "")) :].replace(os.sep, "/")
        group = place if self._by_folder else None
        named = sorted(zip(stems_and_fields(names), names, strict=True))
        for stem, members in groupby(named, lambda item: item[0][0]):
            files = [(field, name) for (_, field), name in members]
            images = [name for field, name in files if is_image(field)]
            paper = stem.lower() in _PAPERS or (len(files) == 1 and files[0][0] in _MANIFESTS)
            if not images and (images_only or (paper and folder == top and self._stray(names))):
                self.pass_over(folder, [name for _, name in files])
                continue
            samples = [(stem, files)]
            if label is not None and len(images) > 1 and not any("." in f for f, _ in files):
                # a.jpg and a.png are two photos, as in ImageFolder. Each gets a.txt.
                rest = [(field, name) for field, name in files if name not in images]
                samples = [(n, [(split_extension(n)[1], n), *rest]) for n in images]
            for name, parts in samples:
                origin = prefix + parts[0][1]
                try:
                    fields = _stat_fields(prefix, parts)
                except SampleError as error:
                    yield Bad(origin, str(error))
                else:
                    if label is not None and "cls" in fields:
                        raise UsageError(
                            f"{origin} has a .cls file and a class folder. Use --layout stems to "
                            "take labels from the files."
                        )
                    yield Record(escape_key(place + name), fields, origin, label, group, split)

    @staticmethod
    def _stray(names: list[str]) -> bool:
        """False in a folder whose samples are themselves tables."""
        some = names[:_SURVEY]
        return 2 * sum(split_extension(name)[1] in _MANIFESTS for name in some) <= len(some)


def _stat_fields(prefix: str, files: list[tuple[str, str]]) -> dict[str, bytes | File]:
    fields: dict[str, bytes | File] = {}
    for field, name in files:
        if field in fields:
            raise SampleError(f"{name} and another file of its stem are both the field {field!r}")
        fields[field] = stat_file(prefix + name)
    return fields
