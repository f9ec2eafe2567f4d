"""Reads from S3 by plain HTTP, with one signature for all the ranges of an object.

A request through botocore holds the GIL for about 3 ms, several times as long as a plain one.
Whenever a server does not accept the shortcut, the caller goes through botocore after all.
"""

from collections.abc import Callable

from wdsload.errors import StorageError
from wdsload.storage.backend import Reply
from wdsload.storage.http import Http
from wdsload.storage.retry import TransientError
from wdsload.storage.urls import origin

_ADDRESSES_KEPT = 4096


class PresignedReads:
    def __init__(self, http: Http, sign: Callable[[str], str]) -> None:
        self._http = http
        self._sign = sign
        self._addresses: dict[str, str] = {}
        self._accepts: dict[str, bool] = {}  # for each bucket, as its first answer showed

    def get(self, url: str, start: int, stop: int | None) -> Reply | None:
        """None if it was refused. The signature may have expired, or a policy may forbid them."""
        bucket = origin(url)
        if not self._accepts.get(bucket, True):
            return None
        if not (address := self._addresses.get(url)):
            if len(self._addresses) >= _ADDRESSES_KEPT:
                self._addresses.clear()
            address = self._addresses[url] = self._sign(url)
        try:
            reply = self._http.get(address, start, stop)
        except (StorageError, TransientError) as error:
            if isinstance(error, TransientError) and self._accepts.get(bucket):
                raise
            self._addresses.pop(url, None)
            self._accepts.setdefault(bucket, False)
            return None
        self._accepts[bucket] = True
        return reply
