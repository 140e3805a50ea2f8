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
@click.option("--input", metavar="KIND", help="For classify: text or audio.  [default: detected]")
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
    help="A table's source and target; its text; its one or two texts and its label; its words and "
    "tags; or its audio, its text or label, and its speaker. By name or by number from 1.",
)
@click.option(
    "--format",
    metavar="NAME",
    help="tsv, csv or jsonl; for text, also text, tmx, sgml or wmt-xml; for labels, lines or "
    "fasttext; for tags, conll; for audio, also kaldi, sphinx, "
    "librispeech, lhotse or folder.  [default: detected]",
)
@encoding_option
@click.option(
    "--max-length",
    type=int,
    metavar="N",
    help="Drop training rows with more characters on a side; 0 keeps all.  "
    "[default: 2000 for translate, otherwise 0]",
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
    help="Sources, lines, texts or clips for each missing split.  [default: 5%, up to 2000]",
)
@click.option("--drop-duplicates", is_flag=True, help="Keep one of each repeated training row.")
@click.option(
    "--drop-overlap", is_flag=True, help="Drop training rows whose input is in valid or test."
)
@click.option("--audio", metavar="PATH", help="The folder or tar where a list's paths start.")
@click.option(
    "--names",
    metavar="PATTERN",
    help="What the names of audio files say, such as '{label}_{speaker}_{take}'.",
)
@click.option(
    "--channel",
    type=int,
    metavar="N",
    help="The channel, from 0, of recordings whose corpus names none.  [default: their mix]",
)
@click.option(
    "--max-rejected",
    type=float,
    metavar="PERCENT",
    help="Fail if more of a corpus of audio is missing, unreadable or unfit.  [default: 10]",
)
@click.option(
    "--allow-commands", is_flag=True, help="Run the shell commands in Kaldi and Lhotse lists."
)
@output_option
def prepare(task: str, **options: Any) -> None:
    """Read raw corpora into a dataset.

    TASK is translate, lm, asr, tts, classify or tag. A PATH is a file (gz, xz and bz2 too), a pipe,
    a URL, a dataset, or the hypotheses that decode wrote. For translate, plain files come in
    source, target pairs. For audio, labels and tags, it may also be a folder, a tar, or a part of
    one: corpus.tar/dev.

    \b
      s2s prepare translate --train train.en train.de --test test.tsv
      s2s prepare lm --train books/*.txt
      s2s prepare asr --train train-clean-100.tar.gz --test kaldi/data/test
      s2s prepare classify --train speech_commands/
      s2s prepare classify --train reviews.csv
      s2s prepare tag --train train.conll --valid dev.conll --test test.conll
    """
    from s2s.stages.prepare import prepare

    if not any(options[split] for split in ("train", "valid", "test")):
        options["train"] = [artifact_path(None)]
    emit(prepare(task, **{name: value for name, value in options.items() if value is not None}))
