"""A running server's throughput, latency and accuracy, under streams of speech."""

import logging
import math
import multiprocessing
import queue
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from s2s.bench import serve_users
from s2s.bench.result import Measure, Result
from s2s.bench.serve_speech import Row, as_speech, read_rows
from s2s.bench.serve_target import Speech, Target
from s2s.bench.serve_users import Load, Tally
from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.schema import ID, TEXT
from s2s.store.artifact import PathLike
from s2s.store.manifest import hash_value

log = logging.getLogger(__name__)

PERCENTILES = (50, 90, 95, 99)
RAMP, TRIAL_SECONDS, STREAMS_PER_PROCESS = 5.0, 20.0, 1500
STALL = 0.025
"""A client that wakes later than this, one time in a hundred, is not keeping pace."""
_SEARCH_STEP = 1.05

Heard = Callable[[str, str, bool], None]
"""Takes an utterance's id, its text, and whether that is final."""


@dataclass(frozen=True)
class Run:
    streams: int
    seconds: float
    rtfx: float
    latency: dict[str, float]
    """The mean and percentiles, in seconds from a last chunk being ready to its answer."""
    answered: int
    refused: int
    """For lack of room."""
    failed: int
    wer: float | None
    kept_pace: bool
    client: dict[str, float]
    server: dict[str, float]
    """From its metrics, if their address was given."""

    def holds(self, bound: float) -> bool:
        return not self.refused + self.failed and self.latency.get("p99", math.inf) <= bound

    def verdict(self) -> str:
        lost = self.refused + self.failed
        return f"{lost:,} lost" if lost else f"p99 {self.latency.get('p99', math.inf):.3f} s"


@dataclass(frozen=True)
class ServingSpeed(Result):
    run: Run
    """After a search, the trial with the most streams that held."""
    most_streams: int | None
    trials: list[Run]


def bench_serve(
    data: PathLike,
    url: str,
    *,
    model: str | None = None,
    split: str | None = None,
    max_utterances: int = 500,
    streams: int = 16,
    real_time: bool = False,
    iterations: int | None = None,
    duration: float | None = None,
    ramp: float | None = None,
    find_max: float | None = None,
    chunk_size: int | None = None,
    lattices: bool = True,
    partials: bool = False,
    procs: int | None = None,
    connections: int = 4,
    metrics_url: str | None = None,
    token: str | None = None,
    tls: bool = False,
    tls_ca: PathLike | None = None,
    heard: Heard | None = None,
) -> ServingSpeed:
    """The options are the command's. A search for `find_max` begins at `streams`."""
    if find_max:
        real_time, duration = True, duration or TRIAL_SECONDS
    if iterations and duration:
        raise S2SError("--iterations does not go with --duration or --find-max")
    if ramp and not real_time:
        raise S2SError("--ramp needs --real-time")
    trusted = Path(tls_ca).read_bytes() if tls_ca else None
    target = Target(url, model or "", token, tls or bool(trusted), trusted, metrics_url).asked()
    if (chunk := chunk_size or target.chunk) > target.chunk:
        raise S2SError(f"--chunk-size {chunk}: the server takes {target.chunk} samples at most")
    target.counts()
    rows = read_rows(data, split, max_utterances)
    client = _Client(target, rows, chunk, procs, heard)
    said = math.inf if duration else len(rows) * (iterations or math.ceil(streams / len(rows)))
    load = Load(
        streams, real_time, said, duration or math.inf, (ramp or RAMP) * real_time, partials,
        lattices, 1, connections, 0,
    )  # fmt: skip
    run, trials = client.run(load), []
    if find_max:
        trials = _search(run, lambda count: client.run(replace(load, streams=count)), find_max)
        held = [trial for trial in trials if trial.holds(find_max)]
        run = max(held, key=lambda trial: trial.streams, default=trials[-1])
    if not run.answered:
        raise S2SError(f"no utterance was answered: {client.error or 'give a longer --duration'}")
    most = run.streams * run.holds(find_max) if find_max else None
    measures = {"rtfx": Measure(run.rtfx, "rate")}
    if real_time:
        measures = {f"latency_{it}": Measure(run.latency[it], "time") for it in ("p50", "p99")}
    workload = {"utterances": len(rows), "audio": hash_value(client.speech.lengths)[:16]}
    workload |= {"streams": None if find_max else streams, "real_time": real_time, "chunk": chunk}
    workload |= {"partials": partials, "lattices": lattices, "find_max": find_max}
    return ServingSpeed(
        benchmark="serve",
        workload=workload,
        measures={"most_streams": Measure(most, "rate")} if most is not None else measures,
        hardware=target.hardware,
        run=run,
        most_streams=most,
        trials=trials,
    )


