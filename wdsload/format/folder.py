"""What one folder or bucket prefix says about its shards, found with few requests."""

import codecs
import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from wdsload.errors import DeniedError, NotFoundError, UsageError, WdsloadError
from wdsload.format.catalog import Catalog
from wdsload.format.naming import is_shard_name
from wdsload.format.other_counts import COUNT_FILES, ENERGON_NAME, parse_counts, stats_name
from wdsload.format.receipts import describe_progress
from wdsload.format.shard import Shard
from wdsload.format.shard_index import INDEX_NAME, parse_index, resolve
from wdsload.format.shard_sizes import REQUESTS_AT_ONCE, advise_counting_once, for_each_url
from wdsload.format.splits import SPLIT_FILES, Splits, parse_splits
from wdsload.storage import (
    RejectedError,
    Storage,
    UnreachableError,
    basename,
    is_local,
    join,
    parent,
    quoted,
    redact,
)

JOURNAL_NAME = "wds-pack.journal"
# Further writers of one folder each have a journal, which is named for the stem of their shards.
JOURNAL = re.compile(r"wds-pack(?:\.(shard\d+))?\.journal")
NUMBERED = re.compile(r"(shard\d*)-(\d{6,})\.")  # how the name of a packed file starts
_MOST_LISTED = 5000  # shards in a bucket; listing more would hold up every rank's start


