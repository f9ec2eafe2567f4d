"""Writing an S3 object in parts. It appears only when the last part is in."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from wdsload.arguments import format_size
from wdsload.errors import NotFoundError, StorageError, UsageError
from wdsload.storage.backend import content_md5
from wdsload.storage.retry import RetryPolicy, TransientError
from wdsload.threads import Pool

PART_SIZE = 8 << 20  # R2 wants all parts but the last to have one size
_MOST_PARTS = 10_000
PARTS_IN_FLIGHT = 4

_log = logging.getLogger("wdsload")


class MultipartUpload:
    def __init__(self, url: str, call: Callable[..., Any], policy: RetryPolicy) -> None:
        self._url = url
        self._call = call
        self._policy = policy
        self._buffer = bytearray()
        self._size = 0
        self._id: str | None = None
        self._parts: list[dict[str, Any]] = []
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._pool = Pool(PARTS_IN_FLIGHT, "upload")

    def write(self, data: bytes) -> None:
        rest = memoryview(data).cast("B")
        self._size += len(rest)
        if self._size > _MOST_PARTS * PART_SIZE:
            raise UsageError(
                f"{self._url} would be over {format_size(_MOST_PARTS * PART_SIZE)}, the largest "
                "upload. Choose a smaller shard size."
            )
        while rest:
            room = PART_SIZE - len(self._buffer)
            self._buffer += rest[:room]
            if len(rest) >= room:
                self._send_buffer()
            rest = rest[room:]

    def finish(self) -> None:
        if self._id is None:
            self._retried("put_object", Body=self._buffer, ContentMD5=content_md5(self._buffer))
            return
        if self._buffer:
            self._send_buffer()
        self._parts += (part.result() for part in self._sending)
        self._pool.close()
        self._complete()

    def abort(self) -> None:
        self._pool.close()
        if self._id is None:
            return
        abort = partial(self._call, "abort_multipart_upload", self._url, UploadId=self._id)
        brief = RetryPolicy({"retries": 3, "backoff": self._policy.backoff})
        try:
            with contextlib.suppress(NotFoundError):
                brief.run(self._url, abort)
        except StorageError as error:
            _log.warning("The parts of an unfinished upload remain in the bucket. %s", error)

    def _send_buffer(self) -> None:
        if self._id is None:
            self._id = self._retried("create_multipart_upload")["UploadId"]
        if len(self._sending) == PARTS_IN_FLIGHT:
            self._parts.append(self._sending.popleft().result())
        number = len(self._parts) + len(self._sending) + 1
        body, self._buffer = self._buffer, bytearray()
        self._sending.append(self._pool.submit(self._send_part, number, body))

    def _send_part(self, number: int, body: bytearray) -> dict[str, Any]:
        request = {"UploadId": self._id, "PartNumber": number, "Body": body}
        answer = self._retried(
            "upload_part", self._pool.closing, ContentMD5=content_md5(body), **request
        )
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def _complete(self) -> None:
        request = {"UploadId": self._id, "MultipartUpload": {"Parts": self._parts}}
        reply_lost = False

        def attempt() -> None:
            nonlocal reply_lost
            try:
                self._call("complete_multipart_upload", self._url, **request)
            except TransientError:
                reply_lost = True
                raise
            except NotFoundError:  # an earlier attempt may have worked, and so closed the upload
                if not reply_lost:
                    raise
                if self._call("head_object", self._url)["ContentLength"] != self._size:
                    raise

        self._policy.run(self._url, attempt)

    def _retried(
        self, operation: str, cancel: threading.Event | None = None, **request: Any
    ) -> Any:
        return self._policy.run(
            self._url, lambda: self._call(operation, self._url, **request), cancel
        )
