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
from s2s.cli.pipe import artifact_path, emit, emits_to_terminal, require_piped_input, results_stream
from s2s.cli.search_options import one_from_stdin, search_options, with_piped_models
from s2s.cli.training_options import precision_option
from s2s.errors import S2SError
from s2s.report.files import STDOUT

_FOR_LOADING = ("ensemble", "precision", "device", "threads")


@click.command(cls=Command)
@click.argument("model", required=False)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--data", metavar="DATASET", help="[default: the one that the model was trained on]")
@click.option("--split", metavar="NAME", help="Of the dataset.  [default: test]")
@click.option("--target-lang", metavar="LANG", help="For a model with several target languages.")
@click.option(
    "--to",
    type=click.Choice(["text", "jsonl", "srt", "vtt", "ctm"]),
    help="What is printed; with -o, what the folder holds too.  [default: text]",
)
@click.option(
    "--wav",
    metavar="PATH",
    help="Where a voice speaks: one FILE.wav, - for stdout, or a folder with a file for each line.",
)
@search_options
@click.option("--lattices", metavar="FILE", help="Write word lattices, as a Kaldi archive.")
@click.option("--ensemble", cls=Many, metavar="MODEL...", help="Average with these models.")
@click.option("--targets", metavar="FILE", help="Score these lines, or align them with audio.")
@click.option("--references", is_flag=True, default=None, help="The same, with a dataset's.")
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
    wav: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Run a model on text, audio or a dataset.

    `decode MODEL [FILE]...` is a filter: one line out for each line of text, or each file of
    audio. With --data, --split or -o, it writes hypotheses for `score` instead, unless --to alone
    asks to print them. A voice speaks into --wav, and prints each file's path.
    If MODEL is left out, it is read from stdin, and its test split is decoded.
    """
    options = {name: value for name, value in options.items() if value is not None}
    on_dataset = data is not None or split or "references" in options
    if not (model in (None, "-") or files or on_dataset):
        files = ("-",)
    one_from_stdin(options, model or "-", data, *files, options.get("targets"))
    if wav is not None and output:
        raise click.UsageError("give --wav for files to play, or -o for hypotheses, not both")
    if wav in STDOUT and emits_to_terminal():
        raise click.UsageError("--wav - writes audio to stdout; pipe it to a player or a file")
    filtering = not output and (to or wav is not None or (files and not on_dataset))
    more = [name for name in ("confidence", "times") if name in options]
    if to == "text" and more and not output:
        raise click.UsageError(f"--{more[0]} needs --to jsonl")
    path = artifact_path(model)
    options |= {"data": None if data is None else artifact_path(data), "split": split}
    options = with_piped_models(options)

    gc.disable()  # Until there is an answer: starting up makes many objects, and no garbage.
    from s2s.stages.decode import decode, decode_lines
    from s2s.stages.decode_outputs import Failures
    from s2s.stages.load import load

    if not filtering:
        gc.enable()
        emit(hypotheses := decode(path, files, to=to, output=output, **options))
        if failed := hypotheses.manifest.details.get("failed"):
            raise S2SError(f"{Failures.error(failed)}; the column `error` says why")
        return
    loaded = load(path, **{name: options.pop(name) for name in _FOR_LOADING if name in options})
    if loaded.hears:  # Its answer may be an hour away.
        _collect_garbage()
    if loaded.hears and "-" in files:
        require_piped_input()
    options["wav"] = results_stream() if wav in STDOUT else wav
    for line in decode_lines(loaded, files, to=to or ("jsonl" if more else "text"), **options):
        emit(line)
        _collect_garbage()


def _collect_garbage() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
