"""`s2s convert`."""

import click

from s2s.cli.options import Command
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("model", required=False)
@click.option(
    "--to",
    type=click.Choice(["s2s", "ctranslate2", "onnx"]),
    default="s2s",
    show_default=True,
    help="The format to write.",
)
@click.option(
    "-o", "--output", metavar="DIR", help="Where to write.  [default for imports: under $S2S_CACHE]"
)
def convert(model: str | None, to: str, output: str | None) -> None:
    """Import a pretrained T5, BART, Marian or GPT-2 model, or export a Transformer.

    MODEL is hf:NAME[@REVISION], a Hugging Face folder, a model or a run. It is read from stdin if
    it is left out.

    \b
      s2s convert hf:google-t5/t5-small -o t5
      s2s convert my-model --to ctranslate2 -o my-model-ct2
    """
    from s2s.stages.convert import convert

    emit(convert(artifact_path(model), to=to, output=output))
