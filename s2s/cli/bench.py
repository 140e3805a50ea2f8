"""`s2s bench`."""

import json
from dataclasses import asdict
from typing import Any

import click

from s2s.cli.layout import columns
from s2s.cli.options import Command, json_option
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.training_options import training_options


@click.group()
def bench() -> None:
    """Measure speed on your data and hardware."""


@bench.command(cls=Command)
@click.argument("dataset", required=False)
@training_options
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    metavar="N",
    help="Updates to time.",
)
@json_option
def train(dataset: str | None, as_json: bool, **options: Any) -> None:
    """Time training on a tokenized dataset, and keep nothing.

    DATASET is read from stdin if it is left out.
    """
    path = artifact_path(dataset)

    from s2s.bench.train import bench_train

    speed = bench_train(path, **options)
    spread = (
        f"{min(speed.windows):,.0f} to {max(speed.windows):,.0f} in {len(speed.windows)} windows"
    )
    table = [
        ("target tokens a second", f"{speed.tokens_per_second:,.0f} ({spread})"),
        (
            "updates",
            f"{speed.steps} of {speed.tokens_per_step:,.0f} tokens, with {speed.optimizer}",
        ),
        ("parameters", f"{speed.parameters:,}"),
        ("peak memory", f"{speed.peak_memory_mb:,.0f} MB"),
        ("hardware", speed.hardware),
    ]
    emit(*([json.dumps(asdict(speed))] if as_json else columns(table)))
