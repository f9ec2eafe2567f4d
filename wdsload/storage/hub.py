"""hf://. The Hub's library lists and writes. Reads are plain HTTP, which spares its API quota."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from wdsload.errors import DeniedError, NotFoundError
from wdsload.storage.backend import Reply
from wdsload.storage.filesystems import Filesystems
from wdsload.storage.http import Http
from wdsload.storage.hub_commits import HubCommits
from wdsload.storage.objects import Version
from wdsload.storage.retry import RetryPolicy
from wdsload.storage.urls import redact


class Hub(Filesystems):
    atomic_writes = True

    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        token = False if options.get("anon") else options.get("token")
        super().__init__({"token": token, "endpoint": options.get("endpoint_url")}, policy)
        headers = build_hf_headers(token=token)
        hub = options.get("endpoint_url") or constants.ENDPOINT
        self._http = Http({**options, "headers": headers, "headers_for": [hub]}, policy)
        self._addresses: dict[str, str] = {}
        self.commits = HubCommits(self)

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
        else:
            self.commits.add(url, source)

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        if _is_bucket(url):
            return super().put_if(url, data, tag)
        parent = self.commits.latest(url)
        try:
            now = self.stat(url).tag
        except NotFoundError:
            now = None
        return now == tag and self.commits.commit_on(parent, url, data)

    def delete(self, url: str) -> None:
        if _is_bucket(url):
            super().delete(url)
        else:
            self.stat(url)  # a commit that deletes a missing file is refused whole
            self.commits.add(url, None)

    def forget_listings(self, client: Any) -> None:
        client.dircache.clear()  # but not which repositories exist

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
