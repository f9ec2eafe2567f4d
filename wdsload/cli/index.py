"""wdsload index"""

from typing import Any

import click

from wdsload.cli.shard_options import counted, jobs_option, reads_shards
from wdsload.cli.terminal import clean, console, progress
from wdsload.commands.indexing import build_index
from wdsload.storage import Storage, redact


@click.command()
@click.option(
    "--output", "-o", metavar="FOLDER", help="Where to put it.  [default: beside the shards]"
)
@click.option("--force", is_flag=True, help="Read indexed shards again, and take them as they are.")
@jobs_option
@reads_shards
def index(source: tuple[str, ...], storage_options: dict[str, Any], **options: Any) -> None:
    """Add an index to existing shards, without changing them."""
    with progress("Indexing", in_bytes=True) as advance:
        done = build_index(source, Storage(storage_options), advance=advance, **options)
    samples = counted(sum(shard.samples or 0 for shard in done.shards), "sample")
    kept = len(done.shards) - done.read
    console.print(
        f"Indexed {samples} in {counted(len(done.shards), 'shard')}"
        + (f" ({kept:,} already in the index)." if kept else ".")
    )
    if compressed := sum(not shard.seekable for shard in done.shards):
        console.print(
            f"Compressed, and so read only front to back: {counted(compressed, 'shard')}. "
            "wds-pack can write plain ones."
        )
    console.print(f"Read them with: wdsload.Dataset({clean(repr(redact(done.folder)))})")
