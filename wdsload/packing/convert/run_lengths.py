"""COCO's run-length masks: the lengths of the runs of 0 and 1, down the columns.

As text, each length from the fourth on is given as its difference from the one two before, in
groups of five bits, the lowest first. A sixth bit says that another group follows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_FIRST_CHARACTER, _SIGN, _MORE = 48, 16, 32


def decode_runs(counts: str | list[int], shape: Sequence[int]) -> NDArray[np.uint8]:
    lengths = _from_text(counts) if isinstance(counts, str) else counts
    if sum(lengths) != shape[0] * shape[1]:
        raise ValueError("the runs of a mask do not add up to its size")
    values = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return np.repeat(values, lengths).reshape(shape, order="F")


def encode_runs(mask: NDArray[np.uint8], as_text: bool) -> str | list[int]:
    changes = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=0))
    lengths: list[int] = np.diff([0, *changes, mask.size]).tolist()
    return _to_text(lengths) if as_text else lengths


def _from_text(text: str) -> list[int]:
    lengths: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - _FIRST_CHARACTER
        value |= (group % _MORE) << shift
        shift += 5
        if not group & _MORE:
            if group & _SIGN:
                value -= 1 << shift
            lengths.append(value + lengths[-2] if len(lengths) > 2 else value)
            value = shift = 0
    return lengths


def _to_text(lengths: list[int]) -> str:
    groups = []
    for number, length in enumerate(lengths):
        value = length - lengths[number - 2] if number > 2 else length
        while not -_SIGN <= value < _SIGN:
            groups.append(value % _MORE + _MORE)
            value >>= 5
        groups.append(value % _MORE)
    return "".join(chr(_FIRST_CHARACTER + group) for group in groups)
