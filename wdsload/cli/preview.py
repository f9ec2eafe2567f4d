"""wdsload preview"""

from typing import Any

import click

from wdsload.cli.shard_options import open_source, reads_shards
from wdsload.cli.terminal import clean, console
from wdsload.commands.browsing import pick_samples
from wdsload.storage import basename, redact


@click.command()
@click.option(
    "--output", "-o", default="preview.png", show_default=True, metavar="FILE", help="PNG or JPEG."
)
@click.option(
    "--samples", "-n", type=click.IntRange(1, 1000), default=24, show_default=True, help="How many."
)
@click.option(
    "--size", type=click.IntRange(32, 1024), default=160, show_default=True, help="Pixels a tile."
)
@click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Only this field. May be repeated."
)
@reads_shards
def preview(output: str, samples: int, size: int, fields: tuple[str, ...], **source: Any) -> None:
    """Draw a contact sheet of images with their labels."""
    from wdsload.commands.contact_sheet import contact_sheet, encode_sheet  # slow to import

    catalog, reader = open_source(**source)
    picked = pick_samples(catalog, reader, samples)
    sheet = contact_sheet(picked, classes=catalog.classes, fields=fields, size=size)
    data = encode_sheet(sheet, basename(output))
    with reader.storage.create(output) as file:
        file.write(data)
    console.print(f"Wrote {clean(redact(output))} ({sheet.width} x {sheet.height}).")
