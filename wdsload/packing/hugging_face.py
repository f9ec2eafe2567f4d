"""The file that tells Hugging Face's `load_dataset(folder)` which files are the data.

Without it, that function goes by the commonest extension, which may be that of our metadata. It
holds what a dataset card's header would, and leaves README.md to the user.
"""

import glob
import json
import re
from collections.abc import Callable, Iterable, Mapping

from wdsload.storage import Storage, join

Splits = Mapping[str, Iterable[str]]
CONFIG_NAME = ".huggingface.yaml"
_MARK = b"# Written by wdsload. Remove this line to keep it from being replaced.\n"


def write_config(storage: Storage, folder: str, splits: Callable[[], Splits]) -> None:
    """`splits` gives the paths of each split's shards, from `folder`, as they are by then."""
    url = join(folder, CONFIG_NAME)
    if not (storage.read_if_there(url) or _MARK).startswith(_MARK):
        return
    card = storage.read_if_there(join(folder, "README.md")) or b""
    if re.search(rb"^configs:", card, re.MULTILINE):
        storage.delete(url)  # it would override the user's card
    else:
        storage.update(url, lambda _: _config(splits()))


def _config(splits: Splits) -> bytes:
    lines = ["configs:", "- config_name: default", "  data_files:"]
    for split, paths in splits.items():
        # A pattern for each run of numbered shards, since every entry costs the reader a listing.
        patterns = dict.fromkeys(
            re.sub(r"((?:^|/)shard\d*-)\d{6,}\.tar$", r"\1*.tar", glob.escape(path))
            for path in paths
        )
        lines.append(f"  - split: {json.dumps(split.replace('-', '_'))}")
        lines.append(f"    path: {json.dumps(list(patterns))}")
    return _MARK + "\n".join(lines).encode() + b"\n"
