"""Which files of a folder belong to one sample.

A tar's members are grouped at the first dot of their names. Files on a disk have dots in their
stems too, so what stands between two dots joins the field only where the folder shows it to be one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from wdsload.packing.sources.names import split_extension

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_TAG = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_TAGS = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_FIELD_WORDS = {"image", "img", "rgb", "depth", "mask", "seg", "label", "left", "right"}
_MOST_FRAMES = 5000  # beyond this, `cat.0.jpg` and so on beside `cat.txt` are separate photos

Splits = dict[str, tuple[str, str]]  # a stem, as its sample's name and the start of its field


def stems_and_fields(
    names: Sequence[str], is_class: bool
) -> tuple[list[tuple[str, str]], str | None]:
    """Each file's sample and field, and the name of a numbered file that may be a frame."""
    parts = [split_extension(name) for name in names]
    if not any("." in stem for stem, _ in parts):
        return parts, None
    extensions: dict[str, set[str]] = defaultdict(set)
    for stem, extension in parts:
        extensions[stem].add(extension)
    last = {s: (base, tag) for s in extensions for base, _, tag in [s.rpartition(".")] if base}
    anchored = _beside_their_stem(dict(extensions))
    frames, doubt = _numbered(last, is_class)
    tags = _repeated_tags(last) | {tag for _, tag in anchored.values() if _TAG.fullmatch(tag)}
    found = frames | {stem: split for stem, split in last.items() if split[1] in tags} | anchored
    for number, (stem, extension) in enumerate(parts):
        if stem in found:
            parts[number] = found[stem][0], f"{found[stem][1].lower()}.{extension}"
    if doubt is None or doubt in found:
        return parts, None
    return parts, f"{doubt}.{min(extensions[doubt])}"


def _beside_their_stem(extensions: dict[str, set[str]]) -> Splits:
    """`a.seg.png` beside `a.png`, or `clip.000.jpg` beside `clip.json`.

    `1.2.840.0.npy` beside `1.2.840.npy` is another sample: more than a word needs another type.
    """
    found: Splits = {}
    for stem, own in extensions.items():
        for dot in re.finditer(r"\.", stem):
            base, rest = stem[: dot.start()], stem[dot.end() :]
            if base in extensions and (
                _WORD.fullmatch(rest) or (_TAGS.fullmatch(rest) and own - extensions[base])
            ):
                found[stem] = base, rest
                break
    sizes = Counter(base for base, _ in found.values())
    return {stem: split for stem, split in found.items() if sizes[split[0]] <= _MOST_FRAMES}


def _repeated_tags(last: Splits) -> set[str]:
    """Those that come again and again, as in `a.l.jpg`, `a.r.jpg`, `b.l.jpg`, `b.r.jpg`."""
    tagged = [(base, tag) for base, tag in last.values() if _TAG.fullmatch(tag)]
    bases = Counter(base for base, _ in tagged)
    shared = Counter(tag for base, tag in tagged if bases[base] > 1)
    return {
        tag
        for tag, count in shared.items()
        if (count > 1 or tag in _FIELD_WORDS) and 2 * count > len(bases)
    }


def _numbered(last: Splits, is_class: bool) -> tuple[Splits, str | None]:
    """`a.0.jpg`, `a.1.jpg`, `b.0.jpg` and so on, with no file that has the bare stem.

    Many names with a few numbers each are samples with frames. A few names with many numbers may
    be, or may be `cat.0.jpg` and `dog.0.jpg`: those stay apart, and one is returned as a doubt.
    So do all in a class folder, where `ann.1.jpg` and `ann.2.jpg` are usually two photos.
    """
    runs: dict[str, dict[int, str]] = defaultdict(dict)
    for stem, (base, tag) in last.items():
        decimal = base.isdigit() and (base == "0" or base[0] != "0")  # as in 12.5.jpg
        if tag.isascii() and tag.isdigit() and "." not in base and not decimal:
            runs[base][int(tag)] = stem
    longest = max(map(len, runs.values()), default=0)
    counted = all(min(run) < 2 and max(run) - min(run) < len(run) for run in runs.values())
    if len(runs) < 2 or longest < 2 or not counted:
        return {}, None
    stems = [stem for run in runs.values() for stem in run.values()]
    are_frames = len(runs) > longest and not is_class
    return ({stem: last[stem] for stem in stems}, None) if are_frames else ({}, stems[0])
