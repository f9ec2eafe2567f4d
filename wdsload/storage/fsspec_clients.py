"""Calls into fsspec's drivers, with a time limit and with our errors in place of theirs."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any

import fsspec
import fsspec.asyn

from wdsload.errors import DeniedError, NotFoundError, StorageError, WdsloadError
from wdsload.storage.backend import CHECK_ADDRESS, RejectedError
from wdsload.storage.retry import RETRYABLE_STATUSES, TransientError
from wdsload.storage.urls import redact, scrub
from wdsload.threads import Pool

_RETRYABLE_ERRORS = {  # by name: their libraries may not be installed
    *("ClientError", "TransportError", "IncompleteReadError", "ServiceResponseError"),
    *("ServiceRequestError", "ProxyError", "ConnectionError", "EOFError"),
}


class SharedClient:
    """A process's one client for a driver and its options, made on first use."""

    def __init__(self) -> None:
        self.filesystem: Any = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrow(self, connect: Callable[[], Any]) -> Iterator[Any]:
        """An asynchronous client serves many threads at once, and a blocking one only one."""
        with self._lock:
            if self.filesystem is None:
                self.filesystem = connect()
            if not self.filesystem.async_impl:
                try:
                    yield self.filesystem
                except (FutureTimeout, KeyboardInterrupt):
                    self.filesystem = None  # the abandoned call may still be using it
                    raise
                return
        yield self.filesystem


# Never freed: a forked child that finalised its parent's client would wait on a dead event loop.
_clients: dict[tuple[int, str], SharedClient] = {}


def shared_client(kind: Any, options: dict[str, Any]) -> SharedClient:
    return _clients.setdefault((os.getpid(), fsspec.utils.tokenize(kind, options)), SharedClient())


def within(seconds: float, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A blocking call cannot be stopped, so after `seconds` it is left to its thread."""
    with Pool(1, "fsspec", join_timeout=0.1) as pool:
        return pool.submit(lambda: function(*args, **kwargs)).result(seconds)


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except (WdsloadError, TransientError):
        raise
    except Exception as error:
        raise _explain(url, error) from None


def _explain(url: str, error: BaseException) -> Exception:
    cause = scrub(str(error)) or type(error).__name__
    failure = StorageError
    link: BaseException | None = error
    while link is not None:  # these libraries wrap one another's errors
        status = status_of(link)
        kinds = {kind.__name__ for kind in type(link).__mro__}
        if isinstance(link, FileNotFoundError) or status == 404:
            return NotFoundError(f"{redact(url)} does not exist. Check the URL.")
        if isinstance(link, PermissionError) or status in (401, 403):
            return DeniedError(f"Access to {redact(url)} was refused: {cause}. Check the login.")
        if status in RETRYABLE_STATUSES:
            headers = getattr(getattr(link, "response", None), "headers", None)
            return TransientError(f"HTTP {status}", headers=headers)
        if isinstance(link, TimeoutError | FutureTimeout | fsspec.FSTimeoutError):
            return TransientError("no answer in time", advice=CHECK_ADDRESS)
        if kinds & _RETRYABLE_ERRORS:
            return TransientError(cause, advice=CHECK_ADDRESS)
        if status in range(400, 500):
            failure = RejectedError
        link = link.__cause__
    return failure(f"Cannot use {redact(url)}: {cause}. Check the URL and storage options.")


def status_of(error: BaseException) -> Any:
    if str(error).startswith("Forbidden"):  # gcsfs
        return 403
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "code"))
    return next((code for code in codes if isinstance(code, int)), None)
