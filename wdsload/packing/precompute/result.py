"""The folder of a result: what is finished in it, and the one commit of its index.

Ranks may start and end at any time. The journal comes before any shard, and the index is written
before any receipt or the journal is deleted. So whoever finds one of those missing looks at the
index afterwards.
"""

import json
import logging
from contextlib import suppress
from typing import NamedTuple

from wdsload.columns.views import View
from wdsload.errors import DamageError, SampleError, UsageError
from wdsload.format import (
    INDEX_NAME,
    JOURNAL_NAME,
    Catalog,
    Shard,
    is_shard_name,
    shard_from_entry,
    shard_to_entry,
)
from wdsload.format.claims import Claim
from wdsload.format.index_writing import ConflictError, IndexFile, update_sizes
from wdsload.format.receipts import PLANNED, finished_shards, receipt_url
from wdsload.format.shard_sizes import for_each_url
from wdsload.packing import journal
from wdsload.packing.destination import extra_of
from wdsload.packing.folder_files import FolderFiles, files_of
from wdsload.packing.hugging_face import write_config
from wdsload.packing.records import Bad
from wdsload.packing.report import write_report
from wdsload.storage import FOLDER, Storage, join, redact

_log = logging.getLogger("wdsload")
_REASON = "it was bad, or select() left it out; the log of its rank names each error"


class Receipt(NamedTuple):
    shard: Shard | None  # None if no sample was good
    names: list[str]  # that the function returned
    fields: list[str]
    left_out: list[str]  # keys


class Result:
    def __init__(self, storage: Storage, url: str, source: View, counts: list[int]) -> None:
        self.storage = storage
        self.where = redact(url)
        self.counts = counts  # of the source's samples, for each shard
        self._url = url
        self._journal_url = join(url, JOURNAL_NAME)
        self._job = f"precompute {source.digest}"
        self._shuffled = source.catalog.shuffled
        self._finished: set[int] = set()

    def begin(self) -> list[int]:
        """Returns the shards that are not finished."""
        has_shards = any(map(is_shard_name, self.storage.names(self._url)))
        found = self.storage.read_if_there(self._journal_url)
        if not self._is_committed():
            if found is None and has_shards:
                raise self._holds_other("another dataset")
            self.storage.update(self._journal_url, self._own_journal)
            self._finished = finished_shards(self.storage, self._url)
        if self._is_committed():
            _log.warning("%s was finished already. Delete it to compute it again.", self.where)
            return []
        return [shard for shard in range(len(self.counts)) if shard not in self._finished]

    def names_so_far(self) -> list[str]:
        for shard in sorted(self._finished):
            receipt = self._read_receipt(receipt_url(self._url, shard))
            if receipt and receipt.names:
                return receipt.names
        return []

    def shard_url(self, shard: int) -> str:
        return join(self._url, f"shard-{shard:06d}.tar")

    def claim(self, shard: int) -> Claim:
        claim = Claim(self.storage, join(join(self._url, FOLDER), f"shard-{shard:06d}.claim.json"))
        if claim.is_running or not claim.take({}):
            raise self._same_work()
        if self.storage.read_if_there(receipt_url(self._url, shard)) or self._is_committed():
            claim.delete()
            raise self._same_work()
        return claim

    def record(self, shard: int, receipt: Receipt) -> None:
        # After a power cut, no receipt may be left of a shard that never reached the disk.
        self.storage.sync(url for url, size in files_of(receipt.shard) if size)
        entry = receipt.shard and shard_to_entry(receipt.shard, self._url)
        with self.storage.create(receipt_url(self._url, shard)) as file:
            file.write(json.dumps(receipt._asdict() | {"shard": entry}).encode())
        _log.info("Finished shard %d of the %d in %s.", shard + 1, len(self.counts), self.where)

    def commit_if_complete(self) -> None:
        urls = [receipt_url(self._url, shard) for shard in range(len(self.counts))]
        if len(finished_shards(self.storage, self._url)) == len(urls):
            receipts = for_each_url(self._read_receipt, urls)
            index = IndexFile(self.storage, self._url)
            if index.data is None:
                self._commit(index, dict(zip(urls, receipts, strict=True)))
        if self.storage.read_if_there(self._journal_url) and self._is_committed():
            self._tidy_up(urls)

    def _commit(self, index: IndexFile, receipts: dict[str, Receipt | None]) -> None:
        folder = FolderFiles(self.storage, self._url)
        whole = {url: r for url, r in receipts.items() if r and folder.has_whole(r.shard)}
        if lost := receipts.keys() - whole.keys():
            for_each_url(self.storage.delete, list(lost))
            raise DamageError(
                f"Files of {len(lost):,} finished shard(s) in {self.where} are missing or damaged. "
                "Call precompute() again, to make those anew."
            )
        shards = [receipt.shard for receipt in whole.values() if receipt.shard]
        if not shards:
            raise SampleError(f"No sample was good. Correct that, and delete {self.where}.")
        left_out = [Bad(key, _REASON) for receipt in whole.values() for key in receipt.left_out]
        if report := write_report(self.storage, self._url, left_out, keep_old=False):
            _log.warning(
                '%d sample(s) have no result, and %s lists them. Join with missing="drop".',
                *(len(left_out), report),
            )
        fields = sorted({field for receipt in whole.values() for field in receipt.fields})
        facts = {"fields": fields, "shuffled": self._shuffled, "extra": {"job": self._job}}
        with suppress(ConflictError):  # another rank ended at the same moment
            index.replace_by(Catalog.of(shards, **facts))

    def _tidy_up(self, receipt_urls: list[str]) -> None:
        catalog = IndexFile(self.storage, self._url).catalog
        update_sizes(self.storage, self._url)
        write_config(self.storage, self._url, lambda: {"train": catalog.names if catalog else []})
        self.storage.sync([join(self._url, INDEX_NAME)])
        for_each_url(self.storage.delete, receipt_urls)
        self.storage.delete(self._journal_url)

    def _read_receipt(self, url: str) -> Receipt | None:
        with suppress(ValueError, KeyError, TypeError):
            content = json.loads(self.storage.read_if_there(url) or b"")
            shard = content["shard"] and shard_from_entry(content["shard"], self._url)
            return Receipt(**content | {"shard": shard})
        return None

    def _own_journal(self, found: bytes | None) -> bytes:
        """In the form of wds-pack's, which then does not write over these shards unless told to."""
        content = {"version": journal.VERSION, "identity": {"source": self._job}, "stem": ""}
        content |= {"first": 0, "appends": False, "replaces": [], "done": {}, PLANNED: self.counts}
        own = json.dumps(content).encode()
        if found not in (None, own):
            raise self._holds_other("an unfinished job on other data")
        return own

    def _is_committed(self) -> bool:
        catalog = IndexFile(self.storage, self._url).catalog
        if catalog and extra_of(catalog).get("job") != self._job:
            raise self._holds_other("another dataset, or the results for other data")
        return catalog is not None

    def _holds_other(self, what: str) -> UsageError:
        return UsageError(
            f"{self.where} holds {what}. Choose another folder, or delete this one. To go on with "
            "earlier results, pass the same dataset, with the same filters, fields and joins."
        )

    def _same_work(self) -> ConflictError:
        return ConflictError(
            f"Another program is computing the same shards of {self.where}. Let it finish, or give "
            "each program a share of its own, with Dataset(..., rank=, world_size=)."
        )
