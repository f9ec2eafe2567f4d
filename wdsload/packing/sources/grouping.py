"""Which files of one folder belong to one sample.

A tar's members are grouped at the first dot of their names, but files on a disk have dots in their
stems too. Where names can be read in two ways, they are a `Doubt`. So more files may bring a
refusal, but never another grouping.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from wdsload.packing.sources.names import (
    ANNOTATION_WORD,
    WORD_PAIRS,
    is_field_word,
    split_extension,
)

_WORD_TAG = re.compile(r"((?:[^.]|\.(?![A-Za-z]))+)\.([A-Za-z][A-Za-z0-9_-]*)")
_NUMBER_TAG = re.compile(r"([^.]+)\.([0-9]+)")
# As in `1305031102.175304`, `Track 2.0` and `v1.2`, but not `clip0.000` or `007.1`.
_DECIMAL = re.compile(r"^(0|[1-9][0-9]*)\.|[ _v-](0|[1-9][0-9]*)\.[0-9]{1,2}$")
_ENDING = re.compile(r"[_-][A-Za-z]")
_WORDS = re.compile(r"[A-Za-z]+"), re.compile(r"[A-Za-z][A-Za-z0-9]*")
_SIDES = ("left", "right")
_JOINTS = "_- "

Files = list[tuple[str, str]]  # the field and the name of each file of a sample


class Doubt(NamedTuple):
    """The stem `before + part + after` may be a sample, or a field of one."""

    before: str
    part: str
    after: str = ""


def group_files(names: Sequence[str], is_class: bool) -> tuple[dict[str, Files], list[Doubt]]:
    """The files of each sample, by its name."""
    by_stem: dict[str, Files] = defaultdict(list)
    for name in names:
        stem, extension = split_extension(name)
        by_stem[stem].append((extension, name))
    dotted = [stem for stem in by_stem if "." in stem]
    if not dotted:
        return by_stem, []

    tagged, doubts = _find_tags(dotted, by_stem, is_class)
    samples: dict[str, Files] = defaultdict(list)
    for stem, files in by_stem.items():
        if stem in tagged:
            base, tag = tagged[stem]
            samples[base] += [(f"{tag.lower()}.{field}", name) for field, name in files]
        else:
            samples[stem] += files
    for stem in dotted:
        for dot in re.finditer(r"\.", stem):
            start, rest = stem[: dot.start()], stem[dot.start() :]
            if start in by_stem and (stem not in tagged or tagged[stem][0] != start):
                # `1.2.npy` and `1.2.0.npy` are two of a kind.
                is_number = rest.replace(".", "").isdigit()
                if not is_number or _extensions(by_stem[stem]) - _extensions(by_stem[start]):
                    doubts.append(Doubt(start, rest))
    return samples, doubts


def _find_tags(
    dotted: list[str], by_stem: dict[str, Files], is_class: bool
) -> tuple[dict[str, tuple[str, str]], list[Doubt]]:
    """The stems that are a sample's name and a tag, such as `a.seg` and `clip.000`."""
    parts = {}
    for stem in dotted:
        match = _WORD_TAG.fullmatch(stem)
        # In a class folder, `cat.0.jpg` and `cat.1.jpg` are two photos.
        if not match and not is_class and not _DECIMAL.search(stem):
            match = _NUMBER_TAG.fullmatch(stem)
        if match:
            parts[stem] = match[1], match[2]
    bases = Counter(base for base, _ in parts.values())
    tags = Counter(tag for _, tag in parts.values())

    fields, doubts = set(), []
    for stem, (base, tag) in parts.items():
        if base not in by_stem and bases[base] == 1:
            continue
        if tag.isdigit():  # a frame, if a file of another type has the sample's name
            own, others = _extensions(by_stem[stem]), _extensions(by_stem.get(base, []))
            is_field = bool(others) and own.isdisjoint(others)
        else:
            is_field = base in by_stem or tags[tag] > 1 or is_field_word(tag) or tag in _SIDES
        if is_field:
            fields.add(tag)
        else:
            doubts.append(Doubt(base, f".{tag}"))
    return {stem: part for stem, part in parts.items() if part[1] in fields}, doubts


def _extensions(files: Files) -> set[str]:
    return {extension for extension, _ in files}


def find_pairs(stems: Collection[str]) -> Iterator[Doubt]:
    """Samples that look like the parts of one: `a` and `a_mask`, or `image_1` and `mask_1`."""
    text = "/".join(stems).lower()  # one search clears most folders
    for stem in stems if _ENDING.search(text) else ():
        for ending in _ENDING.finditer(stem):
            if stem[: ending.start()] in stems:
                yield Doubt(stem[: ending.start()], stem[ending.start() :])
                break
    word_pairs = [pair for pair in WORD_PAIRS if all(word in text for word in pair)]
    if not word_pairs and not ANNOTATION_WORD.search(text):
        return
    alike: dict[tuple[str, str], set[str]] = defaultdict(set)  # those that differ in one word
    for stem in stems:
        for word in (found for form in _WORDS for found in form.finditer(stem)):
            before = stem[: word.start()].rstrip(_JOINTS)
            after = stem[word.end() :].lstrip(_JOINTS)
            alike[before, after].add(stem[len(before) : len(stem) - len(after)])
    for (before, after), parts in alike.items():
        is_pair = len(parts) > 1 or before + after in stems
        words = {part.strip(_JOINTS).lower() for part in parts}
        is_annotated = is_pair and any(map(ANNOTATION_WORD.fullmatch, words))
        if is_annotated or any(pair <= words for pair in word_pairs):
            yield from (Doubt(before, part, after) for part in sorted(parts))
