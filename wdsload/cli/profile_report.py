"""A profile as text, and as a plot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from wdsload.cli.shard_options import counted
from wdsload.cli.terminal import clean, console

_BAR_WIDTH = 20
_PLOT_HEIGHT = 8
_LOOP = {"start-up": "startup", "waiting for data": "waiting", "training step": "training"}


def print_report(stats: Mapping[str, Any], step_time: float) -> None:
    seconds, batches = stats["seconds"], stats["batches"]
    rate = f"{batches / seconds['total']:,.1f} batches/s"
    if stats["samples"]:
        rate += f", {stats['samples'] / seconds['total']:,.0f} samples/s"
    console.print(
        f"{batches:,} batch{'' if batches == 1 else 'es'} of {counted(stats['loops'], 'epoch')} "
        f"in {seconds['total']:.2f} s: {rate}"
    )
    console.print(
        f"{counted(stats['threads'], 'thread')}, {counted(stats['workers'], 'worker')}; "
        f"making the loader took {seconds['opening']:.2f} s more"
    )
    if stats["skipped"]:
        console.print(f"{counted(stats['skipped'], 'bad sample')} skipped")

    loop = {label: seconds[key] for label, key in _LOOP.items()}
    work = {name: seconds[name] for name in ("reading", "decoding")}
    work |= {f"function {clean(name)}": spent for name, spent in stats["functions"].items()}
    work["collation"] = seconds["collation"]
    if seconds["copying"]:
        work["copying to the device"] = seconds["copying"]
    width = max(map(len, loop | work))
    _print_shares("The loop", loop, batches, width)
    if any(work.values()):
        _print_shares("The loader, summed over threads and workers", work, batches, width)
    if stats["paths"]:
        _print_paths(stats["paths"])
    console.print()
    console.print(clean(stats["verdict"]), style="bold", soft_wrap=not console.is_terminal)
    if not step_time:
        console.print(
            "No training step ran, so this is the loader's top speed. Pass --step-time to see "
            "whether it keeps up with yours.",
            soft_wrap=not console.is_terminal,
        )


def _print_shares(title: str, parts: Mapping[str, float], batches: int, width: int) -> None:
    console.print(f"\n{title}", style="bold")
    total = sum(parts.values())
    for name, seconds in parts.items():
        bar = _block() * round(seconds / total * _BAR_WIDTH)
        each = f"{seconds / batches * 1000:9.2f} ms/batch"
        line = f"  {name:{width}} {seconds:7.2f} s {each} {seconds / total:4.0%} {bar}"
        console.print(line.rstrip())


def _print_paths(paths: Mapping[str, int]) -> None:
    foreign = {name: count for name, count in paths.items() if name.startswith("foreign: ")}
    decoded = {name: count for name, count in paths.items() if name not in foreign}
    width = max(len(clean(name)) for name in paths)
    if decoded:
        console.print("\nHow the images were decoded", style="bold")
    for name, count in decoded.items():
        console.print(f"  {clean(name):{width}} {count:9,} {count / sum(decoded.values()):4.0%}")
    if foreign:
        console.print("\nTransforms that ran as they are; the others ran as ours", style="bold")
    for name, count in foreign.items():
        console.print(f"  {clean(name.removeprefix('foreign: ')):{width}} {count:9,} calls")


def _block() -> str:
    return "#" if console.options.ascii_only else "█"


def draw_in_terminal(waits: Sequence[float], step_time: float) -> None:
    gaps = _gaps_in_ms(waits, step_time)
    together = math.ceil(len(gaps) / max(10, console.width - 14))
    columns = [max(gaps[n : n + together]) for n in range(0, len(gaps), together)]
    top = max(gaps[1:] or gaps)  # start-up would flatten the rest
    each = f"the longest of {together} batches" if together > 1 else "a batch"
    console.print(f"\nTime between batches; a column is {each}", style="bold")
    levels = " ...::::#" if console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    eighths = [max(1, round(gap / top * _PLOT_HEIGHT * 8)) for gap in columns]
    for row in reversed(range(_PLOT_HEIGHT)):
        label = {_PLOT_HEIGHT - 1: f"{top:,.1f} ms", 0: "0"}.get(row, "")
        cells = "".join(levels[max(0, min(8, height - 8 * row))] for height in eighths)
        console.print(f"{label:>11} |{cells}".rstrip())
    console.print(f"{'':13}The first batch took {gaps[0]:,.1f} ms.")


def draw_to_file(waits: Sequence[float], step_time: float, path: str) -> None:
    from matplotlib.figure import Figure  # not pyplot, which looks for a display

    gaps = _gaps_in_ms(waits, step_time)
    edges = [number + 0.5 for number in range(len(gaps) + 1)]
    figure = Figure(figsize=(9, 3.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.stairs(gaps, edges, fill=True, color="tab:orange", label="waiting for data")
    if step_time:
        steps = [0.0] + [step_time * 1000] * (len(gaps) - 1)
        axes.stairs(steps, edges, fill=True, color="tab:blue", label="training step")
    axes.set(
        title=f"Time between batches (the first took {gaps[0]:,.1f} ms)",
        xlabel="batch",
        ylabel="milliseconds",
        xlim=(edges[0], edges[-1]),
        ylim=(0, 1.25 * max(gaps[1:] or gaps)),
    )
    axes.legend(loc="upper right", ncols=2, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def _gaps_in_ms(waits: Sequence[float], step_time: float) -> list[float]:
    return [(wait + (step_time if number else 0)) * 1000 for number, wait in enumerate(waits)]