def _search(first: Run, run: Callable[[int], Run], bound: float) -> list[Run]:
    """Double until the bound breaks, and then bisect to within a twentieth."""
    trials, low, high = [first], 0, math.inf
    while True:
        trial = trials[-1]
        log.info("%s streams: %s", f"{trial.streams:,}", trial.verdict())
        low, high = (trial.streams, high) if trial.holds(bound) else (low, trial.streams)
        if high <= max(low + 1, low * _SEARCH_STEP):
            return trials
        trials.append(run(int(min(2 * low or high, (low + high) / 2) if low else high // 2)))


class _Client:
    def __init__(
        self, target: Target, rows: list[Row], chunk: int, procs: int | None, heard: Heard | None
    ) -> None:
        self._target, self._rows, self._procs, self._heard = target, rows, procs, heard
        self._context = multiprocessing.get_context("spawn")
        self.speech: Speech = as_speech(rows, target, chunk, self._context)
        self.error: str | None = None

    def run(self, load: Load) -> Run:
        procs = min(self._procs or math.ceil(load.streams / STREAMS_PER_PROCESS), load.streams)
        # The protocol's ids have 64 bits, and other clients may be using the server.
        load = replace(load, procs=procs, first_id=random.SystemRandom().randrange(1, 1 << 52))
        barrier, printed = self._context.Barrier(procs + 1), self._context.Queue()
        given = self.speech, barrier, self._heard and printed
        with self._context.Pool(procs, serve_users.begin, given) as pool:
            jobs = [(self._target, load, index) for index in range(procs)]
            tallies = pool.starmap_async(serve_users.speak, jobs, chunksize=1)
            while barrier.n_waiting < procs and not tallies.ready():
                time.sleep(0.01)
            tallies.get() if tallies.ready() else barrier.wait()
            steady = load.real_time and load.duration < math.inf
            self._print_for(load.ramp * steady, tallies, printed)
            before, started = self._target.counts(), time.monotonic()
            self._print_for(load.duration if steady else math.inf, tallies, printed)
            counts, seconds = self._target.counts(), time.monotonic() - started
            self._print_for(math.inf, tallies, printed)
            found = tallies.get()
        counts.subtract(before)
        return self._summary(load, found, _server_figures(counts, seconds))

    def _print_for(self, seconds: float, tallies: Any, printed: Any) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            done = tallies.ready()
            try:
                utterance, text, final = printed.get(timeout=min(left, 0.1))
            except queue.Empty:
                if done:
                    return
            else:
                assert self._heard
                self._heard(self._rows[utterance][ID], text, final)

    def _summary(self, load: Load, tallies: list[Tally], server: dict[str, float]) -> Run:
        answers = [answer for tally in tallies for answer in tally.answers]
        errors, latency = [error for tally in tallies for error in tally.errors], {}
        if times := [answer[2] for answer in answers]:
            latency = {"mean": float(np.mean(times))}
            latency |= {f"p{rank}": float(np.percentile(times, rank)) for rank in PERCENTILES}
        seconds, cpu = max(it.seconds for it in tallies), sum(it.cpu_seconds for it in tallies)
        stall = max(float(np.percentile(it.stalls or [0], 99)) for it in tallies)
        chunks, samples = sum(it.chunks for it in tallies), sum(it.samples for it in tallies)
        per_chunk, rtfx = cpu / max(chunks, 1), samples / self.speech.rate / seconds
        cores = per_chunk * sum(it.timed_chunks for it in tallies) / seconds
        kept_pace = stall < STALL if load.real_time else cores < 0.9 * load.procs
        if not kept_pace:
            log.warning("the client could not keep pace; give it more --procs, or more cores")
        if errors:
            self.error = errors[0]
            log.warning("%s utterances failed; the first: %s", f"{len(errors):,}", errors[0])
        client = {"procs": load.procs, "cores": cores, "us_per_chunk": 1e6 * per_chunk}
        return Run(
            load.streams, seconds, rtfx, latency, len(answers), sum(it.refused for it in tallies),
            len(errors), self._wer(answers), kept_pace, client | {"stall_p99": stall}, server,
        )  # fmt: skip

    def _wer(self, answers: list[tuple[int, str, float]]) -> float | None:
        references = [self._rows[answer[0]][TEXT] or "" for answer in answers]
        if not any(map(str.strip, references)):
            return None
        return corpus_score("wer", [answer[1] for answer in answers], references, task="asr")


def _server_figures(counts: Counter[str], seconds: float) -> dict[str, float]:
    if not (chunks := counts["_chunks_total"]):
        return {}
    front, instance = (
        counts[f"{it}_process_cpu_seconds_total"] for it in ("front_end", "instance")
    )
    busy, advance, output = (counts[f"_{it}_seconds_total"] for it in ("busy", "advance", "output"))
    return {
        "batch_size": counts["_batch_size_sum"] / counts["_batch_size_count"],
        "batch_ms": 1e3 * busy / counts["_batch_size_count"],
        "front_end_cores": front / seconds,
        "instance_cores": instance / seconds,
        "busy_instances": busy / seconds,
        "front_end_us_per_chunk": 1e6 * front / chunks,
        "feeding_us_per_chunk": 1e6 * (busy - advance - output) / chunks,
        "advance_us_per_chunk": 1e6 * advance / chunks,
        "output_us_per_utterance": 1e6 * output / max(counts["_sequences_total"], 1),
    }
