"""The options that say what to train and how, which `train` and `bench train` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from s2s.cli.options import device_option, threads_option
from s2s.cli.pipe import artifact_path

precision_option = click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "tf32", "bf16", "fp16", "int16", "int8"]),
    help="Of matrix products.  [default: auto, the fastest of 16 bits or more]",
)
procs_option = click.option(
    "--procs", type=int, metavar="N", help="Processes on this machine.  [default: every GPU, or 1]"
)
zero_option = click.option(
    "--zero",
    type=click.IntRange(0, 3),
    default=0,
    metavar="0..3",
    help="The ZeRO stage.  [default: 0]",
)

_OPTIONS = [
    click.option(
        "--model",
        metavar="PRESET|MODEL",
        help="Such as transformer-small, lstm or ngram; or a model to fine-tune.  "
        "[default: to suit the corpus]",
    ),
    click.option("--config", metavar="FILE", help="Settings in YAML."),
    click.option("--set", "words", multiple=True, metavar="KEY=VALUE", help="One setting."),
    click.option("--seed", type=int, metavar="N", help="[default: 1]"),
    click.option(
        "--optimizer",
        metavar="NAME",
        help="muon, adamw, adam, sgd, adagrad, rmsprop or novograd.  "
        "[default: muon; with --zero, adamw]",
    ),
    click.option(
        "--batch-tokens",
        type=int,
        metavar="N",
        help="Target tokens in an update.  [default: to suit the corpus]",
    ),
    precision_option,
    device_option,
    threads_option,
]


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` the arguments model, config, settings, device and threads."""

    @functools.wraps(command)
    def with_settings(words: tuple[str, ...], **options: Any) -> None:
        from s2s.store.settings import read_settings

        named = {
            key: options.pop(key) for key in ("seed", "optimizer", "batch_tokens", "precision")
        }
        given = {key: value for key, value in named.items() if value is not None}
        if options["model"] is not None:
            options["model"] = artifact_path(options["model"])
        command(settings=read_settings(None, words) | given, **options)

    for option in reversed(_OPTIONS):
        option(with_settings)
    return with_settings
