"""Writes samples out as files, never outside the destination and never over each other."""

import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from wdsload.commands.browsing import Browser
from wdsload.errors import UsageError
from wdsload.format.naming import escape_key, unescape_key
from wdsload.format.shard import Sample, fields_of
from wdsload.storage import Storage, is_local, is_pipe, join, local_path, redact

_WINDOWS = os.name == "nt"
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\\\x00-\x1f]')
_DEVICE = re.compile(r"(?:^|(?<=/))(?=(?:con|prn|aux|nul|com\d|lpt\d)[./]).", re.IGNORECASE)

_log = logging.getLogger("wdsload")


def find_samples(browser: Browser, keys: Collection[str]) -> Iterator[Sample]:
    """Every sample that has one of these keys or original names. Raises if one is not found."""
    wanted, found = {*keys, *map(escape_key, keys)}, set()
    for sample in browser.with_keys(wanted):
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
        self._written: dict[str, list[str]] = {}  # names, by what a file system may reduce them to
        self._warned: set[str] = set()
        if not overwrite and self._is_occupied():
            raise UsageError(f"{redact(dest)} is not empty. Choose another, or add --overwrite.")

    def write(self, sample: Sample) -> None:
        key, fields = sample["__key__"], fields_of(sample)
        stem, copy = self._safe_stem(key, fields), 1
        names = self._names(stem, fields)
        while any(map(self._is_taken, names)):
            copy += 1
            names = self._names(f"{stem}~{copy}", fields)
        if copy > 1:
            self._warn_once("repeat", f"The name {stem!r} is taken; writing '{stem}~{copy}'.")
        for name, data in zip(names, fields.values(), strict=True):
            url = join(self._dest, name)
            if self._local and not _inside(os.path.realpath(url), self._dest):
                raise UsageError(
                    f"{url} would land outside {self._dest}. Extract to an empty folder."
                )
            with self._storage.create(url) as file:
                file.write(data)
            self._written.setdefault(_folded(name), []).append(name)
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
            or "\0" in name
            or any(f"{last}.{field}" in (".", "..") for field in fields)
        )
        if not unsafe:
            return stem
        stem = escape_key(name)
        self._warn_once("unsafe", f"The name {name!r} is not safe as a path; writing {stem!r}.")
        return stem

    def _names(self, stem: str, fields: Iterable[str]) -> list[str]:
        names = [f"{stem}.{field}" for field in fields]
        if not (_WINDOWS and self._local):
            return names
        safe = [_DEVICE.sub(_escaped, _NOT_ON_WINDOWS.sub(_escaped, name)) for name in names]
        if safe != names:
            self._warn_once("windows", f"Windows refuses a name in {names}; writing {safe}.")
        return safe

    def _is_taken(self, name: str) -> bool:
        """On macOS and Windows, `A.jpg` and `a.jpg` are usually one file."""
        alike = self._written.get(_folded(name), [])
        if name in alike or not alike or not self._local:
            return name in alike
        path = join(self._dest, name)
        return os.path.exists(path) and any(
            os.path.samefile(path, join(self._dest, other)) for other in alike
        )

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("%s Others like it are treated the same way.", text)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _escaped(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def _inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))
