"""Subfolders whose files pair up by name, and so may be fields or samples and not classes."""

import os
import re

from wdsload.errors import UsageError
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.names import (
    ANNOTATION_WORD,
    WORD_PAIRS,
    is_aside,
    is_document,
    is_field_word,
    is_paper,
    split_and_rest,
    split_ending,
    split_extension,
    words_of,
)
from wdsload.packing.sources.walking import names_under, walk_files

Stems = dict[tuple[str, str], str]  # a file's name for each inner folder and stem

_FIELD_FOLDERS = {"images", "masks", "labels", "annotations"}  # never a class beside others
# As classes name their files: `7`, `img_007`, `photo (7)`. But `t1` and `cam2` name fields.
_NUMBERED = re.compile(r"(?!(t|cam|camera|view|band|channel)_?\d)[^\W\d]*[ .(-]*\d[\d _)-]*(\..*)?")


def refuse_fields(
    top: str, files: list[str], folders: list[str], media: set[str], documents: list[str]
) -> None:
    """If a folder's name or file type shows a field, one shared name is enough, even a number."""
    words = {name: set(words_of(split_and_rest(name)[1])) for name in folders}
    shared = set.intersection(*words.values()) if len(folders) > 1 else set()
    # A and B are pix2pix's names.
    are_versions = set().union(*words.values()) - shared in WORD_PAIRS or folders == ["A", "B"]
    suspects = [
        name
        for name in folders
        if are_versions
        or name in documents
        or any(map(ANNOTATION_WORD.fullmatch, words[name] - shared))
        or is_field_word(name)
    ]
    for name in suspects:
        is_named = split_and_rest(name)[1].lower() in _FIELD_FOLDERS and {name} < media
        is_named |= len(media) > 1 and all(map(is_field_word, folders))  # as `LR` and `HR`
        if is_named or _pair_up(top, name, files, folders):
            raise UsageError(
                f"{top} holds the folders {', '.join(folders[:8])}, and {name} looks like a field "
                f"of the samples and not like a class. To pair the files by name:"
                f"{suggest('--layout', 'fields')}\nOr, if they are classes:"
                + suggest("--layout", "classes")
            )


def refuse_same_names(root: str, top: str, folders: list[str], has_media: bool) -> None:
    """If all the names in one folder are in every other, and are more than a numbering."""
    common: Stems = {}
    sizes: set[int] = set()
    for folder in folders:
        stems = _stems(top, folder, has_media)
        common = {stem: name for stem, name in common.items() if stem in stems} if sizes else stems
        sizes.add(len(stems))
        if all(not stem or _NUMBERED.fullmatch(stem) for _, stem in common):
            return
    if len(folders) < 2 or len(common) not in sizes:
        return
    example = common[max(common)]
    start = re.match(rf"{re.escape(folders[0])}([_. -])", example)
    pattern = os.path.join(
        root, *["{split}"] * (top != root), "{key}", f"{{key}}{start[1]}" if start else ""
    )
    raise UsageError(
        f"The folders {', '.join(folders[:8])} in {top} hold files of the same names, such as "
        f"{example}. If each folder is a field:{suggest('--layout', 'fields')}\n"
        f"If each is a sample, pack a pattern:{suggest(source=pattern + '{field}.*')}\n"
        f"Or, if they are classes:{suggest('--layout', 'classes')}"
    )


def _stems(top: str, folder: str, has_media: bool) -> Stems:
    """A stem leaves out the folder's own name: that of `p1/p1_t1.nii` is `t1`."""
    is_other = is_document if has_media else is_aside
    own = re.escape(folder.lower())
    own_name = re.compile(rf"^{own}([_. -]|$)|[_. -]{own}$")
    path = os.path.join(top, folder)
    return {
        (inner.removeprefix(path), own_name.sub("", split_extension(name)[0].lower())): name
        for inner, names in walk_files(path)
        for name in names
        if not is_other(name)
    }


def _pair_up(top: str, suspect: str, files: list[str], folders: list[str]) -> bool:
    under = {folder: names_under(os.path.join(top, folder)) for folder in folders}
    own = {_bare(name, suspect) for name in under.pop(suspect) if not is_paper(name)}
    return any(
        _bare(name, folder) in own
        for folder, names in {"": iter(files), **under}.items()
        for name in names
        if not is_document(name)
    )


def _bare(name: str, folder: str) -> str:
    """What `a.jpg` and `a_mask.png` have in common, and so do `img_1.jpg` and `mask_1.png`."""
    stem = split_ending(split_extension(name)[0], folder.lower())[0]
    parts = re.findall(r"[^\W\d_]+|\d+", stem.lower())
    return " ".join(part for part in parts if not is_field_word(part))
