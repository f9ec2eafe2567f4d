"""What the commands share: safe printing, progress, common options and error reports."""

import errno
import functools
import json
import logging
import os
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import click
from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from wdsload.errors import WdsloadError

P = ParamSpec("P")
R = TypeVar("R")

# Markup is off, so "[red]" in a key is printed as it stands.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
error_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_HIDDEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction marks, surrogates, line breaks


class Unexpanded(click.Command):
    """On Windows, click expands even a quoted pattern, and `%NAME%` in a URL. This stops it."""

    def main(self, *args: Any, **options: Any) -> Any:
        return super().main(*args, **{"windows_expand_args": False, **options})


def clean(text: object) -> str:
    """The text with every character that could steer a terminal written as an escape."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _HIDDEN else char for char in text
    )


@contextmanager
def progress(
    description: str, total: int | None = None, *, in_bytes: bool = False
) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal. Yields `advance(amount=1, total=None)`."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn() if in_bytes else MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=error_console,
        transient=True,
        redirect_stdout=False,
        disable=not error_console.is_terminal,
    )
    task = bar.add_task(clean(description), total=total)

    def advance(amount: int = 1, total: int | None = None) -> None:
        bar.update(task, advance=amount, total=total)

    if bar.disable:  # some versions of rich print an empty line even then
        yield advance
        return
    with bar:
        yield advance


def _parse_options(_context: Any, _parameter: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise click.BadParameter("write it as KEY=VALUE, as in anon=true.")
        try:
            value = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            value = text
        # An id such as 1e5 would not survive as a number.
        options[key] = text if isinstance(value, float) and str(value) != text else value
    return options


storage_options = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_options,
    help="A setting for the bucket or server, such as anon=true. May be repeated.",
)


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error_console.print(f"Warning: {_clean_lines(record.getMessage())}", style="yellow")


def _clean_lines(text: object) -> str:
    # Indented, so that a line break in a file name cannot pass for a line of ours.
    return "\n  ".join(map(clean, str(text).split("\n")))


def _is_closed_pipe(error: Exception) -> bool:
    if os.name == "nt" and getattr(error, "errno", None) == errno.EINVAL:
        try:  # Windows calls it an invalid argument, which only another write tells from the rest
            print(flush=True)
        except OSError:
            return True
    return isinstance(error, BrokenPipeError)


def reports_errors(command: Callable[P, R]) -> Callable[P, R]:
    """Turns failures into a short message and an exit status."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):  # a legacy code page lacks most characters
                stream.reconfigure(errors="backslashreplace")
        handler = _WarningPrinter(logging.WARNING)
        logging.getLogger("wdsload").addHandler(handler)
        try:
            result = command(*args, **kwargs)
            sys.stdout.flush()
            return result
        except KeyboardInterrupt:
            error_console.print("Interrupted.")
            sys.exit(130)
        except (WdsloadError, OSError) as error:
            if _is_closed_pipe(error):
                # Python flushes stdout again at exit, and would complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                sys.exit(141)
            error_console.print(f"Error: {_clean_lines(error)}", style="red")
            sys.exit(1)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except MemoryError:
            error_console.print("Error: Out of memory. Fewer --jobs may help.", style="red")
            sys.exit(1)
        except Exception as error:
            if os.environ.get("WDSLOAD_TRACEBACK"):
                raise
            error_console.print(
                f"Error: {type(error).__name__}: {_clean_lines(error)}\nThis is probably a bug in "
                "wdsload. Set WDSLOAD_TRACEBACK=1 to see where it happened.",
                style="red",
            )
            sys.exit(1)
        finally:
            logging.getLogger("wdsload").removeHandler(handler)

    return run
