import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from wdsload import WdsloadError, processes
from wdsload.processes import run_tasks


def square(number, tick):
    tick(number)
    return number**2, os.getpid()


def die(number, tick):
    os._exit(9)


@pytest.mark.parametrize("backend", ["threads", "processes"])
def test_every_task_gives_its_result_and_its_progress(backend):
    progress = []
    results = dict(run_tasks(square, range(10, 17), backend, 2, progress.append))
    assert [results[number][0] for number in range(7)] == [n**2 for n in range(10, 17)]
    assert sorted(progress) == list(range(10, 17))
    assert (os.getpid() in {pid for _, pid in results.values()}) == (backend == "threads")


def test_tasks_are_drawn_as_needed_and_stopped_on_closing():
    started, ended = threading.Event(), []

    def work(number, tick):
        try:
            while number:
                started.set()
                tick(0)
            started.wait()
        finally:
            ended.append(number)

    tasks = iter(range(100))
    with closing(run_tasks(work, tasks, "threads", 2)) as results:
        assert next(results) == (0, None)
    assert (ended, next(tasks)) == ([0, 1], 2)


def test_a_worker_that_dies_and_work_that_cannot_be_sent():
    with pytest.raises(WdsloadError, match="worker process died"):
        list(run_tasks(die, [1], "processes", 2))
    with pytest.raises(WdsloadError, match="top level"):
        list(run_tasks(lambda task, tick: task, [1], "processes", 2))


def test_windows_gets_no_more_processes_than_it_allows(monkeypatch):
    sizes = []

    def pool(size, *_):
        sizes.append(size)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(processes, "ProcessPoolExecutor", pool)
    monkeypatch.setattr(processes, "sys", type(sys)("sys"))
    processes.sys.platform = "win32"
    assert len(list(run_tasks(square, range(3), "processes", 128))) == 3
    assert sizes == [61]
