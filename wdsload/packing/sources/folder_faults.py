"""Names in a tree that can be read in two ways, and the patterns that settle them."""

import os

from wdsload.errors import UsageError
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.grouping import Doubt
from wdsload.packing.sources.walking import place_in

_MOST_PARTS = 16  # in a pattern


class FolderFaults:
    """Gathered during the walk, and reported together. One example stands for its kind."""

    def __init__(self, root: str, has_splits: bool) -> None:
        self.root = root
        self.others: list[str] = []
        self._has_splits = has_splits
        self._by_kind: dict[str, str] = {}
        self._first: tuple[str, str, bool, Doubt] | None = None
        self._parts: set[str] = set()  # of the doubts that have the first one's form
        self._has_dots = False

    def add_doubts(
        self, folder: str, place: str, is_class: bool, dotted: list[Doubt], pairs: list[Doubt]
    ) -> None:
        doubts = dotted + pairs
        self._first = self._first or (folder, place, is_class, doubts[0])
        self._has_dots |= bool(dotted)
        form = _form(self._first[3])
        self._parts.update(doubt.part for doubt in doubts if _form(doubt) == form)

    def add_inner_folder(self, top: str, folder: str, role: str) -> None:
        """A folder within a class that is named like a field or a split."""
        above = _placeholders(place_in(top, os.path.dirname(folder)), is_class=True)
        self._by_kind.setdefault(
            role,
            f"{folder} lies in a class, and is named like a {role}. If it is one:"
            f"{self._suggest([*above, '{' + role + '}'], '{key}')}\n"
            f"Or, if it only holds samples of that class:{suggest('--layout', 'classes')}",
        )

    def add_twins(self, place: str, paths: list[str]) -> None:
        self._by_kind.setdefault(
            "twins",
            f"{' and '.join(paths)} share a name, and one may be a mask. If they are one sample:"
            f"{self._suggest(_placeholders(place, is_class=True), '{key}')}\n"
            f"Or, if each file is a sample:{suggest('--layout', 'classes')}",
        )

    def refuse(self) -> None:
        faults = [*self.others, *self._by_kind.values()]
        if self._first:
            faults.append(self._about_doubts(*self._first))
        if faults:
            raise UsageError("\n".join(faults))

    def _about_doubts(self, folder: str, place: str, is_class: bool, doubt: Doubt) -> str:
        folders = _placeholders(place, is_class)
        apart = suggest("--layout", "classes" if is_class else "stems")
        if self._has_dots:
            apart = self._suggest(folders, "{key}")

        parts = sorted(self._parts)[:_MOST_PARTS]
        if all(part[0] == "." and part[1:].isdigit() for part in parts):
            parts = [".*"]
        field = "{field=" + "|".join(parts)
        if doubt.before and doubt.after:
            name = "{key}" + field + "}{part}"
        elif doubt.after:
            name = field + "|}{key}"
        elif doubt.before:
            name = "{key}" + field + "|}"
        else:
            name = "{field}"
        if folders and not doubt.after and doubt.before in ("", os.path.basename(folder)):
            folders[-1] = "{key}"  # a folder for each sample
        elif name == "{field}":
            return (
                f"The files in {folder}, such as {doubt.part}, look like the fields of one sample. "
                f"Pack the folder above it. Or, if each is a sample:{apart}"
            )
        return (
            f"Names such as {os.path.join(folder, ''.join(doubt))} pair up with others in their "
            f"folder. If they are fields of one sample, pack a pattern:"
            f"{self._suggest(folders, name)}\nOr, if each is a sample:{apart}"
        )

    def _suggest(self, folders: list[str], name: str) -> str:
        split = ["{split}"] if self._has_splits else []
        return suggest(source=os.path.join(self.root, *split, *folders, f"{name}.*"))


def _form(doubt: Doubt) -> tuple[bool, bool]:
    return bool(doubt.before), bool(doubt.after)


def _placeholders(place: str, is_class: bool) -> list[str]:
    """For the folders between a split and a file."""
    names = [f"{{folder{level or ''}}}" for level in range(place.count("/"))]
    return ["{class}", *names[:-1]] if is_class else names
