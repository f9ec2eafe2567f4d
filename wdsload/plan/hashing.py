"""Seeded randomness that is the same on every platform and NumPy version."""

import math

import numpy as np
import xxhash
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]

_FEISTEL_ROUNDS = 6


def derive(*parts: int | str) -> int:
    """One 64-bit key from several parts. Hashed, because sums collide: 1 + 2 is 2 + 1."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def scramble(values: Ints, key: int | Hashes) -> Hashes:
    """A 64-bit hash of each value: SplitMix64's output at that step, started from `key`."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(key, np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    hashes: Hashes = mixed ^ (mixed >> np.uint64(31))
    return hashes


def below(limit: int, hashes: Hashes) -> Ints:
    return (hashes % np.uint64(limit)).astype(np.int64)


def permutation(size: int, key: int) -> Ints:
    return np.argsort(scramble(np.arange(size, dtype=np.int64), key), kind="stable")


def permute(values: Ints, size: int, keys: Hashes) -> Ints:
    """Where a permutation of range(size) sends each value, without building the permutation.

    Each value has a key of its own, which picks the permutation. This is a Feistel network on a
    square grid; a value that lands beyond `size` goes through it again.
    """
    result = values.copy()
    side = math.isqrt(size - 1) + 1
    todo = np.arange(len(values) if size > 1 else 0)
    while len(todo):
        row, column = np.divmod(result[todo], side)
        own_keys = keys[todo]
        for turn in range(_FEISTEL_ROUNDS):
            shift = below(side, scramble(column * _FEISTEL_ROUNDS + turn, own_keys))
            row, column = column, (row + shift) % side
        result[todo] = row * side + column
        todo = todo[result[todo] >= size]
    return result
