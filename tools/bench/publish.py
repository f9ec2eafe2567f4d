"""Writes the saved results into the README and the docs, so that their figures cannot drift.

    python -m tools.bench --images photos/ --json docs/results.json --chart docs/photos.svg
    python -m tools.bench.publish

A page chooses rows as `BENCHMARK: ROW`, where `ROW` may hold a `*`. One choice in a comment
gives a figure, and a comment that starts with `table` and has a choice on each line gives a table.
`<!--conditions-->` gives the machine and the versions. Each ends at `<!--/-->`.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tools.bench import report
from tools.bench.harness import BENCHMARKS, ROOT, Row

RESULTS = ROOT / "docs" / "results.json"
PAGES = (ROOT / "README.md", ROOT / "docs" / "benchmarks.md")

_CONDITIONS = re.compile(r"(<!--conditions-->).*?(<!--/-->)", re.DOTALL)
_TABLE = re.compile(r"(<!--table\n(.*?)-->).*?(<!--/-->)", re.DOTALL)
_FIGURE = re.compile(r"(<!--(\w+: .+?)-->).*?(<!--/-->)")

Results = Mapping[str, Sequence[Row]]


def filled(text: str, saved: Path = RESULTS) -> str:
    results = report.load(saved)

    def conditions(match: re.Match[str]) -> str:
        return "\n".join([match[1], "\n\n".join(report.saved_conditions(saved)), match[2]])

    def table(match: re.Match[str]) -> str:
        rows = [row for choice in match[2].splitlines() for row in _chosen(results, choice)]
        return f"{match[1]}\n{_table(rows)}\n{match[3]}"

    def figure(match: re.Match[str]) -> str:
        rows = _chosen(results, match[2])
        if len(rows) != 1:
            raise LookupError(f"{match[2]!r} must choose one measured row, not {len(rows)}.")
        return f"{match[1]}{report.median_of(rows[0])}{match[3]}"

    return _FIGURE.sub(figure, _TABLE.sub(table, _CONDITIONS.sub(conditions, text)))


def unmeasured(text: str, saved: Path = RESULTS) -> list[str]:
    """The choices that the tables leave out, for lack of a result."""
    results = report.load(saved)
    choices = [line for match in _TABLE.finditer(text) for line in match[2].splitlines()]
    return [choice for choice in choices if not _chosen(results, choice)]


def _chosen(results: Results, choice: str) -> list[Row]:
    benchmark, _, name = choice.partition(": ")
    return [row for row in results.get(benchmark, ()) if row.values and fnmatchcase(row.name, name)]


def _table(rows: list[Row]) -> str:
    lines = [("Measure", "Median", "Spread", "Detail"), ("---",) * 4]
    lines += [(row.name, report.median_of(row), report.spread_of(row), row.detail) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    report.keep_only(RESULTS, BENCHMARKS)
    for page in PAGES:
        text = filled(page.read_text("utf-8"))
        page.write_text(text, "utf-8", newline="\n")
        for choice in unmeasured(text):
            print(f"{page.name} lacks a row: nothing is saved for {choice!r}.", file=sys.stderr)


if __name__ == "__main__":
    main()
