"""`s2s tune`."""

from typing import Any

import click

from s2s.cli.options import Command, device_option, encoding_option, output_option, threads_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.search_options import bundled_options, one_from_stdin, with_piped_models
from s2s.cli.training_options import precision_option


@click.command(cls=Command)
@click.argument("model", required=False)
@click.option("--data", metavar="DATASET", help="[default: the one that the model was trained on]")
@click.option("--split", metavar="NAME", help="To tune on.  [default: valid]")
@click.option(
    "--rows", type=click.IntRange(min=1), metavar="N", help="Of it, at most.  [default: 1000]"
)
@bundled_options
@precision_option
@encoding_option
@device_option
@threads_option
@output_option
def tune(model: str | None, data: str | None, **options: Any) -> None:
    """Bundle a language model, a lexicon or hotwords with a speech model.

    --lm-weight and --word-bonus are tuned for the lowest WER, unless they are given. The new
    model's folder alone then decodes that way. MODEL is read from stdin if it is left out.
    """
    one_from_stdin(options, model or "-", data)
    path, data = artifact_path(model), None if data is None else artifact_path(data)
    options = {
        name: value for name, value in with_piped_models(options).items() if value is not None
    }

    from s2s.stages.tune import tune

    emit(tune(path, data=data, **options))
