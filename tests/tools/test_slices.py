import signal
from time import perf_counter, process_time

import pytest

from tools.bench.contender import Contender, started
from tools.bench.slices import in_slices


def spinner():
    def spin(cpu):
        began, until = perf_counter(), process_time() + cpu
        while process_time() < until:
            pass
        return {"began": began, "seconds": perf_counter() - began}

    return spin


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="processes cannot be stopped here")
def test_contenders_run_in_turns_and_are_charged_only_for_their_own():
    contenders = {name: Contender(f"{__name__}:spinner") for name in "ab"}
    with started(contenders):
        began = perf_counter()
        a, b = in_slices(contenders, {"a": 1, "b": 1}, cpu=1.0).values()
        elapsed = perf_counter() - began
        assert contenders["a"](cpu=0)  # it runs again
    assert b["began"] < a["began"] + a["seconds"]
    assert min(a["seconds"], b["seconds"]) > 0.9
    assert a["seconds"] + b["seconds"] < elapsed
