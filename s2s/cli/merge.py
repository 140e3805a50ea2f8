"""`s2s merge`."""

import click

from s2s.cli.options import Command, output_option
from s2s.cli.pipe import artifact_paths, emit


@click.command(cls=Command)
@click.argument("artifacts", nargs=-1, metavar="ARTIFACT...")
@output_option
def merge(artifacts: tuple[str, ...], output: str | None) -> None:
    """Join the shards of a decode, or several datasets.

    The paths are read from stdin, one to a line, if they are left out.

    \b
      for i in 0 1; do s2s decode MODEL --split test --shard $i/2; done | s2s merge
    """
    from s2s.stages.merge import merge

    emit(merge(*artifact_paths(artifacts or ["-"]), output=output))
