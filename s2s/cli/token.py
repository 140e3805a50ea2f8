"""The bearer token that `serve` asks for, and `bench serve` gives."""

import os
from pathlib import Path

import click

from s2s.errors import S2SError

token_option = click.option(
    "--token-file", metavar="FILE", help="Holds the bearer token.  [default: $S2S_TOKEN]"
)


def read_token(file: str | None) -> str | None:
    """Never from the command line, which every user of the machine can see."""
    if file is None and "S2S_TOKEN" not in os.environ:
        return None
    given = os.environ["S2S_TOKEN"] if file is None else Path(file).read_text("utf-8", "replace")
    if not (token := given.strip()) or not (token.isascii() and token.isprintable()):
        raise S2SError(f"{file or 'S2S_TOKEN'}: a token is one line of ASCII, and not empty")
    return token
