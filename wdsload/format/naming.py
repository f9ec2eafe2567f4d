"""Which files are shards, and how the name of a tar member maps to a key and a field."""

import re
from functools import lru_cache
from urllib.parse import unquote

from wdsload.errors import UsageError

_SHARD = re.compile(r"(?!\._).*\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst)", re.I | re.S)
_METADATA = re.compile(r"__[^/]*__(?:$|/)")
_SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
# Most names are like these, which need no escapes and no closer look.
_PLAIN_KEY = re.compile(r"[A-Za-z0-9][\w-]*(?:/[A-Za-z0-9][\w-]*)*", re.ASCII)
_PLAIN_FIELD = re.compile(r"[a-z0-9]+(?:\.[a-z0-9]+)*")
_RESERVED_FIELD = re.compile(r"__.*__", re.DOTALL)
_UNSAFE = re.compile("[%\\\\\x00-\x1f\x7f\udc80-\udcff]")


def is_shard_name(name: str) -> bool:
    """Whether a file of this name is a tar, plain or compressed. macOS's `._*` files are not."""
    return bool(_SHARD.fullmatch(name))


def split_name(name: str) -> tuple[str, str] | None:
    """The key and field by webdataset's rule, or None for a member that is part of no sample."""
    start = name.rfind("/") + 1
    dot = name.find(".", start)
    if dot < 0 or name[start:] in _SYSTEM_FILES:
        return None
    if "__" in name and (_METADATA.match(name) or "/__MACOSX/" in f"/{name}"):
        return None
    if dot == start:
        # webdataset reads "d/.jpg" as the key "d/", if that folder's own name has no dot.
        folder = name[: max(0, start - 1)].rpartition("/")[2]
        if not start or "." in folder or name.startswith("._", start):
            return None
    return name[:dot], name[dot + 1 :].lower()


@lru_cache(maxsize=256)
def _is_plain_field(field: str) -> bool:
    return bool(_PLAIN_FIELD.fullmatch(field)) and not any(
        name.lower().endswith(f".{field}") for name in _SYSTEM_FILES
    )


def member_name(key: str, field: str) -> bytes:
    """The name to store, if every reader would take it for this key and field."""
    if not isinstance(key, str) or not isinstance(field, str):
        raise UsageError(f"A key and its field names must be text, not {key!r} and {field!r}.")
    if _PLAIN_KEY.fullmatch(key) and _is_plain_field(field):
        return f"{key}.{field}".encode()
    if not field or field != field.lower() or "/" in field or _RESERVED_FIELD.fullmatch(field):
        raise UsageError(
            f"Sample {key!r}: {field!r} cannot be a field name. Use lower case, as in 'jpg' or "
            "'mask.png', with no '/', and not of the form '__name__'."
        )
    name = f"{key}.{field}"
    parts = key.split("/")
    if "" in parts or ".." in parts or "\0" in name or split_name(name) != (key, field):
        raise UsageError(
            f"{key!r} cannot be a key: {name!r} would not be read back as that sample. A key is a "
            "relative path with no '..' and no dot in its last part (write a dot as '%2E'), and "
            "names such as '__meta__/' and 'Thumbs.db' are reserved."
        )
    try:
        return name.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise UsageError(f"The name {name!r} is not valid Unicode. Rename it.") from None


def escape_key(name: str) -> str:
    """Percent-encodes just what would keep a file's stem from being a key."""
    if _PLAIN_KEY.fullmatch(name):
        return name
    parts = _UNSAFE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name).split("/")
    for i, part in enumerate(parts):
        if part in (".", "..") or i == len(parts) - 1:
            parts[i] = part.replace(".", "%2E")
        if part == "__MACOSX" or (i == 0 and _METADATA.match(part) and len(parts) > 1):
            parts[i] = "%5F" + part[1:]
    key = "/".join(parts)
    if "" in parts:
        key = key.replace("/", "%2F").replace(".", "%2E")
    return key


def unescape_key(key: str) -> str:
    """Undoes `escape_key`. A key that it cannot have made, such as "a%20b", is left alone."""
    name = unquote(key, errors="surrogateescape")
    return name if escape_key(name) == key else key
