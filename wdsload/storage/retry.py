"""The one retry policy. Back ends try once, and raise `TransientError` where another attempt may work."""

import logging
import random
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from wdsload.errors import StorageError
from wdsload.storage.urls import origin, redact

T = TypeVar("T")

RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
_LONGEST_PAUSE = 20.0
_LONGEST_ASKED_PAUSE = 60.0
_RETRIES_IF_NEVER_REACHED = 2
_RETRIES_BEFORE_WARNING = 5

_log = logging.getLogger("wdsload")
_jitter = random.SystemRandom()  # leaves the user's generator alone, and differs between forks


class TransientError(Exception):
    """`advice` is the remedy for a fault that, at first contact, most likely is a wrong setting."""

    def __init__(self, cause: str, *, advice: str = "", retry_after: str | None = None) -> None:
        super().__init__(cause)
        self.advice = advice
        self.pause = float(retry_after) if retry_after and retry_after.isdecimal() else 0.0


class RetryPolicy:
    def __init__(self, options: Mapping[str, Any], reached: set[str]) -> None:
        self.timeout: float = options.get("timeout", 30.0)
        self.retries: int = options.get("retries", 12)
        self.backoff: float = options.get("backoff", 0.1)
        self.reached = reached  # hosts and buckets that have served us

    def connect_timeout(self) -> float:
        return min(self.timeout, 3.5)

    def run(self, url: str, attempt: Callable[[], T], cancel: threading.Event | None = None) -> T:
        attempts = Attempts(self, url, cancel)
        while True:
            attempts.check_cancelled()
            try:
                result = attempt()
            except TransientError as fault:
                attempts.failed(fault)
            else:
                attempts.succeeded()
                return result


class Attempts:
    """Counts the failures in a row of one operation, and pauses after each."""

    def __init__(self, policy: RetryPolicy, url: str, cancel: threading.Event | None) -> None:
        self._policy = policy
        self._url = url
        self._cancel = cancel or threading.Event()
        self._failures = 0

    def succeeded(self) -> None:
        self._failures = 0
        self._policy.reached.add(origin(self._url))

    def failed(self, fault: TransientError) -> None:
        policy, name = self._policy, redact(self._url)
        allowed = policy.retries
        if fault.advice and origin(self._url) not in policy.reached:
            allowed = min(allowed, _RETRIES_IF_NEVER_REACHED)
        self._failures += 1
        if self._failures > allowed:
            remedy = fault.advice or "Check the network, or raise the storage option 'retries'."
            tries = f"{self._failures} attempts" if allowed else "1 attempt"
            raise StorageError(f"Gave up on {name} after {tries}: {fault}. {remedy}") from None
        level = logging.WARNING if self._failures == _RETRIES_BEFORE_WARNING else logging.INFO
        _log.log(level, "%s: %s. Retry %d of %d.", name, fault, self._failures, allowed)
        pause = min(policy.backoff * 2 ** min(self._failures - 1, 30), _LONGEST_PAUSE)
        pause = max(pause * _jitter.uniform(0.5, 1), min(fault.pause, _LONGEST_ASKED_PAUSE))
        self._cancel.wait(pause)

    def check_cancelled(self) -> None:
        check_cancelled(self._url, self._cancel)


def check_cancelled(url: str, cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise StorageError(f"Reading {redact(url)} was cancelled.") from None
