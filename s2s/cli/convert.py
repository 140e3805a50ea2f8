"""`s2s convert`."""

import click

from s2s.cli.options import Command
from s2s.cli.pipe import artifact_path, emit


@click.command(cls=Command)
@click.argument("model", required=False)
@click.option(
    "--to",
    type=click.Choice(["s2s"]),
    default="s2s",
    show_default=True,
    help="The format to write.",
)
@click.option(
    "-o", "--output", metavar="DIR", help="Where to write.  [default for imports: under $S2S_CACHE]"
)
def convert(model: str | None, to: str, output: str | None) -> None:
    """Import a pretrained T5, BART, Marian or GPT-2 model.

    MODEL is hf:NAME[@REVISION] or a Hugging Face folder, and is read from stdin if it is left out.

    \b
      s2s convert hf:google-t5/t5-small -o t5
    """
    from s2s.stages.convert import convert

    emit(convert(artifact_path(model), to=to, output=output))
