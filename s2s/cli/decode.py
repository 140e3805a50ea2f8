"""`s2s decode`."""

import gc
from typing import Any

import click

from s2s.cli.options import (
    Command,
    Many,
    device_option,
    encoding_option,
    output_option,
    threads_option,
)
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.search_options import search_options
from s2s.cli.training_options import precision_option

_FOR_LOADING = ("ensemble", "precision", "device", "threads")


@click.command(cls=Command)
@click.argument("model", required=False)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--data", metavar="DATASET", help="[default: the one that the model was trained on]")
@click.option("--split", metavar="NAME", help="Of the dataset.  [default: test]")
@click.option("--target-lang", metavar="LANG", help="For a model with several target languages.")
@click.option(
    "--to", type=click.Choice(["text", "jsonl"]), help="What a filter prints.  [default: text]"
)
@search_options
@click.option("--ensemble", cls=Many, metavar="MODEL...", help="Average with these models.")
@click.option("--targets", metavar="FILE", help="Score these lines as the outputs.")
@click.option("--references", is_flag=True, default=None, help="Score the dataset's targets.")
@click.option(
    "--score/--no-score",
    default=None,
    help="Have a language model score lines, or continue them.  [default: score a dataset's]",
)
@click.option(
    "--context",
    type=click.Choice(["line", "running"]),
    help="Score lines apart, or as one text.  [default: line; on a dataset, as in training]",
)
@click.option("--shard", metavar="I/N", help="Take every Nth row, starting at row I, from 0.")
@precision_option
@encoding_option
@device_option
@threads_option
@output_option
def decode(
    model: str | None,
    files: tuple[str, ...],
    data: str | None,
    split: str | None,
    to: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Run a model on text or on a dataset.

    `decode MODEL [FILE]...` is a filter: one line out for each line in. With --data, --split or
    -o, it writes hypotheses for `score` instead. If MODEL is left out, it is read from stdin, and
    its test split is decoded.
    """
    options = {name: value for name, value in options.items() if value is not None}
    on_dataset = data is not None or split or "references" in options
    if not (model in (None, "-") or files or on_dataset):
        files = ("-",)
    others = [options.get("targets"), options.get("glossary"), *options["ensemble"]]
    if [model or "-", data, *files, *others].count("-") > 1:
        raise click.UsageError("only one input can come from stdin")
    filtering = files and not on_dataset and not output
    if to and not filtering:
        raise click.UsageError(
            "--to is for a filter: give MODEL and text, without --data, --split or -o"
        )
    if to == "text" and "confidence" in options:
        raise click.UsageError("--confidence needs --to jsonl")
    path = artifact_path(model)
    data = None if data is None else artifact_path(data)
    options["ensemble"] = [artifact_path(other) for other in options["ensemble"]]

    gc.disable()  # Until there is an answer: starting up makes many objects, and no garbage.
    from s2s.stages.decode import decode, decode_lines
    from s2s.stages.load import load

    if filtering:
        loaded = load(path, **{name: options.pop(name) for name in _FOR_LOADING if name in options})
        as_json = to == "jsonl" or "confidence" in options
        for line in decode_lines(loaded, files, as_json=as_json, **options):
            emit(line)
            if not gc.isenabled():
                gc.freeze()
                gc.enable()
    else:
        gc.enable()
        emit(decode(path, files, data=data, split=split, output=output, **options))
