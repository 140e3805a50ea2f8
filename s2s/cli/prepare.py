"""`s2s prepare`."""

from typing import Any

import click

from s2s.cli.options import Command, Many, encoding_option, output_option
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("task")
@click.option("--train", cls=Many, metavar="PATH...", help="The training corpora.")
@click.option("--valid", cls=Many, metavar="PATH...", help="[default: held out from --train]")
@click.option("--test", cls=Many, metavar="PATH...", help="[default: held out from --train]")
@click.option(
    "--langs",
    cls=Many,
    metavar="SRC-TGT...",
    help="The directions, such as en-de. Files are then paired by name, in any order.",
)
@click.option(
    "--columns",
    cls=Many,
    metavar="NAME...",
    help="A table's source and target columns, or its text column; by name or by number from 1.",
)
@click.option(
    "--format",
    metavar="NAME",
    help="text, tsv, csv, jsonl, tmx, sgml or wmt-xml.  [default: by suffix]",
)
@encoding_option
@click.option(
    "--max-length",
    type=int,
    metavar="N",
    help="Drop training rows with more characters on a side; 0 keeps all.  "
    "[default: 2000; for lm, 0]",
)
@click.option(
    "--max-ratio",
    type=float,
    metavar="X",
    help="Drop training pairs with one side over X times the other; 0 keeps all.  [default: 4]",
)
@click.option(
    "--held-out",
    type=int,
    metavar="N",
    help="Sources, or lines, for each missing split.  [default: 5%, up to 2000]",
)
@click.option("--drop-duplicates", is_flag=True, help="Keep one of each repeated training row.")
@click.option(
    "--drop-overlap", is_flag=True, help="Drop training rows whose input is in valid or test."
)
@output_option
def prepare(task: str, **options: Any) -> None:
    """Read raw corpora into a dataset.

    TASK is translate or lm. A PATH is a file (gz, xz and bz2 too), a pipe, a URL, a dataset, or
    the hypotheses that decode wrote. For translate, plain files come in source, target pairs.

    \b
      s2s prepare translate --train train.en train.de --test test.tsv
      s2s prepare lm --train books/*.txt
    """
    from s2s.stages.prepare import prepare

    if not any(options[split] for split in ("train", "valid", "test")):
        options["train"] = [artifact_path(None)]
    emit(prepare(task, **{name: value for name, value in options.items() if value is not None}))
