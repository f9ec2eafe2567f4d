"""One numbering for datasets whose class lists differ. Classes are matched by name."""

import io
import json
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from wdsload.errors import UsageError
from wdsload.format.shard import Sample

SPANS_FIELD = "wdsload_spans.json"  # a list of objects, each of which may have a "cls"
LABEL_FIELDS = ("cls", "labels.npy", SPANS_FIELD)  # they hold positions in the class list


def agree(lists: Sequence[Sequence[str]]) -> bool:
    """Whether no number has two meanings. An append only makes a list longer."""
    return all(
        len(set(names) - {None}) == 1 for names in zip_longest(*dict.fromkeys(map(tuple, lists)))
    )


def merged(lists: Sequence[Sequence[str]]) -> list[str]:
    """The first list's classes keep their numbers, and new names follow."""
    if agree(lists):
        return max(map(list, lists), key=len)
    for names in lists:
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise UsageError(
                f"The datasets have different class lists, and one has the name {twice!r} twice, "
                "so classes cannot be matched by name. Pack them together from their files."
            )
    return list(dict.fromkeys(name for names in lists for name in names))


def renumber(sample: Sample, numbers: Sequence[int]) -> Sample:
    """In place. A label that is no position in the list, such as -1 for "none", stays."""
    if (label := sample.get("cls", b"").strip()).isdigit() and int(label) < len(numbers):
        sample["cls"] = b"%d" % numbers[int(label)]
    if SPANS_FIELD in sample:
        spans = json.loads(sample[SPANS_FIELD])
        for span in spans:
            if span.get("cls") in range(len(numbers)):
                span["cls"] = int(numbers[span["cls"]])
        sample[SPANS_FIELD] = json.dumps(spans).encode()
    if "labels.npy" in sample:
        labels = np.load(io.BytesIO(sample["labels.npy"]))
        if labels.dtype.kind in "iu":
            np.save(file := io.BytesIO(), renumbered(labels.astype(np.int64), numbers))
            sample["labels.npy"] = file.getvalue()
    return sample


def renumbered(labels: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
    known = (labels >= 0) & (labels < len(numbers))
    result = labels.copy()
    result[known] = np.array(numbers)[labels[known].astype(np.int64)]
    return result
