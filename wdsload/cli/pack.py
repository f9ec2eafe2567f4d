"""`wds-pack`: flags in, a summary out."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from wdsload.arguments import format_size
from wdsload.cli.terminal import (
    Unexpanded,
    clean,
    console,
    progress,
    reports_errors,
    storage_options,
)

if TYPE_CHECKING:
    from wdsload.packing import Summary


def _pairs(_context: Any, parameter: Any, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or not value or name in pairs:
            raise click.BadParameter(f"write it as {parameter.metavar}, with each name once.")
        pairs[name] = value
    return pairs


def _shares(context: Any, parameter: Any, texts: tuple[str, ...]) -> dict[str, float]:
    pairs = _pairs(context, parameter, tuple(part for text in texts for part in text.split(",")))
    try:
        return {
            name.strip(): float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
            for name, share in pairs.items()
        }
    except ValueError:
        raise click.BadParameter("a share is a number, as in val=0.1 or val=10%.") from None


def _flag(name: str, text: str) -> Callable[[Any], Any]:
    return click.option(name, is_flag=True, help=text)


def _number(name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(name, type=int, metavar=metavar, help=text)


@click.command(
    "pack",
    cls=Unexpanded,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="wdsload")
@click.argument("source")
@click.argument("dest")
@_flag("--dry-run", "Show what was understood, and write nothing.")
@click.option("--seed", type=int, default=0, help="Seeds the shuffle and the splits.  [default: 0]")
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffle all samples.  [default: on]")
@click.option("--shard-size", metavar="SIZE", help="Most bytes in a shard.  [default: 256MB]")
@_number("--shard-samples", "N", "Most samples in a shard.")
@click.option(
    "--split",
    multiple=True,
    metavar="NAME=SHARE",
    callback=_shares,
    help="Set samples aside in DEST/NAME, as in val=0.1. The rest go to DEST/train.",
)
@click.option("--group-by", metavar="COLUMN", help="Keep samples with one value in one split.")
@click.option("--like", metavar="DATA", help="Follow this dataset's order and shards, by key.")
@click.option("--key-prefix", default="", metavar="TEXT", help="Put this before every key.")
@click.option(
    "--layout",
    type=click.Choice(["auto", "classes", "stems", "fields"]),
    default="auto",
    help="What subfolders are: classes, only part of the key, or fields.",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=ROLE",
    callback=_pairs,
    help="A manifest column's role: key, file, optional-file, shared-file, label, text, split, "
    "start, end, duration, value or skip. NAME may be a position, from 1.",
)
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="NAME=TYPE",
    callback=_pairs,
    help="A manifest column's type: text, number or decimal-comma.",
)
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    callback=lambda _context, _parameter, names: list(names) or None,
    help="A class. Name them all, in the order of their numbers.",
)
@click.option("--root", metavar="FOLDER", help="Where a manifest's paths start, if not beside it.")
@click.option("--encoding", metavar="NAME", help="A manifest's text encoding.  [default: UTF-8]")
@click.option(
    "--max-member-size",
    metavar="SIZE",
    help="The largest member taken from a source shard.  [default: 1GB]",
)
@_number("--shorter-side", "PIXELS", "Shrink images until the shorter side is at most this.")
@_number("--longer-side", "PIXELS", "Shrink images until the longer side is at most this.")
@click.option("--image-format", metavar="FORMAT", help="Re-encode images as jpg, png or webp.")
@_number("--quality", "1-100", "Re-encode JPEG and WebP images at this quality.")
@click.option(
    "--mask",
    "masks",
    multiple=True,
    metavar="FIELD",
    help="A field of label values, kept exact and lossless.",
)
@click.option(
    "--plain",
    multiple=True,
    metavar="FIELD",
    help="A field that looks like a mask or pixel coordinates, but is neither.",
)
@_flag("--upright", "Turn images as their EXIF orientation says.")
@click.option(
    "--drawn-on",
    type=click.Choice(["upright", "stored"]),
    help="Which way up an image with an EXIF turn was when it was annotated.",
)
@_flag("--check-images", "Check that every image decodes.")
@_flag("--to-npy", "Convert .pt, .pth and NIfTI files, and pickles if allowed, to .npy.")
@_flag("--allow-pickle", "Load pickles, which can run code, and convert them to .npy.")
@click.option("--map", metavar="FILE.py:FUNCTION", help="Pass each sample through a function.")
@click.option(
    "--entry-points/--no-entry-points",
    default=True,
    help="Store where each JPEG can be entered, so that crops decode faster.  [default: on]",
)
@_flag("--skip-bad", "Leave out bad samples, and list them in a report.")
@_flag("--resume", "Finish an interrupted job. A finished one is left as it is.")
@_flag("--append", "Add to the dataset in DEST.")
@_flag("--overwrite", "Replace the dataset in DEST, once the new one is whole.")
@click.option("-j", "--jobs", type=int, metavar="N", help="Tasks at once.  [default: the cores]")
@_flag("--processes", "Run tasks in processes, for a --map that holds the GIL.")
@_flag("--ray", "Run tasks on the Ray cluster.")
@click.option("--scratch", metavar="FOLDER", help="Where to keep the temporary file.")
@storage_options
@reports_errors
def main(source: str, dest: str, **options: Any) -> None:
    """Pack SOURCE into shuffled tar shards, with an index, in the folder or bucket prefix DEST.

    \b
    SOURCE is one of:
      photos/                     class folders, or files that share a stem
      'scenes/{key}/{field}.png'  a path pattern
      scans.csv                   a manifest: CSV, JSON Lines, Parquet or a spreadsheet
      instances_train2017.json    COCO annotations
      'old/{000..099}.tar'        tar shards, local or in a bucket
    """
    from wdsload.packing import pack  # here, so that --help is quick

    given = {name: value for name, value in options.items() if value is not None}
    started = time.monotonic()
    with _Bars() as bars:
        summary = pack(source, dest, progress=bars.show, **given)
    _print(summary, options["dry_run"], time.monotonic() - started)


class _Bars(ExitStack):
    """One bar for each stage."""

    _stage = ""
    _shown = 0

    def show(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            self.close()
            self._advance = self.enter_context(progress(stage.capitalize(), total))
            self._stage, self._shown = stage, 0
        if 1000 * (done - self._shown) >= (total or 0):  # redrawing costs more than a small file
            self._advance(done - self._shown)
            self._shown = done


def _print(summary: "Summary", dry_run: bool, seconds: float) -> None:
    fields = [
        name if count == summary.samples else f"{name} (in {count:,})"
        for name, count in sorted(summary.fields.items())
    ]
    lines = [f"Source   {summary.source[0]}", *(f"       {line}" for line in summary.source[1:])]
    if summary.inputs:
        inputs = (f"{what}: {count:,}" for what, count in summary.inputs.most_common())
        lines.append(f"Input    {'; '.join(inputs)}")
    lines.append(f"Fields   {_some(fields, 20)}")
    if summary.classes:
        numbered = [f"{number} {name}" for number, name in enumerate(summary.classes)]
        lines.append(f"Classes  {_some(numbered, 10)}")
    if dry_run:
        lines += [f"Sample   {example}" for example in summary.examples]
    for part in summary.parts:
        lines.append(
            f"{'Planned' if dry_run else 'Packed':9}{_count(part.samples, 'sample')} in "
            f"{_count(part.shards, 'shard')}, {format_size(part.size)}, to {part.url}"
        )
    if summary.skipped:
        lines.append(f"Skipped  {_count(summary.skipped, 'bad sample')}")
    if dry_run:
        lines.append("Nothing was written.")
    else:
        lines += [f"Time     {seconds:.1f} s", "", "Read it with:", "", *summary.code.splitlines()]
    for line in lines:
        console.print(clean(line))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _some(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" * (len(items) > most))


if __name__ == "__main__":
    main()
