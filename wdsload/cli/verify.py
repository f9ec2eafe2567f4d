"""wdsload verify"""

import json
import sys
from collections import deque
from dataclasses import asdict
from typing import Any

import click

from wdsload.cli.shard_options import counted, jobs_option, json_option, open_source, reads_shards
from wdsload.cli.terminal import clean, console, progress
from wdsload.commands.verification import Verdict, verify_shards
from wdsload.errors import WdsloadError


@click.command()
@jobs_option
@json_option
@reads_shards
def verify(jobs: int | None, as_json: bool, **source: Any) -> None:
    """Check headers, checksums, counts, keys, entry points and columns.

    Reads every byte. The exit status is 1 if anything is wrong.
    """
    try:
        browser = open_source(**source)
        catalog, reader = browser.catalog, browser.reader
        with progress("Verifying", len(catalog.shards)) as advance:
            verdicts = verify_shards(catalog, reader, jobs, advance)
        if browser.is_view and not any(verdict.problems for verdict in verdicts):
            deque(browser.samples(), maxlen=0)  # raises if the view's own files are damaged
    except WdsloadError as error:
        if as_json:
            click.echo(json.dumps({"ok": False, "error": str(error)}, indent=2))
        raise
    ok = not any(verdict.problems for verdict in verdicts)
    if as_json:
        samples = sum(verdict.samples for verdict in verdicts)
        shards = list(map(asdict, verdicts))
        report = {"ok": ok, "samples": samples, "shards": shards}
        click.echo(json.dumps(report, indent=2))
    else:
        _print(verdicts)
    if not ok:
        sys.stdout.flush()
        sys.exit(1)


def _print(verdicts: list[Verdict]) -> None:
    shards = counted(len(verdicts), "shard")
    for problem in (text for verdict in verdicts for text in verdict.problems):
        console.print(clean(problem))
    if bad := [verdict for verdict in verdicts if verdict.problems]:
        console.print(f"FAILED: problems in {len(bad):,} of {shards}.", style="red")
    else:
        samples = counted(sum(verdict.samples for verdict in verdicts), "sample")
        console.print(f"OK: {samples} in {shards}.", style="green")
    if unchecked := sum(not verdict.checksums for verdict in verdicts):
        console.print(
            f"No checksums for {counted(unchecked, 'shard')}: a change within a file would pass "
            "unseen. `wdsload index` adds them."
        )
