"""wdsload info"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click
from rich.table import Table

from wdsload.arguments import format_size
from wdsload.cli.shard_options import counted, json_option, open_source, reads_shards, to_bytes
from wdsload.cli.terminal import clean, console
from wdsload.commands.survey import Survey, splits_in, survey
from wdsload.errors import UsageError
from wdsload.format import entry_points_file
from wdsload.storage import Storage

_ROWS = 12
_BAR = 30
_RUN_INDEX = "`wdsload index` adds"


@click.command()
@click.option(
    "--read",
    "budget",
    default="128MB",
    show_default=True,
    metavar="SIZE",
    callback=to_bytes,
    help="How much to read, from all over the dataset.",
)
@click.option("--all", "read_all", is_flag=True, help="Read every sample.")
@json_option
@reads_shards
def info(budget: int, read_all: bool, as_json: bool, **source: Any) -> None:
    """Show fields, sizes, class balance and shuffling. Of a folder of splits, show each."""
    try:
        browsers = {"": open_source(**source)}
    except UsageError:
        splits = splits_in(source["source"], Storage(source["storage_options"]))
        if not splits:
            raise
        browsers = {name: open_source(**{**source, "source": (url,)}) for name, url in splits}
    share = None if read_all else max(1, budget // len(browsers))
    surveys = {name: survey(browser, share) for name, browser in browsers.items()}
    if as_json:
        entries = {name: asdict(found) for name, found in surveys.items()}
        click.echo(json.dumps(entries.get("", {"splits": entries}), indent=2))
        return
    for number, (name, found) in enumerate(surveys.items()):
        if number:
            console.print()
        if name:
            console.print(f"Split    {clean(name)}")
        _print_survey(found)


def _print_survey(found: Survey) -> None:
    size = "" if found.bytes is None else f", {format_size(found.bytes)}"
    console.print(f"Samples  {'unknown' if found.samples is None else f'{found.samples:,}'}")
    console.print(f"Shards   {found.shards:,}{size}")
    if found.view_of is not None:
        console.print(f"View     of a dataset with {found.view_of:,} samples in those shards")
    console.print(f"Index    {_index_text(found)}")
    for number, line in enumerate(_attachment_lines(found)):
        console.print(f"{'' if number else 'Extras':9}{line}")
    if found.classes:
        console.print(f"Classes  {len(found.classes):,}")
    console.print(f"Order    {_order_text(found)}")
    if found.samples_read != found.samples:
        console.print(f"\nFrom {counted(found.samples_read, 'sample')}; --all reads every one.")
    if found.fields:
        _print_fields(found)
    if found.labels:
        _print_labels(found)


def _index_text(found: Survey) -> str:
    if found.kind == "uncounted":
        return f"none; {_RUN_INDEX} a length, checksums and quick resume"
    if found.kind == "counted":
        return f"counts from {clean(found.counted_by)}; {_RUN_INDEX} checksums and quick resume"
    return "counts and checksums" + (
        "" if found.seekable else "; compressed or sparse, so read in order"
    )


def _attachment_lines(found: Survey) -> Iterator[str]:
    for name, attached in found.attachments.items():
        if attached.bytes:
            text = (
                f"{clean(name.rpartition('.')[0].replace('_', ' '))}, {format_size(attached.bytes)}"
            )
            if attached.shards < found.shards:
                text += f", for {attached.shards:,} of the shards; {_RUN_INDEX} the rest"
            yield text
    has_jpegs = any(field.endswith(("jpg", "jpeg")) for field in found.fields)
    if has_jpegs and entry_points_file.NAME not in found.attachments:
        yield f"no entry points; {_RUN_INDEX} them, which makes crops of JPEGs faster"


def _order_text(found: Survey) -> str:
    mixing, ascending = found.label_mixing, found.keys_ascending
    measured = "" if mixing is None else f" (labels {mixing:.0%} mixed)"
    if found.shuffled_when_packed:
        return f"shuffled when packed{measured}"
    if mixing is not None and mixing >= 0.8:
        return f"well shuffled{measured}"
    if mixing is not None:
        verdict = "grouped by label" if mixing < 0.3 else "partly shuffled"
        return f"{verdict}{measured}; wds-pack can shuffle the shards into new ones"
    if ascending is None:
        return "too few samples to tell"
    return "in key order" if ascending > 0.9 else f"{ascending:.0%} of keys ascend (shuffled: 50%)"


def _print_fields(found: Survey) -> None:
    table = _table("Field", "Samples", "Smallest", "Mean", "Largest")
    for name, sizes in list(found.fields.items())[: 4 * _ROWS]:
        figures = (sizes.smallest, sizes.total / sizes.samples, sizes.largest)
        table.add_row(clean(name), f"{sizes.samples:,}", *map(format_size, figures))
    if len(found.fields) > 4 * _ROWS:
        table.add_row(f"({len(found.fields) - 4 * _ROWS:,} more)")
    console.print("", table, sep="\n", soft_wrap=False)


def _print_labels(found: Survey) -> None:
    table = _table("Label", "Samples", "Share")
    table.add_column()
    total, most = sum(found.labels.values()), max(found.labels.values())
    rows = [
        (clean(label), f"{n:,}", f"{n / total:.1%}", "#" * max(1, round(_BAR * n / most)))
        for label, n in found.labels.items()
    ]
    if len(rows) > _ROWS + 1:  # the commonest and the rarest
        rows[_ROWS // 2 : -_ROWS // 2] = [(f"({len(rows) - _ROWS:,} more)", "", "", "")]
    for row in rows:
        table.add_row(*row)
    console.print("", table, sep="\n", soft_wrap=False)


def _table(first: str, *figures: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table
