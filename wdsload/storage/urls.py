"""Taking URLs apart. Here a URL is also a local path or a `pipe:` command."""

import ntpath
import os
import re
import shlex
import subprocess
from urllib.parse import quote, unquote

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")  # two letters or more: D:// is a drive
_DRIVE = re.compile(r"[a-zA-Z]:[\\/]|\\\\")
# The second form is a password with a slash in it, as AWS secrets have; not a host and port.
_USER = re.compile(r"^([^/]*//)(?:[^/]*@|[^/:\[]+:(?!\d*/)[^@]*@)")
_SHARD_IN_COMMAND = re.compile(r"(?:^|[/\\\s'\"])([\w.-]+\.(?:tar|tgz)(?:\.\w{2,4})?)(?![\w.-])")
_PROGRAM = re.compile(r"\s*(?:[\w.:-]*[/\\])*([\w.-]+)(?:\s|$)")


def scheme(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def is_pipe(url: str) -> bool:
    return url.startswith("pipe:")


def is_local(url: str) -> bool:
    return not is_pipe(url) and scheme(url) in ("", "file")


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def has_drive(path: str) -> bool:
    return bool(_DRIVE.match(path))


def local_path(url: str) -> str:
    """The path that a local URL names, `file://` or not."""
    if scheme(url) != "file":
        return url
    path = unquote(url[len("file://") :])
    if path.startswith("localhost/"):
        path = path[len("localhost") :]
    return path[1:] if has_drive(path[1:]) and path[0] == "/" else path


def split_query(url: str) -> tuple[str, str]:
    """The URL without its query, and the query with its "?". In a bucket, a bare "?" is a glob."""
    address, mark, query = url.partition("?")
    if is_http(url) or (not is_local(url) and re.match(r"[\w.-]+=", query)):
        return address, mark + query
    return url, ""


def join(base: str, name: str) -> str:
    if is_local(base):
        return (ntpath.join if has_drive(base) else os.path.join)(local_path(base), name)
    address, query = split_query(base)
    return f"{address.removesuffix('/')}/{quote(name) if is_http(base) else name}{query}"


def parent(url: str) -> str:
    if is_local(url):
        return (ntpath.dirname if has_drive(url) else os.path.dirname)(local_path(url))
    address, query = split_query(url)
    prefix, mark, path = address.partition("://")
    return prefix + mark + path.rstrip("/").rsplit("/", 1)[0] + query


def basename(url: str) -> str:
    if is_pipe(url):
        match = _SHARD_IN_COMMAND.search(url)
        return match[1] if match else redact(url)
    if is_local(url):
        return (ntpath.basename if has_drive(url) else os.path.basename)(local_path(url))
    name = split_query(redact(url))[0].rstrip("/").rsplit("/", 1)[-1]
    return unquote(name) if is_http(url) else name


def redact(url: str) -> str:
    """Drops user, password and query. Of a command, keeps only the program and the shard's name."""
    if is_pipe(url):
        program = _PROGRAM.match(url, len("pipe:"))
        shard = _SHARD_IN_COMMAND.search(url)
        words = [program and program[1], "...", shard and shard[1]]
        return "pipe:" + " ".join(word for word in words if word)
    if is_local(url):
        return url
    address = split_query(url)[0]
    if is_http(url):
        address = address.partition("#")[0]
    if scheme(url) in ("abfs", "abfss", "az"):  # container@account is no secret
        return address
    return _USER.sub(r"\1", address)


def quoted(url: str) -> str:
    """As one word of a command that a message suggests."""
    return subprocess.list2cmdline([redact(url)]) if os.name == "nt" else shlex.quote(redact(url))


def scrub(text: str) -> str:
    """Another library's message on one line, without the secrets of any URL in it."""
    text = re.sub(r"\?[^\s'\"]+", "", re.sub(r"(?<=://)[^/\s]*@", "", text))
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:300].rstrip(".")


def origin(url: str) -> str:
    """The scheme with the host or bucket."""
    return "/".join(redact(url).split("/")[:3])
