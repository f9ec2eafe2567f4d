"""From what a user names as a source to a list of URLs."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from wdsload.errors import NotFoundError, UsageError
from wdsload.storage import braces, urls
from wdsload.storage.storage import Storage

_SEPARATOR = re.compile(r"::(?![0-9a-fA-F:.]*\])")  # not inside an IPv6 address
_GLOB = re.compile(r"[*?]|\[.+\]")
_CHECK_FIRST_ABOVE = 10_000  # names


def expand(
    source: str | os.PathLike[str] | Iterable[Any], storage: Storage, stored: bool = False
) -> list[str]:
    """Expands lists, "::", braces and globs. Local paths become absolute.

    A source that is `stored`, as in a view, is not the user's word.
    """
    if isinstance(source, str | os.PathLike):
        text = os.fsdecode(source)
        storage.note_named([] if stored else parts_of(text))
        found = list(_expand_text(text, storage))
        storage.note_named([] if stored else found)  # braces may stand in a server's name
        return found
    if not isinstance(source, Iterable) or isinstance(source, bytes | dict):
        raise UsageError(
            f"A source must be a path, a URL or a list of them, not {type(source).__name__}."
        )
    items = sorted(source, key=str) if isinstance(source, set | frozenset) else source
    return [url for item in items for url in expand(item, storage, stored)]


def parts_of(text: str) -> list[str]:
    """The sources that "::" joins."""
    return [text] if _exists(text) else _SEPARATOR.split(text)


def _expand_text(text: str, storage: Storage) -> Iterator[str]:
    if _exists(text):  # a real name wins over a pattern: "photos [2024]"
        yield _absolute(text)
        return
    for part in _SEPARATOR.split(text):
        if not part.strip():
            raise UsageError("A source is empty. Name a folder, a shard or a pattern.")
        for url in _expand_braces(part, storage):
            if _is_glob(url) and not _exists(url):
                yield from _expand_glob(url, storage)
            else:
                yield _absolute(url)


def _expand_braces(text: str, storage: Storage) -> list[str]:
    if "{" not in text:
        return [text]
    if braces.count(text) > _CHECK_FIRST_ABOVE:  # a slip of the pen should not take a minute
        first = braces.first(text)
        is_file = not urls.is_pipe(first) and re.search(r"\.t(ar|gz)\b", urls.basename(first))
        if is_file and not _is_glob(first):
            storage.size(_absolute(first))
    return braces.expand(text)


def _is_glob(url: str) -> bool:
    if urls.is_pipe(url):
        return False
    if urls.is_http(url):  # "?" starts the query, and brackets hold an IPv6 address
        return "*" in urls.redact(url)
    return bool(_GLOB.search(urls.split_query(url)[0].removeprefix("\\\\?\\")))


def _expand_glob(pattern: str, storage: Storage) -> list[str]:
    if urls.is_local(pattern):
        pattern = os.path.expanduser(urls.local_path(pattern))
        folder, name = os.path.split(pattern)
        if os.path.isdir(folder):
            pattern = os.path.join(glob.escape(folder), name)
    if matches := storage.glob(pattern):
        return [_absolute(match) for match in matches]
    if urls.is_local(pattern) or re.search(r"[*?]", urls.split_query(pattern)[0]):
        raise NotFoundError(f"Nothing matches {urls.redact(pattern)}. Check the pattern.")
    return [pattern]  # the brackets may be part of a prefix's name


def _exists(url: str) -> bool:
    return urls.is_local(url) and os.path.exists(os.path.expanduser(urls.local_path(url)))


def _absolute(url: str) -> str:
    if not urls.is_local(url):
        return url
    path = os.path.expanduser(urls.local_path(url))
    return path if urls.has_drive(path) and os.name != "nt" else os.path.abspath(path)
