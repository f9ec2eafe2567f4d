"""The list of the samples that `--skip-bad` left out."""

import csv
import io

from wdsload.packing.records import Bad
from wdsload.packing.remedies import SUGGESTION
from wdsload.storage import Storage, join, redact

REPORT_NAME = "wds-pack.skipped.csv"


def write_report(storage: Storage, folder: str, skipped: list[Bad], keep_old: bool) -> str | None:
    url = join(folder, REPORT_NAME)
    if not skipped:
        if not keep_old and storage.read_if_there(url) is not None:
            storage.delete(url)
        return None
    text = io.StringIO()
    rows = ((origin, SUGGESTION.sub("", reason)) for origin, reason in skipped)
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    new = text.getvalue().encode("utf-8", "backslashreplace")

    def with_new(old: bytes | None) -> bytes:
        kept = old.removesuffix(new) if old and keep_old else b""
        return (kept or b"sample,reason\r\n") + new

    storage.update(url, with_new)
    return redact(url)


def _as_text(cell: str) -> str:
    """A spreadsheet would take some cells for formulas."""
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") else cell
