"""wdsload profile"""

import json
import os
from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import click

from wdsload.cli.profile_report import draw_in_terminal, draw_to_file, print_report
from wdsload.cli.shard_options import function_in, json_option, reads_shards, user_errors
from wdsload.errors import UsageError

_FOR_SHARDS = ("crop", "allow_pickle", "cache_dir", "storage_options", "max_member_size")
_TERMINAL = "-"
_PICTURES = (".png", ".svg", ".pdf", ".jpg")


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
        print_report(stats, step_time)
    if plot == _TERMINAL:
        draw_in_terminal(stats["waits"], step_time)
    elif plot:
        draw_to_file(stats["waits"], step_time, plot)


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
