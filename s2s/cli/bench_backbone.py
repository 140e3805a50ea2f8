"""`s2s bench backbone`."""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.bench_report import Report, reported
from s2s.cli.options import Command, Many, device_option, threads_option
from s2s.cli.pipe import artifact_path
from s2s.cli.training_options import precision_option

if TYPE_CHECKING:
    from s2s.bench.backbone import Row

_counts = partial(click.option, cls=Many, type=click.IntRange(min=1), metavar="N...")


@click.command(cls=Command)
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option(
    "--mode",
    type=click.Choice(["inference", "training"]),
    default="inference",
    show_default=True,
    help="Time a forward pass, or a forward and a backward one.",
)
@_counts("--batch-sizes", help="Each is timed at each length.  [default: the mode's usual shapes]")
@_counts("--lengths", help="Tokens in each sequence.")
@click.option(
    "--passes",
    type=click.IntRange(min=1),
    default=3,
    metavar="N",
    show_default=True,
    help="The fewest timed passes.",
)
@click.option("--peer/--no-peer", default=True, help="Time transformers too, if it is installed.")
@click.option("--csv", type=click.Path(dir_okay=False, path_type=Path), help="Also write a table.")
@precision_option
@device_option
@threads_option
@reported
def backbone(models: tuple[str, ...], csv: Path | None, **options: Any) -> Report:
    """Time the bodies of text models on random tokens, beside transformers.

    MODEL is read from stdin if it is left out.
    """
    if csv and not csv.parent.is_dir():
        raise click.UsageError(f"--csv {csv}: there is no folder {csv.parent}")
    paths = [artifact_path(model) for model in models or [None]]

    from s2s.bench.backbone import bench_backbone

    speed = bench_backbone(paths, **{k: v for k, v in options.items() if v is not None})
    if csv:
        speed.write_csv(csv)
    table = [["model", "batch", "length", "system", "latency, ms", "memory, MB", ""]]
    for _, rows in groupby(
        speed.rows, lambda row: (row.model, row.batch_size, row.sequence_length)
    ):
        ours, *peers = rows
        table += [_cells(ours, None), *(_cells(peer, ours) for peer in peers)]
    return speed, [*table, [speed.hardware, *[""] * 6]]


def _cells(row: "Row", ours: "Row | None") -> list[str]:
    names = [row.model, str(row.batch_size), str(row.sequence_length)]
    names = [*([""] * 3 if ours else names), f"{row.system}, {row.precision}"]
    if row.latency is None:
        return [*names, "", "", f"failed: {row.failure}"]
    ratio = f"{row.latency / ours.latency:.2f}x the time" if ours and ours.latency else ""
    return [*names, f"{1000 * row.latency:,.1f}", f"{row.memory:,.0f}", ratio]
