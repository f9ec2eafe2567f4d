"""wdsload profile"""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import click

from wdsload.cli.shard_options import counted, function_in, json_option, reads_shards, user_errors
from wdsload.cli.terminal import clean, console
from wdsload.errors import UsageError

_FOR_SHARDS = ("crop", "allow_pickle", "cache_dir", "storage_options", "max_member_size")
_TERMINAL = "-"
_PICTURES = (".png", ".svg", ".pdf", ".jpg")
_BAR_WIDTH = 20
_PLOT_HEIGHT = 8
_LOOP = {"start-up": "startup", "waiting for data": "waiting", "training step": "training"}


def _number(name: str, least: int, help: str, default: int | None = None) -> Callable[[Any], Any]:
    kind = click.IntRange(least)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=help)


@click.command()
@_number("--batches", 2, "Stop after this many batches.", 200)
@_number("--seconds", 1, "Or stop after this long.", 30)
@_number("--batch-size", 1, "Samples in a batch.  [default: 64, or fewer of large samples]")
@_number("--threads", 0, "As for Loader.  [default: the cores]")
@_number("--workers", 0, "Worker processes, in place of threads.")
@click.option(
    "--step-time",
    type=click.FloatRange(0, 3600),
    default=0.0,
    metavar="SECONDS",
    help="Wait this long after each batch, as a training step would.",
)
@_number("--crop", 1, "The size that the images of a SOURCE are cropped to.", 224)
@click.option("--allow-pickle", is_flag=True, help="Decode the pickles of a SOURCE that you trust.")
@click.option("--cache-dir", metavar="FOLDER", help="Cache a remote SOURCE here.")
@click.option(
    "--plot",
    is_flag=False,
    flag_value=_TERMINAL,
    metavar="[FILE.png]",
    help="Draw the time between batches, in the terminal or to a file. Put it after SOURCE.",
)
@json_option
@reads_shards
def profile(
    source: tuple[str, ...],
    batches: int,
    seconds: int,
    batch_size: int | None,
    threads: int | None,
    workers: int | None,
    step_time: float,
    crop: int,
    plot: str | None,
    as_json: bool,
    **dataset_options: Any,
) -> None:
    """Show where a loader's time goes, and what to change.

    SOURCE is shards, which get a typical pipeline, or file.py:function, where the function takes
    no arguments and returns your own loader.
    """
    _check_plot(plot, as_json)
    function = function_in(source, unused=_FOR_SHARDS)
    from wdsload.commands import profiling  # torch takes seconds to import
    from wdsload.stream import Dataset

    with user_errors(source[0]) if function else nullcontext():
        started = perf_counter()
        if function:
            made = function()
        else:
            dataset = Dataset(source, on_error="skip", rank=0, world_size=1, **dataset_options)
            allow_pickle = dataset_options["allow_pickle"]
            made = profiling.typical_pipeline(dataset, crop, batch_size, allow_pickle)
            batch_size = None
        loader = profiling.loader_of(made, batch_size, threads, workers)
        opening = perf_counter() - started
        stats = profiling.profile(loader, batches, seconds, step_time)
    stats["seconds"]["opening"] = opening

    if as_json:
        print(json.dumps(stats))
    else:
        _print_report(stats, step_time)
    if plot == _TERMINAL:
        _draw_in_terminal(stats["waits"], step_time)
    elif plot:
        _draw_to_file(stats["waits"], step_time, plot)


def _check_plot(plot: str | None, as_json: bool) -> None:
    """Before the run, so that it is not wasted."""
    if plot == _TERMINAL and as_json:
        raise click.UsageError("With --json, give --plot a file, as in --plot waits.png.")
    if plot is None or plot == _TERMINAL:
        return
    if not plot.lower().endswith(_PICTURES):
        raise click.UsageError(f"--plot takes a file that ends in one of {', '.join(_PICTURES)}.")
    if not os.path.isdir(folder := os.path.dirname(plot) or "."):
        raise UsageError(f"The folder {folder} does not exist. Make it, or plot elsewhere.")
    if not find_spec("matplotlib"):
        raise UsageError(
            'Plotting to a file needs matplotlib: pip install "wdsload[plot]". --plot with no '
            "file draws in the terminal."
        )


def _print_report(stats: Mapping[str, Any], step_time: float) -> None:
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


def _draw_in_terminal(waits: Sequence[float], step_time: float) -> None:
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


def _draw_to_file(waits: Sequence[float], step_time: float, path: str) -> None:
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
