import threading
import time

import numpy as np

import wdsload
from wdsload.stream.read import disk_turns
from wdsload.stream.read.disk_turns import DiskTurns


def second_reader_gets_in(turns, patience):
    entered = threading.Event()

    def read():
        with turns.turn():
            entered.set()

    with turns.turn():
        (thread := threading.Thread(target=read)).start()
        got_in = entered.wait(patience)
    thread.join()
    return got_in


def test_readers_take_turns_while_they_wait_for_the_disk():
    turns = DiskTurns()
    assert not second_reader_gets_in(turns, 0.3)
    with turns.turn():
        time.sleep(0.3)
    assert not second_reader_gets_in(turns, 0.3)


def test_readers_overlap_when_reading_is_all_work(monkeypatch):
    monkeypatch.setattr(disk_turns, "thread_time", time.perf_counter)
    turns = DiskTurns()
    with turns.turn():
        time.sleep(0.05)
    assert second_reader_gets_in(turns, 30)


def test_large_samples_come_in_order_from_two_readers(tmp_path):
    wdsload.pack(
        ({"npy": np.full(9 << 20, n, np.uint8)} for n in range(5)), tmp_path, shuffle=False
    )
    with wdsload.Loader(wdsload.Dataset(tmp_path).decode().to_tuple("npy"), 1) as loader:
        assert [batch.unique().tolist() for (batch,) in loader] == [[n] for n in range(5)]
