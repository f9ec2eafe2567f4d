"""Results as a Markdown table, and as a JSON file that grows from run to run."""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil

from tools.bench import peers
from tools.bench.harness import Row, Setup, Target, number
from tools.bench.usage import cores

_PACKAGES = ("wdsload", "torch", "torchvision", "webdataset", "pillow", "simplejpeg", "numpy")


def table(rows: Sequence[Row]) -> str:
    lines = [("Measure", "Median", "Spread", "Target", "Status", "Detail"), ("---",) * 6]
    for row in rows:
        target = ""
        if row.target:
            bound = f"{row.target.bound:g}{_unit_of(row)}"
            target = f"at {'least' if row.target.is_floor else 'most'} {bound}"
        lines.append((row.name, median_of(row), spread_of(row), target, row.status, row.detail))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def median_of(row: Row) -> str:
    return number(row.value) + _unit_of(row) if row.values else ""


def spread_of(row: Row) -> str:
    return f"{number(min(row.values))} to {number(max(row.values))}" if row.values[1:] else ""


def _unit_of(row: Row) -> str:
    return row.unit if row.unit in ("x", "%", "") else f" {row.unit}"


def saved_conditions(path: Path) -> list[str]:
    """Each machine, set of versions and number of rounds once."""
    return list(dict.fromkeys(result["conditions"] for result in _read(path).values()))


def conditions(setup: Setup) -> str:
    """The hardware, the versions and the data."""

    memory = psutil.virtual_memory().total / 2**30
    versions = {name: _version(name) for name in _PACKAGES}
    versions |= {
        name: peers.version_of(peer, setup.scratch) for peer, name in peers.PACKAGE_OF.items()
    }
    listed = ", ".join(f"{name} {found}" for name, found in versions.items() if found)
    return (
        f"{_processor()}, {cores()} cores, {memory:.0f} GiB, {platform.system()}. "
        f"Python {platform.python_version()}, {listed}. "
        f"{'Real' if setup.images else 'Generated'} photographs, {setup.rounds} rounds."
        + (" A small run: its figures mean nothing." if setup.small else "")
    )


def save(path: Path, benchmark: str, rows: Sequence[Row], setup: Setup) -> None:
    """Replaces this benchmark's results, and keeps the others."""
    results = _read(path)
    results[benchmark] = {"conditions": conditions(setup), "rows": [asdict(row) for row in rows]}
    _write(path, results)


def keep_only(path: Path, benchmarks: Sequence[str]) -> None:
    results = _read(path)
    _write(path, {name: results[name] for name in benchmarks if name in results})


def _write(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> dict[str, list[Row]]:
    return {
        benchmark: [
            Row(**row | {"target": row["target"] and Target(**row["target"])})
            for row in result["rows"]
        ]
        for benchmark, result in _read(path).items()
    }


def document(path: Path) -> str:
    """Everything saved: a table for each set of conditions."""
    groups: dict[str, list[Row]] = {}
    for result, rows in zip(_read(path).values(), load(path).values(), strict=True):
        groups.setdefault(result["conditions"], []).extend(rows)
    return "\n\n".join(f"{heading}\n\n{table(rows)}" for heading, rows in groups.items())


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text(encoding="utf-8").splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
