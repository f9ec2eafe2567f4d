"""The `wdsload` command."""

import click

from wdsload import __version__
from wdsload.cli.columns import columns
from wdsload.cli.extract import extract
from wdsload.cli.index import index
from wdsload.cli.info import info
from wdsload.cli.ls import ls
from wdsload.cli.pack import main as pack
from wdsload.cli.preview import preview
from wdsload.cli.profile import profile
from wdsload.cli.terminal import Unexpanded
from wdsload.cli.verify import verify


class _Commands(Unexpanded, click.Group):
    pass


@click.group(
    cls=_Commands,
    commands=[pack, info, ls, verify, index, columns, extract, preview, profile],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="wdsload")
def main() -> None:
    """Make WebDataset shards, and look after them. `wdsload pack` is the same as wds-pack.

    For the other commands, SOURCE is a folder or bucket prefix, an index file, a shard, a pattern
    such as 'train-{000..099}.tar' or 'train-*.tar', a pipe: command, or several of these.
    """


if __name__ == "__main__":
    main()
