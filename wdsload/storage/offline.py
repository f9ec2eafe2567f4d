"""Keeps a server's answers in the disk cache, so that a warm cache works while the server is down.

The answers are small files such as the index, listings, the versions of objects, and "no such
file". The server is always asked first, and a kept answer is used only when it cannot be reached.
"""

import json
import logging
import os
import threading
from collections.abc import Callable

from wdsload.errors import DeniedError, NotFoundError, StorageError
from wdsload.storage.backend import RejectedError
from wdsload.storage.cache import ChunkFolder, hashed
from wdsload.storage.retry import Servers, UnreachableError
from wdsload.storage.settings import Options
from wdsload.storage.urls import origin, scheme

_DATA, _ERROR = b"=", b"!"
_ERRORS = {kind.__name__: kind for kind in (NotFoundError, DeniedError, RejectedError)}
# With these, the same URL can mean another server's data.
_ADDRESS_OPTIONS = ("endpoint_url", "profile", "account_name", "connection_string", "host")
_ADDRESS_VARIABLES = (
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "STORAGE_EMULATOR_HOST"),
    *("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_CONNECTION_STRING", "HF_ENDPOINT"),
)

_log = logging.getLogger("wdsload")


class LastAnswers:
    def __init__(self, folder: ChunkFolder, options: Options, servers: Servers) -> None:
        self._folder = folder
        self._options = options
        self._servers = servers
        self._lock = threading.Lock()

    def get(self, question: str, url: str, ask: Callable[[], bytes]) -> bytes:
        """What `ask` returns or raises now or, if the server is down, what it did last time."""
        options, server = self._options.of(scheme(url)), origin(url)
        address = [*map(options.get, _ADDRESS_OPTIONS), *map(os.environ.get, _ADDRESS_VARIABLES)]
        name = hashed(repr((question, url, address)))
        kept = self._folder.load_answer(name)
        if kept is not None:
            self._servers.cached.add(server)
            if server in self._servers.down:
                return _replay(kept)
        try:
            answer = _DATA + ask()
        except tuple(_ERRORS.values()) as error:
            answer = _ERROR + json.dumps([type(error).__name__, str(error)]).encode()
        except UnreachableError as error:
            if kept is None:
                raise
            self._mark_down(server, error)
            answer = kept
        if answer != kept:
            self._folder.store_answer(name, answer)
        return _replay(answer)

    def _mark_down(self, server: str, error: StorageError) -> None:
        with self._lock:
            if server not in self._servers.down:
                self._servers.down.add(server)
                _log.warning(
                    "%s cannot be reached, so its data is read from the cache, as it was when "
                    "last seen. Anything that is not in the cache will be an error. (%s)",
                    *(server, error),
                )


def _replay(answer: bytes) -> bytes:
    if answer.startswith(_ERROR):
        kind, message = json.loads(answer[1:])
        raise _ERRORS[kind](message)
    return answer[1:]
