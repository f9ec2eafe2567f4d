"""The arguments that the commands on existing shards share."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from wdsload.arguments import parse_size
from wdsload.cli.terminal import reports_errors, storage_options
from wdsload.commands.browsing import Browser, open_browser
from wdsload.errors import UsageError, WdsloadError
from wdsload.storage import Storage

_FUNCTION = re.compile(r".+\.py:\w+|(?!pipe:)[\w.]{2,}:\w+")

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
) -> Browser:
    return open_browser(source, Storage(storage_options), max_member_size)


def function_in(source: tuple[str, ...], unused: Sequence[str]) -> Callable[[], Any] | None:
    """The function, if SOURCE is file.py:function. The options in `unused` are then refused."""
    first, *others = source
    if first.endswith(".py") and os.path.isfile(first):
        raise UsageError(f"Name the function that makes the loader, as in {first}:make_loader.")
    if not _FUNCTION.fullmatch(first) or os.path.exists(first):
        return None
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") == ParameterSource.COMMANDLINE
        if others or (given and option.name in unused):
            extra = "other SOURCE" if others else option.opts[0]
            raise click.UsageError(f"{first} opens its own data, so it takes no {extra}.")
    from wdsload.packing.user_code import load_function  # slow to import

    return load_function(first)


@contextmanager
def user_errors(name: str) -> Iterator[None]:
    """Reports an exception from the user's function, or from its loader, on one line."""
    from wdsload.packing.user_code import describe

    try:
        yield
    except WdsloadError:
        raise
    except Exception as error:
        raise UsageError(f"{name} failed with {describe(error)}") from error


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
