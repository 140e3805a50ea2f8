"""`s2s serve`."""

import json
from functools import partial
from typing import Any

import click

from s2s.cli.options import Command, Many, device_option, encoding_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.search_options import search_options
from s2s.cli.token import read_token, token_option
from s2s.cli.training_options import precision_option

_FOR_LOADING = ("ensemble", "precision", "device", "threads")
_count = partial(click.option, type=click.IntRange(min=1), metavar="N")


def _setting(flag: str, metavar: str, default: Any, text: str) -> Any:
    """`ServeSettings` checks the value and holds the default, but is slow to import."""
    return click.option(flag, metavar=metavar, help=f"{text}  [default: {default}]")


@click.command(cls=Command)
@click.argument("models", nargs=-1, metavar="[[NAME=]MODEL]...")
@click.option("--name", metavar="NAME", help="What clients call it.  [default: its folder's]")
@_setting("--host", "ADDRESS", "127.0.0.1", "Beyond loopback, it needs a token or --no-token.")
@_setting("--grpc-port", "N", 8001, "For Triton's protocol. 0 is any free port.")
@_setting("--http-port", "N", 8000, "For KServe, OpenAI's protocol and curl.")
@_setting("--metrics-port", "N", 8002, "For Prometheus.")
@token_option
@click.option("--no-token", is_flag=True, help="Let in anyone who can reach --host.")
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate, for all three ports.")
@click.option("--tls-key", metavar="FILE", help="Its key.")
@_count("--instances", help="Processes for each model.  [default: one a GPU, or by the cores]")
@_count("--threads", help="For each instance.  [default: its share of the cores]")
@_count("--front-ends", help="Processes that speak to clients.  [default: one for 4 cores]")
@_count("--max-batch", help="Chunks, lines or files.  [default: by the model and the device]")
@_setting("--queue-delay", "SECONDS", 0.001, "How long work waits for more to join its batch.")
@_setting("--max-channels", "N", 4096, "Open sequences, for each model.")
@_setting("--idle-limit", "SECONDS", 5, "Close a sequence that sends nothing for this long.")
@_setting("--chunk-size", "N", 8160, "The most samples in a chunk.")
@_setting("--max-queue", "N", 1024, "Chunks, and lines or files, that may wait in each front end.")
@_setting("--max-message-mb", "N", 32, "The largest request.")
@_setting("--max-seconds", "SECONDS", 3600, "The most audio in a sequence or a file.")
@_setting("--drain-seconds", "SECONDS", 25, "How long open work may go on after SIGTERM.")
@click.option("--lattices/--no-lattices", default=True, help="Offer the output RAW_LATTICE.")
@click.option("--target-lang", metavar="LANG", help="For requests that name none.")
@search_options
@click.option("--ensemble", cls=Many, metavar="MODEL...", help="Average with these models.")
@precision_option
@encoding_option
@device_option
def serve(models: tuple[str, ...], name: str | None, token_file: str | None, **given: Any) -> None:
    """Serve models over gRPC and HTTP, to Triton's clients, OpenAI's and curl.

    Once every model is warm, it prints its addresses as one line of JSON. MODEL is read from stdin
    if it is left out. The options of the search apply to every model.
    """
    from s2s.serve.server import Server
    from s2s.serve.settings import Served, ServeSettings, named

    given = {key: value for key, value in given.items() if value not in (None, ())}
    own = {key: given.pop(key) for key in ServeSettings.model_fields if key in given}
    settings = ServeSettings.parse(own | {"token": read_token(token_file)})
    loading = {key: given.pop(key) for key in _FOR_LOADING if key in given}
    if name and len(models) > 1:
        raise click.UsageError("--name is for one model; name each of several as NAME=MODEL")
    pairs = [named(artifact_path(model)) for model in models or ["-"]]
    pairs = [named(f"{name}={path}") for _, path in pairs] if name else pairs
    served = [Served(own, artifact_path(path), loading, given) for own, path in pairs]

    with Server(served, settings) as server:
        emit(json.dumps(server.addresses | {"models": [model.name for model in served]}))
        server.watch()
