import os
import sys
import threading

import psutil
import pytest

from wdsload.errors import StorageError, UsageError
from wdsload.storage import Storage

posix_shell = pytest.mark.skipif(os.name == "nt", reason="the commands are for a POSIX shell")


def python(code):
    return f'pipe:"{sys.executable}" -c "import sys, time; out = sys.stdout.buffer; {code}"'


def test_streams_the_output():
    chunks = Storage().stream(python("out.write(bytes(range(256)) * 20000)"))
    assert b"".join(chunks) == bytes(range(256)) * 20000


def test_a_failure_gives_the_exit_status():
    with pytest.raises(StorageError, match="exit status 7"):
        list(Storage().stream(python("sys.exit(7)")))


@posix_shell
@pytest.mark.parametrize("command", ["echo SECRET; exit 7", "(echo SECRET; exit 7) | cat"])
def test_a_failure_midway_gives_the_exit_status(command):
    chunks = Storage().stream(f"pipe:{command}")
    assert next(chunks) == b"SECRET\n"
    with pytest.raises(StorageError, match="exit status 7") as caught:
        next(chunks)
    assert "SECRET" not in str(caught.value)


def test_a_silent_command_times_out():
    with pytest.raises(StorageError, match=r"sent nothing for 0\.1 s"):
        list(Storage({"timeout": 0.01}).stream(python("time.sleep(600)")))


@posix_shell
@pytest.mark.parametrize("rest", ["sleep 600", "yes"])
def test_closing_ends_the_whole_pipeline(rest):
    before = set(psutil.Process().children(recursive=True))
    chunks = Storage().stream(f"pipe:(echo a; {rest}) | cat")
    next(chunks)
    started = set(psutil.Process().children(recursive=True)) - before
    chunks.close()
    assert len(started) >= 3
    alive = psutil.wait_procs(started, timeout=0.3)[1]
    assert {process.status() for process in alive} <= {psutil.STATUS_ZOMBIE}
    assert "wdsload-pipe" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("rest", ["time.sleep(600)", "all(out.write(b'y') for _ in iter(int, 1))"])
def test_closing_ends_the_command(rest):
    first_words = "import os; out.write(b'%d' % os.getpid()); out.flush()"
    chunks = Storage().stream(python(f"{first_words}; time.sleep(0.5); {rest}"))
    command = psutil.Process(int(next(chunks)))
    chunks.close()
    alive = psutil.wait_procs([command], timeout=5)[1]
    assert {process.status() for process in alive} <= {psutil.STATUS_ZOMBIE}


def test_a_pipe_has_no_ranges():
    with pytest.raises(UsageError, match="front to back"):
        Storage().read("pipe:true", 0, 1)
