"""Leaving early, Ctrl-C and dead workers: no noise, no leak, no hang."""

import gc
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, Future

import psutil
import pytest
from torch.utils.data import get_worker_info

from tests.stream.data import numbers, seen
from wdsload import Dataset, Loader, WdsloadError
from wdsload.plan.epoch import Leg, Position
from wdsload.stream.read import reader_for
from wdsload.stream.read.base import Assignment
from wdsload.stream.read.counted import CountedLane
from wdsload.stream.work.caller import Caller
from wdsload.threads import Pool, Resources

WAYS = [{}, {"device": "cpu"}, {"num_workers": 2}, {"num_workers": 2, "device": "cpu"}]


def resources():
    process = psutil.Process()
    threads = {t for t in threading.enumerate() if t.name != "QueueFeederThread"}
    handles = process.num_handles() if os.name == "nt" else process.num_fds()
    return threads, {child.pid for child in process.children()}, handles


def assert_returns_to(before):
    """What earlier tests have left may end meanwhile."""

    def new():
        threads, children, handles = resources()
        return threads - before[0], children - before[1], max(0, handles - before[2])

    # multiprocessing closes its pipes from a thread of its own, and DataLoader polls every 5 s.
    for _ in range(300):
        if not any(new()):
            return
        time.sleep(0.05)
    assert not any(new()), new()


@pytest.mark.parametrize("options", WAYS)
@pytest.mark.parametrize("source", ["hundred", "counted", "unindexed"])
def test_nothing_is_left_running(source, options, request):
    dataset = numbers(request.getfixturevalue(source), epoch_size=90).shuffle(5)
    dataset = dataset.select(bool) if source == "unindexed" else dataset
    with Loader(dataset, 4, **options) as loader:
        seen(loader)  # starts what multiprocessing keeps for good
    gc.collect()
    time.sleep(0.1)
    before = resources()

    next(iter(loader))
    assert_returns_to(before)

    loop = iter(loader)
    next(loop)
    loader.close()
    assert_returns_to(before)

    assert len(seen(loader)) == 90
    del loader, loop
    assert_returns_to(before)


def test_a_loop_that_is_left_stops_threads_that_wait_for_a_function(hundred, monkeypatch):
    loader = Loader(numbers(hundred).map(tuple), 50, device="cpu")
    seen(loader)
    before, take = resources(), CountedLane.take
    monkeypatch.setattr(CountedLane, "take", lambda *args: time.sleep(0.3) or take(*args))
    next(iter(loader))
    assert_returns_to(before)


@pytest.mark.timeout(20)
def test_the_caller_and_a_thread_that_clears_its_calls_never_wait_for_each_other():
    class Robbed(queue.SimpleQueue):
        """The other side takes the entry just after this one has seen it."""

        def qsize(self):
            return 1

        def empty(self, answers=iter([False, True])):  # noqa: B008
            self.get_nowait() if super().qsize() else None
            return next(answers)

    caller, done = Caller(), Future()
    done.set_result(7)
    list(caller.serving(iter(())))
    caller._inbox = Robbed()
    assert caller.result(done) == 7
    caller.clear()


def stall_second_worker(sample):
    time.sleep(600 * get_worker_info().id)
    return sample


def test_the_copying_thread_ends_although_its_batch_never_comes(hundred):
    before = resources()[0]
    dataset = numbers(hundred).map(stall_second_worker)
    with Loader(dataset, 4, num_workers=2, threads=0, device="cpu") as loader:
        loop = iter(loader)
        next(loop)
        time.sleep(0.2)
        (copying,) = (t for t in threading.enumerate() if "copy" in t.name and t not in before)
    copying.join(15)
    assert not copying.is_alive()


def test_a_reader_opens_no_new_lane_once_its_resources_are_closed(unindexed):
    reader = reader_for(Dataset(unindexed, epoch_size=90).select(bool).batched(4)._recipe)
    part = Assignment(Position(0, (Leg(reader.layout(1, 2)),)), 0, threads=2)
    before, opened = resources(), Resources()
    batches = reader.batches(part, opened)
    next(batches)
    opened.close()
    with pytest.raises(CancelledError):
        next(batches)  # as the reading thread may, until it is stopped
    assert_returns_to(before)


@pytest.mark.skipif(sys.platform != "linux", reason="only /proc shows a thread that is ending")
def test_a_closed_pool_has_no_thread_that_could_hold_a_lock_at_a_fork():
    for _ in range(500):
        with Pool(1, "test") as pool:
            task = f"/proc/self/task/{pool.submit(threading.get_native_id).result()}"
            assert os.path.exists(task)
        assert not os.path.exists(task)


def die(sample):
    return psutil.Process().kill() if sample["cls"] == b"20" else sample


def test_a_killed_worker_is_an_error(hundred):
    before = len(psutil.Process().children())
    with pytest.raises(WdsloadError, match="A worker died"):
        list(Loader(Dataset(hundred).map(die), 4, num_workers=2))
    assert len(psutil.Process().children()) == before


SCRIPT = """
import sys, time, wdsload
from wdsload import transforms as T
dataset = wdsload.Dataset(sys.argv[1], epoch_size=10**6).transform("jpg", T.Resize((900, 900)))
abandoned = iter(wdsload.Loader(dataset, 8))
next(abandoned)
try:
    for step, _ in enumerate(wdsload.Loader(dataset, 8, num_workers=int(sys.argv[2]))):
        if step == 3:
            print("running", flush=True)
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.skipif(os.name == "nt", reason="it signals a process group")
@pytest.mark.parametrize("workers", ["0", "2"])
def test_ctrl_c_and_exit_with_a_loop_still_open(photos, workers):
    command = [sys.executable, "-c", SCRIPT, photos, workers]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n"
            os.killpg(process.pid, signal.SIGINT)
            output, errors = process.communicate(timeout=60)
            assert (output, errors) == ("stopped\n", ""), errors
            assert process.returncode == 0
        finally:
            process.kill()
