"""wdsload ls"""

from itertools import islice
from typing import Any

import click

from wdsload.cli.shard_options import limit_option, open_source, reads_shards
from wdsload.cli.terminal import clean
from wdsload.storage import redact


@click.command()
@click.option("--shards", is_flag=True, help="List the shards, with their samples and bytes.")
@limit_option
@reads_shards
def ls(shards: bool, limit: int | None, **source: Any) -> None:
    """List each sample's key, fields and their sizes."""
    browser = open_source(**source)
    if shards:
        for shard in islice(browser.catalog.shards, limit):
            figures = ("?" if n is None else n for n in (shard.samples, shard.size))
            print(clean(redact(shard.url)), *figures, sep="\t")
        return
    for key, sizes in islice(browser.listing(), limit):
        print(clean(key), *(f"{clean(field)}={size}" for field, size in sizes.items()), sep="\t")
