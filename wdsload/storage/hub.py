"""hf://. The Hub's library lists and writes. Reads are plain HTTP, which spares its API quota.

Writes are gathered into few commits, since the Hub allows only 128 an hour. Those of one Storage
all go to one repository.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from wdsload.errors import DeniedError, NotFoundError
from wdsload.storage.backend import Reply, Version
from wdsload.storage.filesystems import Filesystems, status_of
from wdsload.storage.http import Http
from wdsload.storage.retry import RetryPolicy, TransientError
from wdsload.storage.urls import redact

_MOST_FILES, _MOST_BYTES = 100, 4 * 10**9  # that wait in the temporary folder


class Hub(Filesystems):
    atomic_writes = True

    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        token = False if options.get("anon") else options.get("token")
        super().__init__({"token": token, "endpoint": options.get("endpoint_url")}, policy)
        headers = build_hf_headers(token=token)
        hub = options.get("endpoint_url") or constants.ENDPOINT
        self._http = Http({**options, "headers": headers, "headers_for": [hub]}, policy)
        self._addresses: dict[str, str] = {}
        self._lock = threading.RLock()
        self._gathering = 0
        self._waiting: dict[str, str | None] = {}  # a URL's staged file, or None to delete it

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        address = self._addresses.get(url) or self._addresses.setdefault(url, self._address(url))
        try:
            return self._http.get(address, start, stop, pinned)
        except NotFoundError:
            raise NotFoundError(f"{redact(url)} does not exist. Check the URL.") from None
        except DeniedError:
            raise DeniedError(
                f"Access to {redact(url)} was refused. Run `hf auth login`, and accept the "
                "dataset's terms if it is gated."
            ) from None

    def stat(self, url: str) -> Version:
        reply = self.get(url, 0, 1)
        reply.close()
        return reply.version

    def send(self, url: str, source: Any) -> None:
        if _is_bucket(url):
            super().send(url, source)
            return
        source.seek(0)
        with tempfile.NamedTemporaryFile(prefix="wdsload-", delete=False) as file:
            shutil.copyfileobj(source, file)
        self._add(url, file.name)

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        if _is_bucket(url):
            return super().put_if(url, data, tag)
        parent = self.call(url, _latest_commit, self.policy.timeout)
        try:
            now = self.stat(url).tag
        except NotFoundError:
            now = None
        with self._lock:
            return now == tag and self._commit(parent, {url: data})

    def delete(self, url: str) -> None:
        if _is_bucket(url):
            super().delete(url)
        else:
            self.stat(url)  # a commit that deletes a missing file is refused whole
            self._add(url, None)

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
                    self.policy.run(next(iter(self._waiting)), self._commit)

    def forget_listings(self, client: Any) -> None:
        client.dircache.clear()  # but not which repositories exist

    def _add(self, url: str, path: str | None) -> None:
        with self._lock:
            if earlier := self._waiting.pop(url, None):
                os.remove(earlier)
            self._waiting[url] = path
            is_full = len(self._waiting) >= _MOST_FILES or self._waiting_bytes() >= _MOST_BYTES
            if is_full or not self._gathering:
                self._commit()

    def _waiting_bytes(self) -> int:
        return sum(map(os.path.getsize, filter(None, self._waiting.values())))

    def _commit(self, parent: str | None = None, more: dict[str, bytes] | None = None) -> bool:
        """Commits `more` with all that waits. False if `parent` is no longer the latest commit."""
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

        timeout = self.timeout_for(self._waiting_bytes())
        if not self.call(next(iter(changes)), commit, timeout):
            return False
        for path in filter(None, self._waiting.values()):
            os.remove(path)
        self._waiting.clear()
        return True

    def _address(self, url: str) -> str:
        def resolve(hub: Any, path: str) -> str:
            try:
                place = hub.resolve_path(path)  # asks the Hub once for each repository
            except (ValueError, NotImplementedError):
                raise NotFoundError(
                    f"{redact(url)} names no repository. Write hf://datasets/OWNER/NAME/FOLDER."
                ) from None
            if hasattr(place, "bucket_id"):
                return f"{hub.endpoint}/buckets/{place.bucket_id}/resolve/{quote(place.path)}"
            if not place.path_in_repo:
                raise NotFoundError(f"{redact(url)} is a repository, not a file. Check the URL.")
            return hf_hub_url(
                place.repo_id,
                place.path_in_repo,
                repo_type=place.repo_type,
                revision=place.revision,
                endpoint=hub.endpoint,
            )

        return str(self.call(url, resolve, self.policy.timeout))


def _is_bucket(url: str) -> bool:
    """A Hub bucket is a plain object store, with no commits."""
    return url.startswith("hf://buckets/")


def _latest_commit(client: Any, path: str) -> Any:
    return _api(client).repo_info(**_repository(client, path)).sha


def _api(client: Any) -> HfApi:
    return HfApi(endpoint=client.endpoint, token=client.token)


def _repository(client: Any, path: str) -> dict[str, Any]:
    place = client.resolve_path(path)
    return {"repo_id": place.repo_id, "repo_type": place.repo_type, "revision": place.revision}
