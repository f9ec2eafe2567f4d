"""The one retry policy. A back end tries once, and raises `TransientError` to get another try."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from wdsload.errors import StorageError
from wdsload.storage.urls import origin, redact

T = TypeVar("T")

RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
_LONGEST_PAUSE = 20.0
_LONGEST_ASKED_PAUSE = 600.0  # the Hub counts requests in windows of five minutes
_RETRIES_IF_NEVER_REACHED = 2
_RETRIES_BEFORE_WARNING = 5

_log = logging.getLogger("wdsload")
_jitter = random.SystemRandom()  # leaves the user's generator alone, and differs between forks


class UnreachableError(StorageError):
    """Every attempt failed, so nothing is known about the object."""


class TransientError(Exception):
    """A failure that another attempt may not meet.

    `advice` marks one that, at first contact with a server, most likely is a wrong setting.
    `headers` are those of the reply, which may ask for a pause.
    """

    def __init__(
        self, cause: str, *, advice: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(cause)
        self.advice = advice
        self.pause = min(_asked_pause(headers), _LONGEST_ASKED_PAUSE) if headers else 0.0


@dataclass
class Servers:
    """What a Storage has learnt about hosts and buckets, each named by its `origin`."""

    named: set[str] | None = None  # by the user, in a source; None before there was any source
    reached: set[str] = field(default_factory=set)  # have answered
    cached: set[str] = field(default_factory=set)  # the disk cache can answer in their place
    down: set[str] = field(default_factory=set)  # and is doing so


class RetryPolicy:
    def __init__(self, options: Mapping[str, Any], servers: Servers | None = None) -> None:
        self.timeout: float = options.get("timeout", 30.0)
        self.connect_timeout = min(self.timeout, 3.5)
        self.retries: int = options.get("retries", 12)
        self.backoff: float = options.get("backoff", 0.1)
        self.servers = servers or Servers()
        self.announced_until = 0.0  # so that many threads log one pause once

    def run(self, url: str, attempt: Callable[[], T], cancel: threading.Event | None = None) -> T:
        attempts = Attempts(self, url, cancel)
        while True:
            check_cancelled(url, cancel)
            try:
                result = attempt()
            except TransientError as error:
                attempts.failed(error)
            else:
                attempts.succeeded()
                return result


class Attempts:
    """Counts the failures in a row of one operation, and pauses after each."""

    def __init__(self, policy: RetryPolicy, url: str, cancel: threading.Event | None) -> None:
        self._policy = policy
        self._url = url
        self._server = origin(url)
        self._cancel = cancel or threading.Event()
        self._failures = 0

    def succeeded(self) -> None:
        self._failures = 0
        self._policy.servers.reached.add(self._server)
        self._policy.servers.down.discard(self._server)

    def failed(self, error: TransientError) -> None:
        policy, name, servers = self._policy, redact(self._url), self._policy.servers
        allowed = policy.retries
        if self._server not in servers.reached and (error.advice or self._server in servers.cached):
            allowed = min(allowed, _RETRIES_IF_NEVER_REACHED)
        self._failures += 1
        if self._failures > allowed:
            advice = error.advice or "Check the network, or raise the storage option 'retries'."
            tries = f"{self._failures} attempts" if allowed else "1 attempt"
            raise UnreachableError(f"Gave up on {name} after {tries}: {error}. {advice}") from None
        level = logging.WARNING if self._failures == _RETRIES_BEFORE_WARNING else logging.INFO
        _log.log(level, "%s: %s. Retry %d of %d.", name, error, self._failures, allowed)
        if error.pause and time.monotonic() > policy.announced_until:
            policy.announced_until = time.monotonic() + error.pause
            _log.warning(
                "%s answered %s and asks for a pause. Waiting %.0f s.",
                *(self._server, error, error.pause),
            )
        pause = min(policy.backoff * 2 ** min(self._failures - 1, 30), _LONGEST_PAUSE)
        self._cancel.wait(max(pause * _jitter.uniform(0.5, 1), error.pause))


def check_cancelled(url: str, cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise StorageError(f"Reading {redact(url)} was cancelled.") from None


def _asked_pause(headers: Mapping[str, str]) -> float:
    """From `RateLimit: "resolvers";r=0;t=55` (no requests remain for 55 s) or `Retry-After`."""
    import urllib3

    for limit in headers.get("ratelimit", "").split(","):
        values = dict(re.findall(r";\s*([rt])\s*=\s*(\d{1,9})", limit))
        if values.get("r") == "0" and "t" in values:
            return int(values["t"]) + 1.0  # t is rounded
    try:
        return float(urllib3.Retry().parse_retry_after(headers.get("retry-after", "0")))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0.0
