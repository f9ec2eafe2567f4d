"""Gathers writes to the Hub into few commits, since it allows only 128 an hour."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from wdsload.storage.filesystems import Filesystems
from wdsload.storage.fsspec_clients import status_of
from wdsload.storage.retry import TransientError

_MOST_FILES, _MOST_BYTES = 100, 4 * 10**9  # that wait in the temporary folder


class HubCommits:
    """The writes of one Storage, which all go to one repository."""

    def __init__(self, hub: Filesystems) -> None:
        self._hub = hub
        self._lock = threading.RLock()
        self._gathering = 0
        self._waiting: dict[str, str | None] = {}  # a URL's staged file, or None to delete it

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        with self._lock:
            self._gathering += 1
        try:
            yield
        finally:
            with self._lock:
                self._gathering -= 1
                if not self._gathering and self._waiting:
                    self._hub.policy.run(next(iter(self._waiting)), self._commit)

    def add(self, url: str, source: IO[bytes] | None) -> None:
        path = None
        if source is not None:
            source.seek(0)
            with tempfile.NamedTemporaryFile(prefix="wdsload-", delete=False) as file:
                shutil.copyfileobj(source, file)
            path = file.name
        with self._lock:
            if earlier := self._waiting.pop(url, None):
                os.remove(earlier)
            self._waiting[url] = path
            is_full = len(self._waiting) >= _MOST_FILES or self._waiting_bytes() >= _MOST_BYTES
            if is_full or not self._gathering:
                self._commit()

    def latest(self, url: str) -> str:
        """The id of the repository's latest commit."""

        def ask(client: Any, path: str) -> Any:
            return _api(client).repo_info(**_repository(client, path)).sha

        return str(self._hub.call(url, ask, self._hub.policy.timeout))

    def commit_on(self, parent: str, url: str, data: bytes) -> bool:
        """Commits `data` with all that waits. False if `parent` is no longer the latest."""
        with self._lock:
            return self._commit(parent, {url: data})

    def _waiting_bytes(self) -> int:
        return sum(map(os.path.getsize, filter(None, self._waiting.values())))

    def _commit(self, parent: str | None = None, more: dict[str, bytes] | None = None) -> bool:
        changes: dict[str, str | bytes | None] = {**self._waiting, **(more or {})}

        def commit(client: Any, path: str) -> bool:
            operations: list[Any] = []
            for url, content in changes.items():
                name = client.resolve_path(client._strip_protocol(url)).path_in_repo
                if content is None:
                    operations.append(CommitOperationDelete(name))
                else:
                    operations.append(CommitOperationAdd(name, content))
            try:
                _api(client).create_commit(
                    operations=operations,
                    commit_message="Upload with wdsload",
                    parent_commit=parent,
                    **_repository(client, path),
                )
            except Exception as error:
                if status_of(error) == 409:
                    raise TransientError("another commit is in progress") from None
                if status_of(error) == 412 and parent:
                    return False
                raise
            return True

        timeout = self._hub.timeout_for(self._waiting_bytes())
        if not self._hub.call(next(iter(changes)), commit, timeout):
            return False
        for path in filter(None, self._waiting.values()):
            os.remove(path)
        self._waiting.clear()
        return True


def _api(client: Any) -> HfApi:
    return HfApi(endpoint=client.endpoint, token=client.token)


def _repository(client: Any, path: str) -> dict[str, Any]:
    place = client.resolve_path(path)
    return {"repo_id": place.repo_id, "repo_type": place.repo_type, "revision": place.revision}
