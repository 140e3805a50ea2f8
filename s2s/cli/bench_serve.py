"""`s2s bench serve`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.bench_report import Report, reported
from s2s.cli.options import Command
from s2s.cli.pipe import artifact_path, emit
from s2s.cli.token import read_token, token_option

if TYPE_CHECKING:
    from s2s.bench.serve import ServingSpeed

_count = partial(click.option, type=click.IntRange(min=1), metavar="N", show_default=True)
_seconds = partial(click.option, type=click.FloatRange(1e-3, 1e6), metavar="SECONDS")


@click.command(cls=Command)
@click.argument("data", required=False, metavar="[DATASET|WAV_SCP]")
@click.option("--url", default="localhost:8001", show_default=True, help="The server's gRPC port.")
@click.option("--model", metavar="NAME", help="[default: the server's only one]")
@click.option("--split", metavar="NAME", help="Of the dataset.  [default: test]")
@_count("--max-utterances", default=500, help="Use only the first N, which are held in memory.")
@_count("--streams", default=16, help="Users, who each say one utterance after another.")
@click.option("--real-time", is_flag=True, help="Send audio as it is spoken, and not flat out.")
@_count("--iterations", help="Passes over the utterances.  [default: one, or one for each user]")
@_seconds("--duration", help="Replay them for this long instead.")
@_seconds("--ramp", help="In real time, users join over this long first.  [default: 5]")
@_seconds("--find-max", help="Search for the most real-time streams with this p99 latency.")
@_count("--chunk-size", help="Samples in a chunk.  [default: the server's]")
@click.option("--lattices/--no-lattices", default=True, help="Ask for RAW_LATTICE too.")
@click.option("--partials", is_flag=True, help="Ask for the text so far with every chunk.")
@click.option(
    "--print", "show", type=click.Choice(["final", "partial"]), help="Print text as it comes."
)
@_count("--procs", help="Client processes.  [default: one for 1,500 streams]")
@_count("--connections", default=4, help="In each process.")
@click.option("--metrics-url", metavar="URL", help="Report the server's batches and CPU use too.")
@token_option
@click.option("--tls", is_flag=True, help="Connect with TLS.")
@click.option("--tls-ca", metavar="FILE", help="The same, trusting this PEM certificate.")
@reported
def serve(data: str | None, token_file: str | None, show: str | None, **options: Any) -> Report:
    """Load a running server with streams of speech, and report RTFx, latency and WER.

    It speaks Triton's protocol. DATASET is read from stdin if it is left out.
    """
    if show and click.get_current_context().params["as_json"]:
        raise click.UsageError("give --print or --json, not both")
    path, options["partials"] = artifact_path(data), options["partials"] or show == "partial"

    from s2s.serve.server import require_extra

    require_extra()
    from s2s.bench.serve import bench_serve

    def heard(name: str, text: str, final: bool) -> None:
        if final or show == "partial":
            emit(f"{name}\t{'final' if final else 'partial'}\t{text}")

    speed = bench_serve(
        path, token=read_token(token_file), heard=heard if show else None, **options
    )
    return speed, _table(speed)


def _table(speed: "ServingSpeed") -> list[tuple[str, str]]:
    run, client, server = speed.run, speed.run.client, speed.run.server
    latency = ", ".join(f"{name} {1000 * it:,.1f} ms" for name, it in run.latency.items())
    pace = "in real time" if speed.workload["real_time"] else "flat out"
    tried = (f"{it.streams:,}: {it.verdict()}" for it in speed.trials)
    rows = {
        "most streams": speed.trials and f"{speed.most_streams:,} (of {'; '.join(tried)})",
        "streams": f"{run.streams:,} {pace}, for {run.seconds:,.1f} s",
        "RTFx": f"{run.rtfx:,.1f} seconds of audio a second",
        "latency": latency,
        "utterances": f"{run.answered:,} answered, {run.refused:,} refused, {run.failed:,} failed",
        "wer": run.wer is not None and f"{run.wer:.2f}",
        "client": f"{client['cores']:.2f} cores, {client['us_per_chunk']:,.0f} µs a chunk"
        + ("" if run.kept_pace else "; IT COULD NOT KEEP PACE"),
        "server": ", ".join(f"{name.replace('_', ' ')} {it:,.2f}" for name, it in server.items()),
        "hardware": speed.hardware,
    }
    return [(name, text) for name, text in rows.items() if isinstance(text, str) and text]
