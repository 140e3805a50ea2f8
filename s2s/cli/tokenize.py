"""`s2s tokenize`."""

from typing import Any

import click

from s2s.cli.options import Command, output_option
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("dataset", required=False)
@click.option(
    "--vocab-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most ids that the vocabulary may have.  [default: to suit the corpus]",
)
@click.option(
    "--type",
    type=click.Choice(["bpe", "unigram", "char", "word", "phoneme"]),
    help="How text is cut into pieces.  [default: bpe; for speech, to suit the corpus]",
)
@click.option(
    "--language",
    metavar="CODE",
    help="The language that a voice speaks.  [default: en if the text is English, else none]",
)
@click.option("--like", metavar="MODEL", help="Reuse the tokenizer of a model, run or dataset.")
@click.option(
    "--max-rejected",
    type=float,
    metavar="PERCENT",
    help="Fail if more training clips have characters or labels that it lacks.  [default: 10]",
)
@output_option
def tokenize(dataset: str | None, like: str | None, **options: Any) -> None:
    """Learn a vocabulary and turn a dataset's text into ids.

    All the columns of text share one vocabulary, and any word survives the trip to ids and back.
    DATASET is read from stdin if it is left out.
    """
    from s2s.stages.tokenize import tokenize

    path = artifact_path(dataset)
    like = None if like is None else artifact_path(like)
    emit(tokenize(path, like=like, **options))
