"""`pipe:COMMAND`: the output of a shell command."""

import contextlib
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from typing import IO

from wdsload.errors import StorageError
from wdsload.storage.urls import redact

_READ_SIZE = 1 << 16
_READS_AHEAD = 64


def stream(url: str, timeout: float) -> Generator[bytes, None, None]:
    owner = os.getpid()
    process = _start(url)
    chunks: queue.Queue[bytes] = queue.Queue(_READS_AHEAD)
    closing = threading.Event()
    reader = threading.Thread(
        target=_drain, args=(process.stdout, chunks, closing), name="wdsload-pipe", daemon=True
    )
    try:
        reader.start()
        while chunk := chunks.get(timeout=timeout):
            yield chunk
        if status := process.wait(timeout):
            raise StorageError(
                f"{redact(url)} failed with exit status {status}. Run the command to see why."
            )
    except (queue.Empty, subprocess.TimeoutExpired):
        raise StorageError(
            f"{redact(url)} sent nothing for {timeout:g} s. Check the command, or raise the "
            "storage option 'timeout'."
        ) from None
    finally:
        if os.getpid() == owner:  # a forked child must not end its parent's command
            closing.set()
            _end(process)
            with contextlib.suppress(queue.Empty):
                chunks.get_nowait()  # the reader may be waiting for room
            if reader.is_alive():
                reader.join(2)


def _start(url: str) -> "subprocess.Popen[bytes]":
    command = url.removeprefix("pipe:")
    # Without pipefail, `download | inflate` would hide a failed download.
    bash = None if sys.platform == "win32" else shutil.which("bash")
    try:
        return subprocess.Popen(
            [bash, "-o", "pipefail", "-c", command] if bash else command,
            shell=not bash,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # so that all of a pipeline can be ended
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it holds a null byte")
        raise StorageError(f"Cannot start {redact(url)}: {cause}. Check the command.") from None


def _drain(output: IO[bytes], chunks: "queue.Queue[bytes]", closing: threading.Event) -> None:
    with output:
        while not closing.is_set():
            chunks.put(chunk := output.read(_READ_SIZE))
            if not chunk:
                return


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        if sys.platform == "win32":
            _kill_tree(process.pid)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _kill_tree(pid: int) -> None:
    """Windows has no process groups to signal."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        shell = psutil.Process(pid)
        shell.suspend()  # or it could start a command between the listing and its own end
        for process in [*shell.children(recursive=True), shell]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
