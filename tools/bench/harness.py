"""Interleaved rounds, ratios with their spread, and result rows.

A benchmark is a module with `run(setup) -> list[Row]`, named in `BENCHMARKS`:

    rates = interleave({"ours": rate_of(our_epoch), "plain": rate_of(plain_epoch)}, setup.rounds)
    return [compare("Patches", rates["ours"], rates["plain"], "patches/s", at_least(3))]
"""

import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / ".bench"
BENCHMARKS = (
    *("photos", "recipes", "small_photos", "frames", "speech", "undecoded", "bucket"),
    *("gil", "step", "cores_model", "memory", "resume", "labels", "mixing", "parts"),
    *("packing", "files", "precompute", "gpu"),
)

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    scratch: Path = SCRATCH
    images: Path | None = None  # real photographs, in place of the generated ones
    rounds: int = 3
    small: bool = False  # only proves that the benchmarks run

    def sized(self, full: T, small: T) -> T:
        return small if self.small else full

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` fills once, and that later runs find again."""
        folder = self.scratch / self.sized("full", "small") / name
        done = folder.with_name(f"{folder.name}.done")
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            done.touch()
        return folder


@dataclass(frozen=True)
class Target:
    bound: float
    is_floor: bool

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.is_floor else value <= self.bound


def at_least(bound: float) -> Target:
    return Target(bound, is_floor=True)


def at_most(bound: float) -> Target:
    return Target(bound, is_floor=False)


@dataclass(frozen=True)
class Row:
    """One figure. Its value is the median of `values`, one a round; none means skipped."""

    name: str
    values: Sequence[float] = ()
    unit: str = "x"
    target: Target | None = None
    detail: str = ""

    @property
    def value(self) -> float:
        return statistics.median(self.values)

    @property
    def status(self) -> str:
        if not self.values:
            return "skipped"
        if self.target is None:
            return ""
        return "met" if self.target.is_met_by(self.value) else "MISSED"


def interleave(
    contenders: Mapping[str, Callable[[], T]], rounds: int, warm_ups: int = 1
) -> dict[str, list[T]]:
    """What each contender returned in each round. The first to run changes from round to round."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for number in range(warm_ups + rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return {name: values[warm_ups:] for name, values in results.items()}


def rate(epoch: Mapping[str, float]) -> float:
    return epoch["samples"] / epoch["seconds"]


def rate_of(work: Callable[[], float]) -> Callable[[], float]:
    """Turns a function that returns how much it did into one that returns that per second."""

    def measure() -> float:
        began = perf_counter()
        return work() / (perf_counter() - began)

    return measure


def compare(
    name: str,
    ours: Sequence[float],
    theirs: Sequence[float],
    unit: str,
    target: Target | None = None,
    *,
    lower_is_better: bool = False,
) -> Row:
    """How many times better `ours` is, round by round, so that drift in the machine cancels."""
    pairs = zip(ours, theirs, strict=True)
    ratios = [b / a if lower_is_better else a / b for a, b in pairs]
    figures = (number(statistics.median(values)) for values in (ours, theirs))
    return Row(name, ratios, "x", target, "{} against {} {}".format(*figures, unit))


def skipped(name: str, why: str, target: Target | None = None) -> Row:
    return Row(name, target=target, detail=why)


def number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
