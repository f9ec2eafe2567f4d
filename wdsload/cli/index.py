"""wdsload index"""

from typing import Any

import click

from wdsload.arguments import format_size
from wdsload.cli.shard_options import counted, jobs_option, reads_shards
from wdsload.cli.terminal import clean, console, progress
from wdsload.commands.index.building import Indexed, build_index, index_counts
from wdsload.format.entry_points_file import NAME as ENTRY_POINTS_NAME
from wdsload.storage import FOLDER, Storage, redact


@click.command()
@click.option(
    "--output", "-o", metavar="FOLDER", help="Where to put it.  [default: beside the shards]"
)
@click.option("--force", is_flag=True, help="Read indexed shards again, and take them as they are.")
@click.option(
    "--entry-points/--no-entry-points",
    default=True,
    help="Store entry points, which make crops of JPEGs faster.  [default: on]",
)
@click.option(
    "--counts-only",
    is_flag=True,
    help="Read no shard: just gather the counts that another tool left, so that opening is quick.",
)
@jobs_option
@click.option("--ray", is_flag=True, help="Read the shards on the Ray cluster.")
@reads_shards
def index(
    source: tuple[str, ...],
    storage_options: dict[str, Any],
    entry_points: bool,
    counts_only: bool,
    **options: Any,
) -> None:
    """Add an index, entry points and columns to existing shards.

    No shard is changed. If it is stopped, run it again to go on.
    """
    storage = Storage(storage_options)
    if counts_only:
        done = index_counts(source, storage, options["output"], options["force"])
        console.print(f"Stored the counts of {_totals(done)}.")
    else:
        done = _index_fully(source, storage, entry_points, options)
    console.print(f"Read them with: wdsload.Dataset({clean(repr(redact(done.folder)))})")


def _totals(done: Indexed) -> str:
    samples = counted(sum(shard.samples or 0 for shard in done.shards), "sample")
    return f"{samples} in {counted(len(done.shards), 'shard')}"


def _index_fully(
    source: tuple[str, ...], storage: Storage, entry_points: bool, options: dict[str, Any]
) -> Indexed:
    from wdsload.packing.builders import builders_for  # slow to import

    builders = builders_for(entry_points)
    with progress("Indexing", in_bytes=True) as advance:
        done = build_index(source, storage, builders=builders, advance=advance, **options)
    console.print(
        f"Indexed {_totals(done)}"
        + (f" ({done.kept:,} already in the index)." if done.kept else ".")
    )
    if done.resumed:
        console.print(f"An earlier run had finished {counted(done.resumed, 'shard')}.")
    if done.extended:
        console.print(f"Added the missing files in {FOLDER} for {counted(done.extended, 'shard')}.")
    if size := sum(a.size for shard in done.shards if (a := shard.attachment(ENTRY_POINTS_NAME))):
        console.print(f"Entry points: {format_size(size)}.")
    elif entry_points and all(builder.name != ENTRY_POINTS_NAME for builder in builders):
        console.print("No entry points were made, because the C kernel is not built or is off.")
    if compressed := sum(not shard.seekable for shard in done.shards):
        console.print(
            f"Compressed or sparse, so read only front to back: {counted(compressed, 'shard')}. "
            "wds-pack can write plain ones."
        )
    return done
