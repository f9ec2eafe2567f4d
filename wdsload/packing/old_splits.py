"""The splits that an earlier job left in a destination. Beside new ones, they would overlap."""

import glob
from collections import Counter
from contextlib import suppress

from wdsload.errors import UsageError, WdsloadError
from wdsload.format import INDEX_NAME
from wdsload.format.index_writing import IndexFile
from wdsload.format.splits import split_named
from wdsload.packing.destination import extra_of
from wdsload.storage import Storage, basename, is_local, join, parent, redact


def splits_to_remove(storage: Storage, url: str, new: list[str], overwrite: bool) -> list[str]:
    """Those that the new job, which makes the splits `new`, replaces. Other datasets stay."""
    extras = {}
    for index in storage.glob(
        join(join(glob.escape(url) if is_local(url) else url, "*"), INDEX_NAME)
    ):
        with suppress(WdsloadError):  # a view, or a damaged index
            extras[basename(parent(index))] = extra_of(IndexFile(storage, parent(index)).catalog)
    jobs = Counter(extra.get("job") for extra in extras.values())
    old = [
        name
        for name, extra in sorted(extras.items())
        if name not in new and (extra.get("splits") or ("job" in extra and jobs[extra["job"]] > 1))
    ]
    packed_apart = [name for name in extras if name not in old and split_named(name) and not new]
    if packed_apart or (old and not overwrite):
        remedy = "" if packed_apart else ", or replace them with --overwrite (overwrite=True)"
        raise UsageError(
            f"{redact(url)} holds the splits {', '.join([*old, *packed_apart])} of an earlier "
            f"job. Choose another folder{remedy}."
        )
    return old
