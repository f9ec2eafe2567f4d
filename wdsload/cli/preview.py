"""wdsload preview"""

from typing import Any

import click

from wdsload.cli.shard_options import function_in, open_source, reads_shards, user_errors
from wdsload.cli.terminal import clean, console
from wdsload.storage import Storage, basename, redact


@click.command()
@click.option(
    "--output", "-o", default="preview.png", show_default=True, metavar="FILE", help="PNG or JPEG."
)
@click.option(
    "--samples",
    "-n",
    type=click.IntRange(1, 1000),
    default=24,
    show_default=True,
    help="How many, if no --key is given.",
)
@click.option(
    "--key", "keys", multiple=True, metavar="KEY", help="Only this sample. May be repeated."
)
@click.option(
    "--size", type=click.IntRange(32, 1024), default=160, show_default=True, help="Pixels a tile."
)
@click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Only this field. May be repeated."
)
@reads_shards
def preview(
    output: str,
    samples: int,
    keys: tuple[str, ...],
    size: int,
    fields: tuple[str, ...],
    **source: Any,
) -> None:
    """Draw a contact sheet of images, with their labels, boxes and masks.

    SOURCE is shards, or file.py:function, where the function takes no arguments and returns your
    own loader. That shows the images as your model gets them.

    --key takes the keys of stored samples, such as those from a loader's keys_at(). The key of a
    part, KEY#n, shows its whole sample.
    """
    from wdsload.commands.contact_sheet import contact_sheet, encode_sheet  # slow to import

    if function := function_in(source["source"], unused=["max_member_size"]):
        from wdsload.commands.loader_preview import loader_tiles

        if keys:
            raise click.UsageError(
                f"--key looks up stored samples, and {source['source'][0]} is a function. Give "
                "the dataset's folder as SOURCE."
            )
        with user_errors(source["source"][0]):
            tiles = loader_tiles(function(), samples, fields, size)
    else:
        from wdsload.commands.stored_preview import samples_with_keys, stored_tiles

        browser = open_source(**source)
        chosen = samples_with_keys(browser, keys) if keys else browser.pick(samples)
        tiles = stored_tiles(chosen, browser.catalog.classes, fields, size)
    sheet = contact_sheet(tiles, size)
    data = encode_sheet(sheet, basename(output))
    with Storage(source["storage_options"]).create(output) as file:
        file.write(data)
    console.print(f"Wrote {clean(redact(output))} ({sheet.width} x {sheet.height}).")
