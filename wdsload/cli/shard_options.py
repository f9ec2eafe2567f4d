"""The arguments that the commands on existing shards share."""

from collections.abc import Callable
from typing import Any

import click

from wdsload.arguments import parse_size
from wdsload.cli.terminal import reports_errors, storage_options
from wdsload.errors import UsageError
from wdsload.format import Catalog, ShardReader, open_catalog
from wdsload.storage import Storage

jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1), help="Shards to read at once.  [default: the cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(1), metavar="N", help="Stop after this many."
)


def to_bytes(_context: Any, parameter: click.Parameter, value: str) -> int:
    try:
        return parse_size(parameter.opts[0], value)
    except UsageError as error:
        raise click.UsageError(str(error)) from None


def reads_shards(command: Callable[..., None]) -> Callable[..., None]:
    """Adds SOURCE, --storage-option and --max-member-size, and reports errors."""
    max_member_size = click.option(
        "--max-member-size",
        default="1GB",
        show_default=True,
        metavar="SIZE",
        callback=to_bytes,
        help="Refuse a larger file within a shard.",
    )
    source = click.argument("source", nargs=-1, required=True)
    return source(max_member_size(storage_options(reports_errors(command))))


def open_source(
    source: tuple[str, ...], storage_options: dict[str, Any], max_member_size: int
) -> tuple[Catalog, ShardReader]:
    storage = Storage(storage_options)
    return open_catalog(source, storage, all_splits=True), ShardReader(storage, max_member_size)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
