"""Where a sample's name stops in the files of field folders, and an ending such as `_mask` starts.

An ending runs from a word such as `mask` or `seg` to the end of the stem. But if what follows the
word varies and pairs files across the folders, it tells samples apart, and belongs to the name.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from wdsload.packing.sources.subfolders import split_stem

_WORD = re.compile(r".(leftimg8bit|[a-z]+)", re.I)


class Endings:
    def __init__(self) -> None:
        self._in_names: set[str] = set()  # `_segment`, if all folders have `road_segment_0`
        self._before_numbers: set[str] = set()  # those of `cam_rgb_0` and `cam_depth_0`

    def split(self, stem: str) -> tuple[str, str]:
        """The sample's name, and what tells its files apart."""
        start, word, rest, last = _parts(stem)
        if rest and word in self._in_names:
            return start + word + rest, last
        if rest and word in self._before_numbers:
            return f"{start}_{rest.lstrip('_.-')}", word + last
        return start, word + rest + last

    def learn(self, samples: Iterable[list[tuple[str, str]]], notes: list[str]) -> bool:
        """Whether any name changes, given the folder and stem of the files of each sample."""
        paired: dict[frozenset[str], set[str]] = defaultdict(set)
        names: Counter[frozenset[str]] = Counter()
        example: dict[frozenset[str], str] = {}
        for files in samples:
            parts = [(folder, *_parts(stem)[1:3]) for folder, stem in files]
            rests: dict[str, set[str]] = defaultdict(set)
            for folder, _, rest in parts:
                rests[folder].add(rest)
            if len(rests) > 1 and (shared := set.intersection(*rests.values()) - {""}):
                words = frozenset(word for _, word, rest in parts if rest in shared)
                paired[words] |= shared
                names[words] += 1
                example.setdefault(words, files[0][1])
        for words, shared in paired.items():
            numbered = re.search("[0-9]", "".join(shared))
            if len(shared) < 2 or (len(words) > 1 and not numbered):  # a_rgb_left, a_depth_left
                continue
            if names[words] > len(shared):  # likely frames or views, as `a.0.jpg` and `a.1.jpg` are
                notes.append(
                    f"Files such as {example[words]} were taken for parts of the sample "
                    f"{split_stem(example[words])[0]}. If each is a sample, pack a pattern such as "
                    "'{field}/{name}_*_{key}.*'."
                )
            elif len(words) == 1:
                self._in_names |= words
            else:
                self._before_numbers |= words
        return bool(self._in_names or self._before_numbers)


def _parts(stem: str) -> tuple[str, str, str, str]:
    """`road_segment_0_mask` is `road`, `_segment`, `_0` and `_mask`."""
    start, ending = split_stem(stem)
    match = _WORD.match(ending)
    if not match:
        return stem, "", "", ""
    return start, match[0], *split_stem(ending[match.end() :])
