"""Telling what kind of source was named."""

import os
import re
from typing import Any

from wdsload.errors import NotFoundError, UsageError
from wdsload.format import INDEX_NAME, JOURNAL_NAME, is_shard_name
from wdsload.packing.records import RecordSource
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.coco import find_coco, is_coco, open_coco
from wdsload.packing.sources.field_folders import open_field_folders
from wdsload.packing.sources.folders import open_folder
from wdsload.packing.sources.librispeech import is_librispeech, open_librispeech
from wdsload.packing.sources.manifest import open_manifest
from wdsload.packing.sources.names import is_aside, split_and_rest, split_extension
from wdsload.packing.sources.patterns import is_pattern, open_pattern
from wdsload.packing.sources.python import open_python
from wdsload.packing.sources.shards import open_shards
from wdsload.packing.sources.source_options import SourceOptions
from wdsload.packing.sources.walking import list_folder
from wdsload.storage import Storage, basename, expand, is_local, is_pipe, redact
from wdsload.tables import is_table

LAYOUTS = ("auto", "classes", "stems", "fields")


def open_source(source: Any, how: SourceOptions, storage: Storage) -> RecordSource:
    if how.layout not in LAYOUTS:
        raise UsageError(f"layout must be one of {', '.join(LAYOUTS)}, not {how.layout!r}.")
    kind, urls = _classify(source, how.layout, storage)
    for given, name, needs in (
        (how.layout != "auto", "--layout", "a folder"),
        (how.columns, "--column", "a manifest"),
        (how.types, "--type", "a manifest"),
        (how.root and kind != "COCO annotations", "--root", "a manifest"),
        (how.encoding, "--encoding", "a manifest"),
        (how.fields, "fields=", "a Python object"),
    ):
        if given and kind != needs:
            raise UsageError(f"{name} is for {needs}, and this source is {kind}. Leave it out.")
    if kind == "a folder":
        return _open_folder(urls[0], how.layout, how.group_by)
    if kind == "COCO annotations":
        return open_coco(urls, how.root, how.group_by)
    if kind == "a pattern":
        return open_pattern(urls[0], how.group_by)
    if kind == "a manifest":
        return open_manifest(urls, _splits_of(source, urls), how)
    if kind == "shards":
        return open_shards(source, storage, how.max_member_size, how.group_by, how.scratch)
    return open_python(source, how.fields, how.group_by)


def _open_folder(root: str, layout: str, group_by: str | None) -> RecordSource:
    if layout == "auto" and (annotations := find_coco(root)):
        return open_coco(annotations, None, group_by, tree=root)
    if layout == "auto" and is_librispeech(root):
        return open_librispeech(root, group_by)
    if group_by not in (None, "folder"):
        raise UsageError(
            f"A folder has no column {group_by!r} to group by. Use --group-by folder to keep each "
            "folder's files together, or a path pattern such as 'data/{patient}/{key}.png'."
        )
    if layout == "fields":
        return open_field_folders(root, by_folder=group_by is not None)
    return open_folder(root, layout, by_folder=group_by is not None)


def _splits_of(source: Any, manifests: list[str]) -> list[str] | None:
    """Hugging Face keeps the files of all splits in one folder: `train-00000-of-00002.parquet`."""
    names = [re.split(r"[-.]", os.path.basename(path))[0] for path in manifests]
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    are_splits = all(split_and_rest(name) == (name, "") for name in names)
    return names if is_folder and are_splits and len(set(names)) > 1 else None


def _classify(source: Any, layout: str, storage: Storage) -> tuple[str, list[str]]:
    several = isinstance(source, list | tuple) and source
    if not all(isinstance(name, str | os.PathLike) for name in several or [source]):
        return "a Python object", []
    if not several:
        text = os.fsdecode(source)
        if is_local(text) and is_pattern(text) and not os.path.exists(text):
            return "a pattern", [text]
    urls = expand(source, storage)
    for url in filter(is_local, urls):
        if not os.path.exists(url):
            raise NotFoundError(f"{url} does not exist. Check the path.")
    if all(is_table(url) and basename(url) != INDEX_NAME for url in urls):
        if remote := [url for url in urls if not is_local(url)]:
            raise UsageError(f"{redact(remote[0])}: a manifest must be local. Download it first.")
        if all(map(os.path.isfile, urls)):
            return "COCO annotations" if all(map(is_coco, urls)) else "a manifest", urls
    if len(urls) == 1 and is_local(urls[0]) and os.path.isdir(urls[0]):
        return _classify_folder(urls[0]) if layout == "auto" else ("a folder", urls)
    for url in urls:
        _check_is_shard(url)
    return "shards", urls


def _classify_folder(root: str) -> tuple[str, list[str]]:
    files, folders = list_folder(root)
    if _holds_shards(root, files, folders):
        return "shards", [root]
    tables = [name for name in files if name.endswith(".parquet")]
    if tables and not folders and _only_describe(files, tables):
        return "a manifest", [os.path.join(root, name) for name in tables]
    for name in folders[:1] + [name for name in folders if split_and_rest(name)[0]]:
        inner = os.path.join(root, name)
        if _holds_shards(inner, *list_folder(inner)):
            raise UsageError(f"{inner} holds shards. To reshard them:{suggest(source=inner)}")
    return "a folder", [root]


def _holds_shards(folder: str, files: list[str], folders: list[str]) -> bool:
    if os.path.isdir(os.path.join(folder, ".nv-meta")):  # Energon's shards may be a level down
        return True
    if INDEX_NAME in files or JOURNAL_NAME in files:
        return True
    shards = [name for name in files if is_shard_name(name)]
    return bool(shards) and not folders and _only_describe(files, shards)


def _only_describe(files: list[str], data: list[str]) -> bool:
    """Whether all but `data` are notes, JSON, or named after it, as img2dataset's tables are."""
    stems = {name.partition(".")[0] for name in data}
    return all(
        name.partition(".")[0] in stems or split_extension(name)[1] == "json" or is_aside(name)
        for name in files
    )


def _check_is_shard(url: str) -> None:
    name = basename(url)
    if not is_local(url) or is_pipe(url) or is_shard_name(name) or name == INDEX_NAME:
        return
    if not (os.path.isdir(url) and _holds_shards(url, *list_folder(url))):
        raise UsageError(
            f"{url} is neither a manifest nor a shard. Name one folder of files, or a pattern in "
            "quotes, such as 'photos/{key}.jpg'."
        )
