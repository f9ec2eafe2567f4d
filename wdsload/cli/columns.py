"""wdsload columns"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from wdsload.cli.shard_options import counted, json_option
from wdsload.cli.terminal import clean, progress, reports_errors, storage_options
from wdsload.columns.adding import Addition, add_columns
from wdsload.columns.saving import open_view
from wdsload.columns.summaries import ColumnSummary, summarise
from wdsload.errors import UsageError
from wdsload.storage import Storage, expand, quoted, redact
from wdsload.tables import TableError

_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " ..:-=+*#"
_LONGEST_TEXT = 24


@click.command()
@click.argument("source", nargs=-1, required=True)
@click.option(
    "--add",
    "table",
    metavar="FILE",
    help="Add the columns of a table, or of a folder or glob of Parquet files, by key.",
)
@click.option("--on", metavar="COLUMN", help="The column of FILE with the keys.  [default: key]")
@click.option("--replace", is_flag=True, help="Let FILE replace columns of the same name.")
@click.option("--encoding", metavar="NAME", help="FILE's text encoding.  [default: UTF-8]")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="NAME=TYPE",
    help="The type of a column of FILE: text, number or decimal-comma.",
)
@json_option
@storage_options
@reports_errors
def columns(
    source: tuple[str, ...],
    table: str | None,
    on: str | None,
    replace: bool,
    encoding: str | None,
    types: tuple[str, ...],
    as_json: bool,
    storage_options: dict[str, Any],
) -> None:
    """Show the columns that where(), weighted() and balanced() can use, or add more."""
    storage = Storage(storage_options)
    if table is not None:
        urls = expand(source, storage)
        if len(urls) != 1:
            raise UsageError("--add takes one dataset, named by its folder.")
        by_name = dict(text.rpartition("=")[::2] for text in types)
        try:
            with progress("Adding columns") as advance:
                added = add_columns(
                    urls[0], storage, table, on, replace, advance, encoding, by_name
                )
        except TableError as error:
            if error.flags:
                error.args = (f"{error}\n  {_command_with(error.flags)}",)
            raise
        _print_addition(added, as_json)
        return
    if on or replace or encoding or types:
        raise click.UsageError("--on, --replace, --encoding and --type go with --add.")
    view = open_view(source, storage)
    if not view.columns:
        raise UsageError("The dataset has no columns. Run `wdsload index` on it to record them.")
    summaries = {name: summarise(values) for name, values in view.columns.items()}
    if as_json:
        described = {name: asdict(summary) for name, summary in summaries.items()}
        print(json.dumps({"samples": len(view.selection), "columns": described}, indent=2))
        return
    print(f"{counted(len(view.selection), 'sample')}, {counted(len(summaries), 'column')}\n")
    rows = [("Column", "Type", "Nulls", "Values")]
    rows += [(clean(name), s.type, f"{s.nulls:,}", _values(s)) for name, s in summaries.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, kind, nulls, values in rows:
        print(f"{name:{widths[0]}}  {kind:{widths[1]}}  {nulls:>{widths[2]}}  {values}".rstrip())


def _command_with(flags: Sequence[str]) -> str:
    """This command again, without any secrets that it was given."""
    given = click.get_current_context().params
    words = ["--add", redact(given["table"]), *(["--replace"] * given["replace"])]
    for name in ("on", "encoding"):
        if given[name] and f"--{name}" not in flags:
            words += [f"--{name}", given[name]]
    for text in given["types"]:
        words += ["--type", text]
    for key in given["storage_options"]:
        words += ["--storage-option", f"{key}=..."]
    return " ".join(["wdsload columns", *map(quoted, [*given["source"], *words, *flags])])


def _print_addition(added: Addition, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(added), indent=2))
        return
    print(f"Added {clean(', '.join(added.names))} to {counted(added.matched, 'sample')}.")
    if added.without_row:
        print(f"Missing from the table, and so null: {clean(added.without_row)}.")
    if added.without_sample:
        print(f"Not in the dataset, and so left out: {clean(added.without_sample)}.")


def _values(summary: ColumnSummary) -> str:
    if summary.histogram:
        bars = _BARS if "utf" in sys.stdout.encoding.lower() else _PLAIN_BARS
        tallest = max(summary.histogram)
        chart = "".join(bars[-(-height * 8 // tallest)] for height in summary.histogram)
        low, median, high = map(_number, (summary.min, summary.median, summary.max))
        return f"{chart:12}  {low} to {high}, median {median}"
    if not summary.commonest:
        return ""
    shown = [f"{_shortened(value)} ({count:,})" for value, count in summary.commonest]
    if summary.commonest[0][1] == 1:
        return f"all different, such as {_shortened(summary.commonest[0][0])}"
    more = (summary.distinct or 0) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def _number(value: Any) -> str:
    return f"{int(value):,}" if value == int(value) and abs(value) < 1e20 else f"{value:.4g}"


def _shortened(value: Any) -> str:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        value = value[:_LONGEST_TEXT] + "..."
    return clean(repr(value))
