"""The file that tells Hugging Face's `load_dataset(folder)` which files are the data.

Without it, that function goes by the commonest extension, which may be that of our metadata. It
holds what a dataset card's header would, and leaves README.md to the user.
"""

import glob
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from wdsload.errors import NotFoundError
from wdsload.storage import Storage, join

CONFIG_NAME = ".huggingface.yaml"
_MARK = b"# Written by wdsload. Remove this line to keep it from being replaced.\n"


def write_config(storage: Storage, folder: str, splits: Mapping[str, Iterable[str]]) -> None:
    """`splits` has the paths of each split's shards, from `folder`."""
    url = join(folder, CONFIG_NAME)
    if not (_read(storage, url) or _MARK).startswith(_MARK):
        return
    if re.search(rb"^configs:", _read(storage, join(folder, "README.md")), re.MULTILINE):
        storage.delete(url)  # it would override the user's card
        return
    lines = ["configs:", "- config_name: default", "  data_files:"]
    for split, paths in splits.items():
        # A pattern for each run of numbered shards, since every entry costs the reader a listing.
        patterns = dict.fromkeys(
            re.sub(r"((?:^|/)shard\d*-)\d{6,}\.tar$", r"\1*.tar", glob.escape(path))
            for path in paths
        )
        lines.append(f"  - split: {json.dumps(split.replace('-', '_'))}")
        lines.append(f"    path: {json.dumps(list(patterns))}")
    with storage.create(url) as file:
        file.write(_MARK + "\n".join(lines).encode() + b"\n")


def _read(storage: Storage, url: str) -> bytes:
    with suppress(NotFoundError):
        return storage.read_all(url)
    return b""
