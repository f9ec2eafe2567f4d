"""Writes samples out as files, never outside the destination and never over each other."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from wdsload.commands.browsing import scan_all
from wdsload.errors import DamageError, UsageError
from wdsload.format.catalog import Catalog
from wdsload.format.naming import escape_key, unescape_key
from wdsload.format.shard import Sample, fields_of
from wdsload.format.shard_reader import ShardReader
from wdsload.storage import Storage, is_local, is_pipe, join, local_path, redact

_log = logging.getLogger("wdsload")


def find_samples(catalog: Catalog, reader: ShardReader, keys: Collection[str]) -> Iterator[Sample]:
    """Every sample that has one of these keys or original names. Raises if one is not found."""
    wanted, found = {*keys, *map(escape_key, keys)}, set()
    for shard in catalog.shards:
        samples: Iterable[Sample | DamageError]
        if shard.seekable:
            rows = [row for row, key in enumerate(reader.keys(shard)) if key in wanted]
            samples = (reader.read(shard, np.array([row]))[0] for row in rows)
        else:
            samples = scan_all(Catalog.of([shard]), reader)
        for sample in samples:
            if isinstance(sample, DamageError):
                raise sample
            if sample["__key__"] in wanted:
                found.add(sample["__key__"])
                yield sample
    if missing := [key for key in keys if found.isdisjoint((key, escape_key(key)))]:
        raise UsageError(f"No sample has the key {missing[0]!r}. `wdsload ls` lists the keys.")


class Extractor:
    def __init__(self, storage: Storage, dest: str, overwrite: bool = False) -> None:
        if is_pipe(dest) or not dest:
            raise UsageError("The destination must be a folder or a bucket prefix.")
        self.samples = self.files = 0
        self._storage = storage
        self._local = is_local(dest)
        self._dest = os.path.realpath(os.path.expanduser(local_path(dest))) if self._local else dest
        self._written: set[str] = set()
        self._warned: set[str] = set()
        if not overwrite and self._is_occupied():
            raise UsageError(f"{redact(dest)} is not empty. Choose another, or add --overwrite.")

    def write(self, sample: Sample) -> None:
        fields = fields_of(sample)
        stem = self._free_stem(self._safe_stem(sample["__key__"], fields), fields)
        for field, data in fields.items():
            url = join(self._dest, f"{stem}.{field}")
            if self._local and not _inside(os.path.realpath(url), self._dest):
                raise UsageError(
                    f"{url} would land outside {self._dest}. Extract to an empty folder."
                )
            with self._storage.create(url) as file:
                file.write(data)
            self.files += 1
        self.samples += 1

    def _is_occupied(self) -> bool:
        if self._local:
            return os.path.exists(self._dest) and bool(os.listdir(self._dest))
        return bool(self._storage.list(self._dest))

    def _safe_stem(self, key: str, fields: Iterable[str]) -> str:
        name = unescape_key(key)
        *folders, last = name.split("/")
        stem = "/".join([*(part for part in folders if part not in ("", ".")), last])
        unsafe = (
            name.startswith("/")
            or ".." in folders
            or any(char in name for char in ("\0\\:" if os.name == "nt" else "\0"))
            or any(f"{last}.{field}" in (".", "..") for field in fields)
        )
        if not unsafe:
            return stem
        stem = escape_key(name).replace(":", "%3A")
        self._warn_once("unsafe", f"The name {name!r} is not safe as a path; writing {stem!r}.")
        return stem

    def _free_stem(self, stem: str, fields: Collection[str]) -> str:
        free, copy = stem, 1
        while any(os.path.normcase(f"{free}.{field}") in self._written for field in fields):
            copy += 1
            free = f"{stem}~{copy}"
        if copy > 1:
            self._warn_once("repeat", f"The key {stem!r} occurs again; writing {free!r}.")
        self._written.update(os.path.normcase(f"{free}.{field}") for field in fields)
        return free

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("%s Others like it are treated the same way.", text)


def _inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))
