"""A claim: a small JSON file that reserves some file names for one writer, and notes its progress.

It is taken and saved by compare-and-swap, so a writer learns at its next save that another has
taken over. On its own machine, the writer also holds a lock, which shows that it is still running.
"""

import json
import os
import re
import tempfile
import uuid
from contextlib import suppress
from typing import Any

import filelock

from wdsload.format.index_writing import ConflictError
from wdsload.storage import Storage, parent, redact


class Claim:
    def __init__(self, storage: Storage, url: str) -> None:
        self.url = url
        self._storage = storage
        self._data = storage.read_if_there(url)
        self._lock: filelock.BaseFileLock | None = None
        self.content: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            self.content = dict(json.loads(self._data or b"{}"))
        owner = self.content.pop("owner", None)
        self._owner = owner if re.fullmatch("[0-9a-f]{32}", str(owner)) else None

    @property
    def exists(self) -> bool:
        return self._data is not None

    @property
    def is_running(self) -> bool:
        """Whether its writer is at work on this machine."""
        if self._owner and os.path.exists(path := _lock_path(self._owner)):
            try:
                with filelock.FileLock(path, timeout=0):
                    pass
            except filelock.Timeout:
                return True
            except OSError:  # another user's
                pass
        return False

    @property
    def has_stopped(self) -> bool:
        """Whether its writer is known to have ended. One on another machine may still run."""
        if self._owner is None:
            return True
        return os.access(_lock_path(self._owner), os.W_OK) and not self.is_running

    def take(self, content: dict[str, Any]) -> bool:
        """False if another writer has changed the file since it was read."""
        earlier, self._owner = self._owner, uuid.uuid4().hex
        self._lock = filelock.FileLock(_lock_path(self._owner), thread_local=False)
        self._lock.acquire()
        try:
            taken = self._swap(content)
        except BaseException:
            self._unlock()
            raise
        if not taken:
            self._unlock()
        elif earlier:
            with suppress(OSError):
                os.remove(_lock_path(earlier))
        return taken

    def save(self, content: dict[str, Any]) -> None:
        if not self._swap(content):
            self._unlock()
            raise self.lost()

    def pause(self, content: dict[str, Any]) -> None:
        """Lets go, and leaves the file for the writer that goes on."""
        if self._lock:
            self._unlock()
            self._swap(content)

    def delete(self) -> None:
        if self._lock and self._storage.read_if_there(self.url) == self._data:
            self._storage.delete(self.url)
        self._unlock()

    def lost(self) -> ConflictError:
        return ConflictError(
            f"Another program is doing the same work in {redact(parent(self.url))}. Let it "
            "finish, or end it and run this again."
        )

    def _swap(self, content: dict[str, Any]) -> bool:
        data = json.dumps({**content, "owner": self._owner}).encode()
        if swapped := self._storage.swap(self.url, self._data, data):
            self._data, self.content = data, content
        return swapped

    def _unlock(self) -> None:
        if self._lock:
            self._lock.release()
            with suppress(OSError):
                os.remove(self._lock.lock_file)
        self._lock = self._owner = None


def _lock_path(owner: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"wdsload-{owner}.lock")
