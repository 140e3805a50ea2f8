"""`s2s decode`."""

import json
from typing import Any

import click

from s2s.cli.options import Command, device_option, encoding_option, output_option, threads_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.training_options import precision_option


@click.command(cls=Command)
@click.argument("model", required=False)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--data", metavar="DATASET", help="[default: the one that the model was trained on]")
@click.option("--split", metavar="NAME", help="Of the dataset.  [default: test]")
@click.option("--beam", type=int, metavar="N", help="1 is greedy search.  [default: 5]")
@click.option("--target-lang", metavar="LANG", help="For a model with several target languages.")
@click.option(
    "--to", type=click.Choice(["text", "jsonl"]), help="What a filter prints.  [default: text]"
)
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
    piped = model in (None, "-")
    if piped + (data == "-") + files.count("-") > 1:
        raise click.UsageError("only one input can come from stdin")
    if not (piped or files or data is not None or split):
        files = ("-",)
    filtering = files and data is None and not split and not output
    if to and not filtering:
        raise click.UsageError(
            "--to is for a filter: give MODEL and text, without --data, --split or -o"
        )
    options = {name: value for name, value in options.items() if value is not None}
    path = artifact_path(model)
    if filtering:
        _filter(path, files, to == "jsonl", **options)
        return
    data = None if data is None else artifact_path(data)

    from s2s.stages.decode import decode

    emit(decode(path, files, data=data, split=split, output=output, **options))


def _filter(
    path: str,
    files: tuple[str, ...],
    as_json: bool,
    encoding: str,
    target_lang: str | None = None,
    **options: Any,
) -> None:
    from s2s.stages.load import DEFAULT_BEAM, load
    from s2s.store.lines import one_line, read_line_blocks

    beam = options.pop("beam", DEFAULT_BEAM)
    model = load(path, **options)
    for file in files:
        for lines in read_line_blocks(file, encoding):
            outputs = model.outputs(model.task.rows_of(lines, target_lang), beam)
            for output, line in zip(outputs, lines, strict=True):
                row = {model.task.schema.input: line, "output": output.text, "score": output.score}
                emit(json.dumps(row, ensure_ascii=False) if as_json else one_line(output.text))
