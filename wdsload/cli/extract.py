"""wdsload extract"""

from itertools import islice
from typing import Any

import click

from wdsload.cli.shard_options import counted, limit_option, open_source, reads_shards
from wdsload.cli.terminal import clean, console, progress
from wdsload.commands.extraction import Extractor, find_samples
from wdsload.storage import redact


@click.command()
@click.option(
    "--key", "keys", multiple=True, metavar="KEY", help="Only this sample. May be repeated."
)
@limit_option
@click.option("--overwrite", is_flag=True, help="Write into a folder that is not empty.")
@reads_shards
@click.argument("dest")
def extract(
    dest: str, keys: tuple[str, ...], limit: int | None, overwrite: bool, **source: Any
) -> None:
    """Write samples out as files, under their original names."""
    browser = open_source(**source)
    extractor = Extractor(browser.reader.storage, dest, overwrite)
    samples = find_samples(browser, keys) if keys else browser.samples()
    with progress("Extracting", limit or len(keys) or browser.count) as advance:
        for sample in islice(samples, limit):
            extractor.write(sample)
            advance()
    console.print(
        f"Wrote {counted(extractor.samples, 'sample')} as {counted(extractor.files, 'file')} "
        f"to {clean(redact(dest))}."
    )
