"""`s2s bench`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.bench_backbone import backbone
from s2s.cli.bench_report import Report, reported
from s2s.cli.bench_serve import serve
from s2s.cli.options import (
    Command,
    Many,
    device_option,
    encoding_option,
    threads_option,
)
from s2s.cli.pipe import artifact_path
from s2s.cli.search_options import one_from_stdin, search_options, with_piped_models
from s2s.cli.training_options import precision_option, training_options

if TYPE_CHECKING:
    from s2s.bench.decode import DecodingSpeed

_count = partial(click.option, type=click.IntRange(min=1), metavar="N", show_default=True)
_amount = partial(click.option, type=click.FloatRange(1e-6, 1e6), metavar="X", show_default=True)


@click.group()
def bench() -> None:
    """Measure speed on your data and hardware."""


bench.add_command(backbone)
bench.add_command(serve)


@bench.command(cls=Command)
@click.argument("dataset", required=False)
@training_options
@_count("--steps", default=50, help="Updates to time.")
@reported
def train(dataset: str | None, **options: Any) -> Report:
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
    return speed, table


@bench.command(cls=Command)
@click.argument("dataset", required=False)
@training_options
@click.option(
    "--procs",
    cls=Many,
    type=click.IntRange(min=1),
    metavar="N...",
    help="[default: 1, 2, 4 and so on, up to the GPUs or cores]",
)
@_count("--steps", default=20, help="Updates to time.")
@_count("--rounds", default=3, help="Times that each count of processes is run, in turn.")
@_amount("--link-gbps", default=100.0, help="For the projection: each link's gigabits a second.")
@_amount("--gpu-speed", default=1.0, help="For the projection: a GPU's speed, in processes here.")
@reported
def scaling(dataset: str | None, **options: Any) -> Report:
    """Time training on more and more processes, and project it to 64 GPUs.

    The global batch stays the same. On a CPU, each process has --threads threads, by default one.
    DATASET is read from stdin if it is left out.
    """
    path = artifact_path(dataset)

    from s2s.bench.scaling import bench_scaling

    found = bench_scaling(path, **options)
    projection = found.projection
    measured = [
        (
            f"measured, {row.processes} process{'es' * (row.processes > 1)}",
            f"{row.tokens_per_second:,.0f} tokens/s, {row.speedup:.2f}x, {row.efficiency:.0%} "
            f"efficient; compute {row.compute:.1%}, communication {row.communication:.1%}, "
            f"data wait {row.data_wait:.1%}",
        )
        for row in found.measured
    ]
    assumed = (
        f"{projection.link_gbps:g} Gbit/s links; each GPU {projection.gpu_speed:g}x one process "
        f"here, with {found.tokens_per_step:,.0f} tokens of each update"
    )
    projected = [
        (f"projected, {row.gpus} GPUs", f"{row.speedup:.1f}x, {row.efficiency:.0%} efficient")
        for row in projection.rows
    ]
    each = ("each process", found.hardware)
    return found, [*measured, each, ("NOT MEASURED, but assuming", assumed), *projected]


@bench.command(cls=Command)
@click.argument("model", required=False)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--data", metavar="DATASET", help="[default: the one that the model was trained on]")
@click.option("--split", metavar="NAME", help="Of the dataset.  [default: test]")
@click.option("--ref", metavar="FILE", help="References.  [default: the dataset's]")
@click.option("--target-lang", metavar="LANG", help="For a model with several target languages.")
@_count("--passes", default=3, help="Timed passes over the input.")
@_count("--max-lines", help="Use only the first N lines.")
@_count("--latency-lines", default=100, help="Lines to time one at a time.")
@search_options
@click.option("--ensemble", cls=Many, metavar="MODEL...", help="Average with these models.")
@precision_option
@encoding_option
@device_option
@threads_option
@reported
def decode(model: str | None, files: tuple[str, ...], data: str | None, **options: Any) -> Report:
    """Time decoding, score its output, and keep nothing.

    It decodes the files, or else a dataset's split. MODEL is read from stdin if it is left out.
    """
    one_from_stdin(options, model or "-", data, *files, options["ref"])
    path, data = artifact_path(model), None if data is None else artifact_path(data)
    options = with_piped_models(options)
    options = {name: value for name, value in options.items() if value is not None}

    from s2s.bench.decode import bench_decode

    speed = bench_decode(path, files, data=data, **options)
    return speed, _decoding_table(speed)


def _decoding_table(speed: "DecodingSpeed") -> list[tuple[str, str]]:
    passes = speed.measures["rtfx"].samples if speed.rtfx else speed.passes
    spread = f"{min(passes):,.0f} to {max(passes):,.0f} in {len(passes)} passes"
    spread = spread if len(passes) > 1 else "one pass"
    latency = ", ".join(f"{rank} {time:,.1f} ms" for rank, time in speed.latency_ms.items())
    first = f"then {speed.first_line_seconds:.2f} s for the first line"
    gpu = f", and {speed.peak_gpu_memory_mb:,.0f} MB on the GPU" if speed.peak_gpu_memory_mb else ""
    beam = speed.search.get("beam")
    search = (
        "sampling" if speed.search.get("sample") else f"beam {beam}" if beam else "the usual search"
    )
    rate, unit = ("target tokens a second", f"{speed.tokens_per_second:,.0f} ({spread})"), "line"
    size = f"{speed.lines:,} lines, to {speed.tokens:,} tokens by {search}"
    if speed.rtfx:
        rate, unit = ("RTFx", f"{speed.rtfx:,.1f} seconds of audio a second ({spread})"), "clip"
        size = f"{speed.lines:,} clips of {speed.audio_seconds:,.1f} s in all, by {search}"
    return [
        rate,
        (f"{unit}s a second", f"{speed.lines_per_second:,.1f}"),
        (f"one-{unit} latency", f"{latency} (over {speed.latency_lines:,})"),
        ("load time", f"{speed.load_seconds:.2f} s, {first}"),
        ("peak memory", f"{speed.peak_memory_mb:,.0f} MB{gpu}"),
        *((name, f"{it['score']:.2f} ({it['signature']})") for name, it in speed.quality.items()),
        ("input", size),
        ("hardware", speed.hardware),
    ]
