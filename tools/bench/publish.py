"""Writes the saved results into the README and the docs, so that their figures cannot drift.

    python -m tools.bench --images photos/ --json docs/results.json --chart docs/photos.svg
    python -m tools.bench.publish

A page marks a table with `<!-- results: NAME ... -->`, and one figure with `<!--NAME: ROW-->`.
Both end at `<!--/-->`.
"""

import re
from pathlib import Path

from tools.bench import report
from tools.bench.harness import ROOT, Row

RESULTS = ROOT / "docs" / "results.json"
PAGES = (ROOT / "README.md", ROOT / "docs" / "benchmarks.md")

_TABLE = re.compile(r"(<!-- results: ([\w ]+) -->).*?(<!--/-->)", re.DOTALL)
_FIGURE = re.compile(r"(<!--(\w+): (.+?)-->).*?(<!--/-->)")


def filled(page: Path) -> str:
    results = report.load(RESULTS)

    def table(match: re.Match[str]) -> str:
        names = match[2].split()
        if names == ["conditions"]:
            text = "\n\n".join(report.saved_conditions(RESULTS))
        else:
            text = _table([row for name in names for row in results[name] if row.values])
        return f"{match[1]}\n{text}\n{match[3]}"

    def figure(match: re.Match[str]) -> str:
        (row,) = (row for row in results[match[2]] if row.name == match[3])
        return f"{match[1]}{report.median_of(row)}{match[4]}"

    return _FIGURE.sub(figure, _TABLE.sub(table, page.read_text("utf-8")))


def _table(rows: list[Row]) -> str:
    lines = [("Measure", "Median", "Spread", "Detail"), ("---",) * 4]
    lines += [(row.name, report.median_of(row), report.spread_of(row), row.detail) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(filled(each), "utf-8", newline="\n")
