"""The photo workload as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from tools.bench.harness import Row
from tools.bench.race import OURS, RATE

_OURS, _OTHERS, _INK = "#1f6feb", "#aab2bd", "#24292f"


def draw(rows: Sequence[Row], path: Path) -> None:
    bars = sorted((row for row in rows if row.unit == RATE), key=lambda row: row.value)
    style = {"svg.hashsalt": "wdsload", "font.size": 10, "text.color": _INK}
    with rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=(7.5, 0.9 + 0.34 * len(bars)))
        axes = figure.subplots()
        figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.12)
        drawn = axes.barh(
            [row.name for row in bars],
            [row.value for row in bars],
            color=[_OURS if row.name.startswith(OURS) else _OTHERS for row in bars],
            height=0.68,
        )
        axes.bar_label(drawn, [f"{row.value:,.0f}" for row in bars], padding=4)
        figure.suptitle("Images a second: JPEG, random resized crop to 224, flip", weight="bold")
        axes.set_xticks([])
        axes.margins(x=0.08, y=0.02)
        axes.tick_params(left=False, labelcolor=_INK)
        for spine in axes.spines.values():
            spine.set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150, metadata={"Date": None} if path.suffix == ".svg" else None)
