"""gs://, on gcsfs. A read is one request, which names the object's generation."""

import inspect
import io
import json
from typing import Any, ClassVar

from wdsload.errors import NotFoundError, StorageError
from wdsload.storage import backend
from wdsload.storage.backend import Reply, Version
from wdsload.storage.content_encoding import is_gzip
from wdsload.storage.filesystems import Filesystems, explained, status_of
from wdsload.storage.retry import TransientError
from wdsload.storage.urls import redact


class Gcs(Filesystems):
    atomic_writes = True
    upload_options: ClassVar[dict[str, Any]] = {"consistency": "md5"}

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        wanted = backend.range_header(start, stop)
        try:
            status, headers, data = self._request(
                url,
                self.timeout_for(self.PIECE if stop is None else stop - start),
                media=True,
                headers={"Accept-Encoding": "identity"} | ({"Range": wanted} if wanted else {}),
                generation=(pinned and pinned.tag) or None,
            )
        except StorageError:  # the generation may be gone, or the object may end before `start`
            if pinned or wanted:
                now = self.stat(url)
                if (pinned and now.tag != pinned.tag) or (now.size or 0) <= start:
                    return backend.empty_reply(now)
            raise
        if status == 206 and not data:
            return backend.empty_reply(self.stat(url))
        size: int | None = len(data)
        if status == 206:
            size = backend.size_in_content_range(url, headers.get("Content-Range", ""), start)
        tag = headers.get("x-goog-generation") or (pinned or self.stat(url)).tag
        return Reply(Version(size, tag), status != 206, io.BytesIO(data).read, lambda: None)

    def stat(self, url: str) -> Version:
        data = self._request(url, self.policy.timeout, media=False)[2]
        with explained(url):
            info = json.loads(data)
            # Google inflates such an object on the way, to a size that it does not know.
            size = None if is_gzip(info.get("contentEncoding")) else int(info["size"])
            return Version(size, str(info["generation"]))

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        async def once(client: Any, path: str) -> bool:
            bucket, key, _ = client.split_path(path)
            try:
                await inspect.unwrap(type(client)._request)(
                    client,
                    "POST",
                    f"{client._location}/upload/storage/v1/b/{{}}/o",
                    bucket,
                    data=data,
                    headers={"X-Goog-Hash": f"md5={backend.content_md5(data)}"},
                    uploadType="media",
                    name=key,
                    ifGenerationMatch=tag or "0",
                )
            except Exception as error:
                if isinstance(error, FileExistsError) or status_of(error) == 412:
                    return False
                raise
            return True

        return bool(self.call(url, once, self.timeout_for(len(data))))

    def first_contact(self, folder: str) -> None:
        self.stat(folder + "-")  # any name will do, but a bucket's root has none

    def driver(self, url: str) -> tuple[Any, dict[str, Any]]:
        # gcsfs's default class opens a gRPC channel, and a process that has one cannot fork.
        kind = backend.require("gcsfs", url).core.GCSFileSystem
        options = dict(self.options)
        if options.pop("anon", False):
            options["token"] = "anon"
        return kind, options

    def _request(
        self, url: str, timeout: float, *, media: bool, **query: Any
    ) -> tuple[int, Any, bytes]:
        async def once(client: Any, path: str) -> Any:
            bucket, key, generation = client.split_path(path)
            if not key:
                raise NotFoundError(f"{redact(url)} is a bucket, not an object. Check the URL.")
            address = "b/{}/o/{}"
            if media:
                address = f"{client._location}/download/storage/v1/{address}"
                query["alt"] = "media"
            if generation:  # the URL ends in #123
                query["generation"] = generation
            # Without gcsfs's own retries, which would take a minute at a wrong address.
            request = inspect.unwrap(type(client)._request)
            try:
                return await request(client, "GET", address, bucket, key, **query)
            except Exception as error:
                if "Invalid Credentials" in str(error):  # a token ran out, or its renewal failed
                    raise TransientError("invalid credentials", advice="Log in again.") from None
                raise

        status, headers, _, data = self.call(url, once, timeout)
        return status, headers, data
