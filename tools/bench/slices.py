"""Contenders that take turns several times a second, by being stopped and continued.

A shared machine's speed drifts from one second to the next. In slices, all meet the same drift.
"""

import os
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from time import perf_counter
from typing import Any

from tools.bench.contender import Contender
from tools.bench.harness import rate

SHORTEST = 0.2  # seconds; long beside the refilling of the CPU's caches


def rates_in_slices(
    contenders: Mapping[str, Contender], rounds: int, **order: Any
) -> dict[str, list[float]]:
    """Each one's samples a second, in each round after one that warms them up."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, reply in in_slices(contenders, dict.fromkeys(contenders, 1), **order).items():
            rates[name].append(rate(reply))
    return {name: values[1:] for name, values in rates.items()}


def in_slices(
    contenders: Mapping[str, Contender], expected: Mapping[str, float], **order: Any
) -> dict[str, dict[str, float]]:
    """Each one's reply to `order`, with the time that it stood stopped taken off its "seconds".

    Slices are in proportion to the `expected` seconds, so that all end together.
    """
    if not hasattr(signal, "SIGSTOP"):
        return {name: contender(**order) for name, contender in contenders.items()}
    slices: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    with ThreadPoolExecutor(len(contenders)) as pool:
        try:
            for contender in contenders.values():
                _send(contender, signal.SIGSTOP)
            calls = {name: pool.submit(each, **order) for name, each in contenders.items()}
            while waiting := [name for name, call in calls.items() if not call.done()]:
                for name in waiting:
                    began = perf_counter()
                    _send(contenders[name], signal.SIGCONT)
                    wait([calls[name]], SHORTEST * expected[name] / min(expected.values()))
                    _send(contenders[name], signal.SIGSTOP)
                    slices[name].append((began, perf_counter()))
        finally:
            for contender in contenders.values():
                _send(contender, signal.SIGCONT)
    return {name: _while_running(call.result(), slices[name]) for name, call in calls.items()}


def _send(contender: Contender, number: int) -> None:
    with suppress(ProcessLookupError):  # its call says why it has gone
        os.killpg(contender.pid, number)


def _while_running(reply: dict[str, float], slices: list[tuple[float, float]]) -> dict[str, float]:
    began, ended = reply["began"], reply["began"] + reply["seconds"]  # processes share the clock
    seconds = sum(max(0.0, min(stop, ended) - max(start, began)) for start, stop in slices)
    return reply | {"seconds": seconds}
