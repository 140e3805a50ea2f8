"""`s2s convert`."""

import click

from s2s.cli.options import Command
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("model", required=False)
@click.option(
    "--to",
    type=click.Choice(["s2s", "ctranslate2", "onnx", "arpa"]),
    default="s2s",
    show_default=True,
    help="The format to write.",
)
@click.option(
    "-o", "--output", metavar="DIR", help="Where to write.  [default for imports: under $S2S_CACHE]"
)
def convert(model: str | None, to: str, output: str | None) -> None:
    """Import a T5, BART, Marian, GPT-2 or ARPA model, or export a model.

    MODEL is hf:NAME[@REVISION], a Hugging Face folder, an ARPA file, a model or a run. It is read
    from stdin if it is left out. Transformers export to CTranslate2 and ONNX, and n-gram models
    to ARPA.

    \b
      s2s convert hf:google-t5/t5-small -o t5
      s2s convert my-model --to ctranslate2 -o my-model-ct2
      s2s convert 3-gram.arpa.gz -o my-ngram
    """
    from s2s.stages.convert import convert

    emit(convert(artifact_path(model), to=to, output=output))