class Folder:
    def __init__(self, url: str, storage: Storage) -> None:
        self.url = url
        self.counted_by: set[str] = set()
        self._storage = storage
        self._denied: DeniedError | None = None

    @cached_property
    def index(self) -> Catalog | None:
        url = join(self.url, INDEX_NAME)
        data = self._read(url)
        return None if data is None else parse_index(data, url)

    def shard_urls(self) -> list[str]:
        """The shards that are there, whatever an index says."""
        urls = [url for url in self._listing if is_shard_name(basename(url))]
        if data := self._metadata[ENERGON_NAME]:
            counts = parse_counts(data, self.url, COUNT_FILES[ENERGON_NAME])
            urls = sorted({*urls, *(resolve(name, self.url) for name in counts)})
        elif not self._listing and not is_local(self.url):  # plain HTTP cannot list
            urls = list(self._counts)
        return urls

    def refuse_unfinished(self) -> None:
        journal = self._metadata[JOURNAL_NAME]
        if journal is not None and not is_local(self.url) and b'"identity"' not in journal:
            journal = None  # some servers answer every path with a message of their own
        if journal and (done := describe_progress(self._storage, self.url, journal)):
            raise UsageError(
                f"{redact(self.url)} is unfinished: precompute() has done {done}. Let every rank "
                "end. If one was stopped, make the same call again, on any number of ranks."
            )
        if journal and b'"identity": {}' in journal:
            raise UsageError(
                f"{redact(self.url)} is only partly written: a ShardWriter is still running there, "
                "or was stopped. ShardWriter(..., append=True) goes on after its whole shards."
            )
        if journal is not None or any(JOURNAL.fullmatch(basename(url)) for url in self._listing):
            raise UsageError(
                f"{redact(self.url)} is only partly packed: wds-pack is still running there, or "
                "was stopped. Run the same wds-pack command with --resume to finish it."
            )

    def refuse_unlisted(self, index: Catalog) -> None:
        """A shard that was copied into an indexed folder must not be passed over in silence."""
        if not is_local(self.url) and len(index.shards) > _MOST_LISTED:
            return
        try:
            names = self._storage.names(self.url)
        except (DeniedError, UsageError, RejectedError, UnreachableError):
            return
        known = {*index.names, *index.unlisted}
        extra = sorted(name for name in names if name not in known and is_shard_name(name))
        if any(map(JOURNAL.fullmatch, names)):  # a writer's new shards are not yet listed
            extra = [name for name in extra if not NUMBERED.match(name)]
        url = join(self.url, INDEX_NAME)
        if extra and parse_index(self._storage.read_all(url), url).names == index.names:
            raise UsageError(
                f"{redact(self.url)} has {len(extra):,} shard(s) that its index does not list, "
                f"such as {extra[0]}. Add them with `wdsload index {quoted(self.url)}`, or name "
                f"{redact(url)} as the source to leave them out."
            )

    @cached_property
    def splits(self) -> Splits | None:
        """As timm or Energon defines them. Energon's shards are often a level down."""
        places = [(self.url, name) for name in SPLIT_FILES]
        if self._above:
            places += [(self._above, name) for name in SPLIT_FILES if "/" in name]
        files = for_each_url(self._read, [resolve(name, folder) for folder, name in places])
        found = (parse_splits(data, *at) for at, data in zip(places, files, strict=True) if data)
        return next(filter(None, found), None)

    def nothing_here(self) -> WdsloadError:
        if names := self.sub_datasets():
            return UsageError(
                f"{redact(self.url)} holds several datasets: {', '.join(names[:20])}. Name one, "
                f"as in {redact(join(self.url, names[0]))}, or pass a list."
            )
        if self._denied and not self._listing:
            return self._denied
        return NotFoundError(
            f"{redact(self.url)} has no {INDEX_NAME} and no .tar shards. Check the path, or name "
            "the shards with a pattern such as train-{000..099}.tar. To make shards from files, "
            "run wds-pack."
        )

    def describe(self, urls: Sequence[str]) -> dict[str, Shard]:
        """These shards of the folder, with all that its metadata says of them."""
        listed = self.index.named(set(map(basename, urls))) if self.index else []
        known = {shard.url: shard for shard in listed}
        shards = {url: known[url] for url in urls if url in known}
        if shards:
            self.counted_by.add(INDEX_NAME)
        if rest := [url for url in urls if url not in shards]:
            if not self.index:
                self.refuse_unfinished()
            counts = self._counts_of(rest)
            sizes = self.sizes(rest, every=False)
            shards.update({url: Shard(url, counts.get(url), sizes.get(url)) for url in rest})
        return shards

    def sizes(self, urls: Sequence[str], every: bool = True) -> dict[str, int]:
        """Raises for a missing shard. Unless `every`, many that cannot be listed are sampled."""
        listing = self._listing if len(urls) > REQUESTS_AT_ONCE else {}
        unknown = [url for url in urls if url not in listing]
        if not every and not listing and len(unknown) > 4 * REQUESTS_AT_ONCE:
            unknown = [*unknown[: REQUESTS_AT_ONCE - 1], unknown[-1]]
        return listing | dict(zip(unknown, for_each_url(self._storage.size, unknown), strict=True))

    def _counts_of(self, urls: Sequence[str]) -> dict[str, int]:
        counts = {url: self._counts[url] for url in urls if url in self._counts}
        rest = [url for url in urls if url not in counts]
        if rest and not counts and (first := self._stats(rest[0])) is not None:
            advise_counting_once(rest, "counts")
            found = zip(rest, [first, *for_each_url(self._stats, rest[1:])], strict=True)
            counts = {url: count for url, count in found if count is not None}
            self.counted_by.add("*_stats.json")
        return counts

    def _stats(self, shard_url: str) -> int | None:
        url = join(self.url, stats_name(basename(shard_url)))
        data = self._read(url)
        if data is None:
            return None
        return parse_counts(data, url, lambda stats: {"": stats["successes"]}).get("")

    @cached_property
    def _counts(self) -> dict[str, int]:
        files = [(self.url, name, self._metadata[name]) for name in COUNT_FILES]
        if (above := self._above) and not any(data for _, _, data in files):
            files = [(above, ENERGON_NAME, self._read(resolve(ENERGON_NAME, above)))]
        for folder, name, data in files:
            if data and (counts := parse_counts(data, join(folder, name), COUNT_FILES[name])):
                self.counted_by.add(name)
                urls = {resolve(path, folder): count for path, count in counts.items()}
                return urls if folder == self.url else self._within(urls)
        return {}

    @property
    def _above(self) -> str | None:
        above = parent(self.url)
        return None if above.endswith((":", ":/", "//")) else above

    def _within(self, counts: dict[str, int]) -> dict[str, int]:
        return {url: n for url, n in counts.items() if url == join(self.url, basename(url))}

    @cached_property
    def _metadata(self) -> dict[str, bytes | None]:
        names = [JOURNAL_NAME, *COUNT_FILES]
        found = for_each_url(self._read, [resolve(name, self.url) for name in names])
        return dict(zip(names, found, strict=True))

    @cached_property
    def _listing(self) -> dict[str, int]:
        try:
            return {entry.url: entry.size for entry in self._storage.list(self.url)}
        except DeniedError as error:
            self._denied = error
        except (UsageError, RejectedError):  # this kind of storage cannot list
            pass
        return {}

    def sub_datasets(self) -> list[str]:
        """The names of the subfolders that hold shards."""
        folder = glob.escape(self.url) if is_local(self.url) else self.url
        for pattern in (INDEX_NAME, "*.tar"):
            with suppress(WdsloadError):
                if urls := self._storage.glob(join(join(folder, "*"), pattern)):
                    return sorted({basename(parent(url)) for url in urls})
        return []

    def _read(self, url: str) -> bytes | None:
        """A file that may not exist. One that a server will not give counts as absent."""
        try:
            data = self._storage.read_all(url)
        except (NotFoundError, RejectedError):
            return None
        except DeniedError as error:
            if is_local(url):
                raise
            self._denied = error  # S3's answer for a missing object, to those who may not list
            return None
        is_web_page = data[:1000].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"<")
        return None if is_web_page and not is_local(url) and b'"shardlist"' not in data else data
