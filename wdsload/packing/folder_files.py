"""The files in a destination, and whose each is: the index's, a writer's, or nobody's."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from itertools import chain, count

from wdsload.errors import DamageError
from wdsload.format import INDEX_NAME, JOURNAL_NAME, Catalog, Shard, is_shard_name, sidecar_name
from wdsload.format.folder import JOURNAL, NUMBERED
from wdsload.format.index_writing import IndexFile
from wdsload.format.sidecar import SUFFIX
from wdsload.packing.journal import Journal
from wdsload.storage import FOLDER, Storage, basename, join


class FolderFiles:
    """A name is a path from the folder, such as `.wdsload/shard-000000.columns.parquet`."""

    def __init__(self, storage: Storage, url: str) -> None:
        self._storage = storage
        self._url = url
        self._look()

    def claim(self, identity: dict[str, str], appends: bool, old: Catalog | None) -> Journal:
        """A new journal. An append goes on with the dataset's stem, unless that is in use."""
        listed = self.names_in(old)
        own_stems = [found[1] for found in _numbered(old.names)][-1:] if old and appends else []
        other_stems = (f"shard{number if number > 1 else ''}" for number in count(1))

        def first_number(stem: str) -> int | None:
            """None if the stem is not free."""
            replaced = _numbered(name for journal in self.journals for name in journal.replaces)
            if stem in {*(found[1] for found in replaced), *(j.stem for j in self.journals)}:
                return None
            shards = _numbered([*filter(is_shard_name, self.sizes), *listed])
            first = max((int(found[2]) + 1 for found in shards if found[1] == stem), default=0)
            return first if stem in own_stems or not first else None

        for stem in chain(own_stems, other_stems):
            journal = self._journal(JOURNAL_NAME if stem == "shard" else f"wds-pack.{stem}.journal")
            if journal.claim.exists or (first := first_number(stem)) is None:
                continue
            journal.start_anew(identity, stem, appends)
            journal.first = first
            if journal.take():
                self._look(without=journal)  # a writer may have come and gone meanwhile
                if first_number(stem) == first:
                    break
                journal.claim.delete()
        self.journals.append(journal)
        return journal

    def tidy_up(self, journal: Journal) -> None:
        """Deletes what a journal replaces or wrote, unless the index lists it; then the journal."""
        self._look(without=journal)
        listed: set[str] = set()
        with suppress(DamageError):
            listed = self.names_in(IndexFile(self._storage, self._url).catalog)
        if journal.replaces:
            self._storage.sync([join(self._url, INDEX_NAME)])
        kept = {found[0] for found in _numbered(listed)}
        own = [found.string for found in _of(journal, self.sizes) if found[0] not in kept]
        with self._storage.together(self._url):
            for name in {*journal.replaces, *own} & self.sizes.keys() - listed:
                self.delete(name)
            journal.claim.delete()

    def unclaimed_shards(self) -> list[str]:
        claimed = {found.string for journal in self.journals for found in _of(journal, self.sizes)}
        return [name for name in self.sizes if is_shard_name(name) and name not in claimed]

    def of_dataset(self, index: Catalog | None) -> list[str]:
        """Beside an index, only what it lists is the dataset."""
        shards = [] if index else self.unclaimed_shards()
        names = self.names_in(index) | {*shards, *map(sidecar_name, shards)}
        stems = {f"{FOLDER}/{name.removesuffix(SUFFIX)}" for name in names if name.endswith(SUFFIX)}
        names |= {name for name in self.sizes if ".".join(name.split(".")[:2]) in stems}
        return sorted(names & self.sizes.keys())

    def names_in(self, index: Catalog | None) -> set[str]:
        """Its files in this folder. An index may list shards elsewhere, which are not ours."""
        urls = (url for shard in (index.shards if index else ()) for url, _ in files_of(shard))
        return set(filter(None, map(self._name_of, urls)))

    def has_whole(self, shard: Shard | None) -> bool:
        return all(self.sizes.get(self._name_of(url), 0) == size for url, size in files_of(shard))

    def delete(self, name: str) -> None:
        self._storage.delete(reduce(join, name.split("/"), self._url))
        self.sizes.pop(name, None)

    def _look(self, without: Journal | None = None) -> None:
        entries = [*self._storage.list(self._url), *self._storage.list(join(self._url, FOLDER))]
        self.sizes = {self._name_of(url): size for url, size in entries}
        journals = map(self._journal, filter(JOURNAL.fullmatch, self.sizes))
        own_url = without and without.claim.url
        self.journals = [j for j in journals if j.claim.exists and j.claim.url != own_url]

    def _journal(self, name: str) -> Journal:
        return Journal(self._storage, self._url, join(self._url, name))

    def _name_of(self, url: str) -> str:
        """Empty for a file elsewhere."""
        name = basename(url)
        if url == join(join(self._url, FOLDER), name):
            return f"{FOLDER}/{name}"
        return name if url == join(self._url, name) else ""


def files_of(shard: Shard | None) -> list[tuple[str, int | None]]:
    """The URL and size of a shard and of each file beside it. One of size 0 is not stored."""
    if shard is None:
        return []
    files = [(shard.url, shard.size)]
    if shard.sidecar:
        files.append((shard.sidecar.url, shard.sidecar.size))
    return files + [(attachment.url, attachment.size) for attachment in shard.attachments]


def _numbered(names: Iterable[str]) -> list[re.Match[str]]:
    """For each name that packing made: its stem and its number."""
    found = (NUMBERED.match(name, name.rfind("/") + 1) for name in names)
    return list(filter(None, found))


def _of(journal: Journal, names: Iterable[str]) -> list[re.Match[str]]:
    return [m for m in _numbered(names) if m[1] == journal.stem and int(m[2]) >= journal.first]
