"""`s2s train`."""

from typing import Any

import click

from s2s.cli.options import Command, output_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.training_options import training_options


@click.command(cls=Command)
@click.argument("dataset", required=False)
@training_options
@click.option("--max-steps", type=int, metavar="N", help="A budget in updates.")
@click.option("--epochs", type=float, metavar="N", help="A budget in passes over the data.")
@click.option("--max-minutes", type=float, metavar="M", help="A budget in time, across resumes.")
@click.option("--force", is_flag=True, help="Discard the run in the output folder and start again.")
@output_option
def train(dataset: str | None, **options: Any) -> None:
    """Train a model on a tokenized dataset.

    The learning rate fits itself to the budget. With no budget, training ends when validation
    stops improving. The same command resumes an interrupted run, and a larger budget continues
    a finished one. DATASET is read from stdin if it is left out.
    """
    path = artifact_path(dataset)

    from s2s.stages.train import train

    emit(train(path, **options))
