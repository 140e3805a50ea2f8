"""`s2s train`."""

import os
from typing import Any

import click

from s2s.cli.options import Command, output_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.training_options import procs_option, training_options, zero_option
from s2s.training.ranks.placement import DEFAULT_TIMEOUT, follows_another


@click.command(cls=Command)
@click.argument("dataset", required=False)
@training_options
@click.option("--max-steps", type=int, metavar="N", help="A budget in updates.")
@click.option("--epochs", type=float, metavar="N", help="A budget in passes over the data.")
@click.option("--max-minutes", type=float, metavar="M", help="A budget in time, across resumes.")
@procs_option
@click.option("--nodes", type=int, metavar="N", help="Machines, each given the same command.")
@click.option("--node-rank", type=int, metavar="I", help="This machine's number, from 0.")
@click.option("--master", metavar="HOST:PORT", help="Where machine 0 listens for the others.")
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"How long to wait for a silent process.  [default: {DEFAULT_TIMEOUT:g}]",
)
@zero_option
@click.option("--force", is_flag=True, help="Discard the run in the output folder and start again.")
@output_option
def train(dataset: str | None, **options: Any) -> None:
    """Train a model on a tokenized dataset.

    The learning rate fits itself to the budget. With no budget, training ends when validation
    stops improving. The same command resumes an interrupted run, and a larger budget continues
    a finished one. DATASET is read from stdin if it is left out.
    """
    follows = follows_another()  # Processes that a launcher starts share one stdin and one stdout.
    path = "" if follows and dataset in (None, "-") else artifact_path(dataset)

    # torch logs a stack for each lost connection, and the error says what matters.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "FATAL")

    from s2s.stages.train import train

    run = train(path, **options)
    if not follows:
        emit(run)
