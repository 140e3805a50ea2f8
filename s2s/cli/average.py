"""`s2s average`."""

import click

from s2s.cli.options import Command, output_option
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("models", nargs=-1, metavar="[RUN | MODEL...]")
@click.option(
    "--best", type=click.IntRange(min=1), metavar="N", help="The N best checkpoints.  [default: 3]"
)
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="The N newest checkpoints.")
@output_option
def average(
    models: tuple[str, ...], best: int | None, last: int | None, output: str | None
) -> None:
    """Average a run's checkpoints, or several models, into one model.

    RUN is read from stdin if it is left out.
    """
    from s2s.stages.average import average

    emit(average(*map(artifact_path, models or ["-"]), best=best, last=last, output=output))
