"""The rows of a manifest that share a file or a group, and so belong on one side of a split."""

from array import array
from collections.abc import Iterable

import numpy as np


def link_rows(rows: Iterable[list[int]]) -> dict[int, int]:
    """Takes the hashes of what each row names. Rows that have one in common are linked, also by
    way of other rows. Returns, for each row that is linked to another, the first of those rows.
    """
    numbers, hashes = array("q"), array("Q")
    for number, row in enumerate(rows):
        numbers.extend([number] * len(row))
        hashes.extend(row)
    _, first, inverse = np.unique(np.asarray(hashes), return_index=True, return_inverse=True)
    later = np.asarray(numbers)
    earlier = later[first[inverse]]
    parents: dict[int, int] = {}

    def first_of(row: int) -> int:
        while parents.setdefault(row, row) != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    linked = earlier != later
    for pair in zip(earlier[linked].tolist(), later[linked].tolist(), strict=True):
        low, high = sorted(map(first_of, pair))
        parents[high] = low
    return {row: first_of(row) for row in parents}
