"""The speed, memory and quality of decoding, measured through the code that `decode` runs."""

import hashlib
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from s2s.bench.memory import memory_measures
from s2s.bench.result import Measure, Result
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import AUDIO, LABEL, OUTPUT, TAGS
from s2s.stages.convert import resolve
from s2s.stages.decode_inputs import GIVEN, Input, open_input
from s2s.stages.decode_outputs import Failures
from s2s.stages.load import Block, Model, load
from s2s.stages.score import score
from s2s.store.artifact import PathLike
from s2s.store.inputs import Paths, list_paths
from s2s.store.manifest import hash_value
from s2s.store.model import open_model, read_config
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.settings import flatten
from s2s.store.shards import ShardWriter

WARMUP_LINES, WARMUP_RECORDINGS = 256, 8
PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class DecodingSpeed(Result):
    tokens_per_second: float
    """The median over the passes. Tokens are those of the output text, with its end token."""
    lines_per_second: float
    passes: list[float]
    """Tokens a second in each pass over the input. Their spread shows the noise."""
    lines: int
    tokens: int
    latency_ms: dict[str, float]
    """Percentiles, such as "p50", of the time for one line alone."""
    latency_lines: int
    load_seconds: float
    first_line_seconds: float
    """After loading. It includes loading or compiling the kernels, and packing the weights."""
    peak_memory_mb: float
    peak_gpu_memory_mb: float | None
    quality: dict[str, dict[str, Any]]
    """Each metric's score and signature. Empty without references."""
    search: dict[str, Any]
    audio_seconds: float | None
    """Of the input, if it is audio. A line is then a recording."""
    rtfx: float | None
    """Seconds of audio for each second of work, with reading and resampling. It is the median."""


def bench_decode(
    model: PathLike,
    files: Paths = (),
    *,
    data: PathLike | None = None,
    split: str | None = None,
    ref: PathLike | None = None,
    passes: int = 3,
    max_lines: int | None = None,
    latency_lines: int = 100,
    ensemble: Paths = (),
    target_lang: str | None = None,
    precision: str = "auto",
    encoding: str = "utf-8",
    device: str = "auto",
    threads: int | None = None,
    **choices: Any,
) -> DecodingSpeed:
    """Time `passes` over `files`, or a `split` of `data`, with `decode`'s options."""
    # A pretrained model is converted once, which is no part of its load time.
    path, *others = map(resolve, [model, *list_paths(ensemble)])
    started = time.perf_counter()
    loaded = load(path, ensemble=others, device=device, precision=precision, threads=threads)
    decoder = loaded.decoder(choices | {"encoding": encoding})
    load_seconds = _now(loaded) - started
    if ref and loaded.task.schema.scores_input:
        raise S2SError("a language model's continuations have no references; leave out --ref")
    with (
        open_input(loaded, files, data, split, ref, target_lang, encoding) as source,
        loaded.running(decoder) as run,
        progress("timing", passes + 1) as show,
    ):
        table = _read(source, max_lines)
        rows = source.block(table, range(len(table)))
        inputs = rows.rows[loaded.task.schema.input]
        filled = [row for row, given in enumerate(inputs) if loaded.hears or given.strip()]
        if not filled:
            raise S2SError("there is no text to decode; check the input and --target-lang")
        singles = [rows[row : row + 1] for row in _evenly(filled, latency_lines)]

        def timed(block: Block) -> tuple[float, list[Any]]:
            start, failures = _now(loaded), Failures()
            outputs = list(run(block))
            taken = _now(loaded) - start
            for (_, row), output in zip(block.each_row(), outputs, strict=True):
                failures.note(row, output)
            if failures.count:
                raise S2SError("a recording that cannot be decoded would spoil the timing")
            return taken, outputs

        first_line_seconds = timed(singles[0])[0]
        timed(rows[: WARMUP_RECORDINGS if loaded.hears else WARMUP_LINES])
        seconds = []
        for number in range(passes):
            show(number, f"pass {number + 1} of {passes}")
            taken, outputs = timed(rows)
            seconds.append(taken)
        show(passes, "one line at a time")
        latencies = [1000 * timed(block)[0] for block in singles]
    memory = memory_measures()
    texts = [output.text for output in outputs]
    schema, tokenizer = loaded.task.schema, loaded.task.tokenizer
    # Labels are no measure of the work, and what was read is.
    if schema.reference in (LABEL, TAGS) and not loaded.hears:
        tokens = sum(map(len, tokenizer.encode([inputs[row] for row in filled])))
    else:
        tokens = sum(map(len, tokenizer.encode_target([texts[row] for row in filled])))
    speed, latency = _rate(tokens, seconds), Measure(median(latencies), "time")
    audio = sum(output.duration for output in outputs) if loaded.hears else None
    gated = {"rtfx": _rate(audio, seconds)} if audio else {"tokens_per_second": speed}
    search = decoder.options.model_dump(mode="json")
    workload = {
        "lines": len(table),
        "text": _digest(source, inputs),
        "target_lang": target_lang,
        "latency_lines": len(latencies),
        "precision": precision,
    }
    for number, member in enumerate([path, *others]):
        workload |= _shape(member, f"ensemble {number}" if number else "model")
    return DecodingSpeed(
        benchmark="decode",
        workload=workload | flatten({"search": search}),
        measures=gated | {"latency_p50_ms": latency} | memory,
        tokens_per_second=speed.value,
        lines_per_second=len(table) / median(seconds),
        passes=speed.samples,
        lines=len(table),
        tokens=tokens,
        latency_ms={f"p{rank}": float(np.percentile(latencies, rank)) for rank in PERCENTILES},
        latency_lines=len(latencies),
        load_seconds=load_seconds,
        first_line_seconds=first_line_seconds,
        peak_memory_mb=memory["peak_memory_mb"].value,
        peak_gpu_memory_mb=gpu.value if (gpu := memory.get("peak_gpu_memory_mb")) else None,
        quality=_quality(loaded, table, texts),
        search=search,
        audio_seconds=audio,
        rtfx=gated["rtfx"].value if audio else None,
        hardware=str(loaded.hardware),
    )


def _rate(amount: float, seconds: Sequence[float]) -> Measure:
    return Measure(amount / median(seconds), "rate", [amount / taken for taken in seconds])


def _digest(source: Input, inputs: list[Any]) -> str:
    if source.model.hears and source.files:
        inputs = source.hashes[: len(inputs)]
    elif source.model.hears:
        inputs = [hashlib.sha256(content).hexdigest() for content in inputs]
    return hash_value(inputs)[:16]


def _shape(model: PathLike, role: str) -> dict[str, Any]:
    """Not its weights, so that a model trained anew can be held to the old one's speed."""
    config = read_config(open_model(model))
    named = {"family": config.get("family"), "tokenizer": config.get("tokenizer", "")[:16]}
    return flatten({role: named | config.get("model", {})})


def _now(model: Model) -> float:
    """The time, once the device has done all that it was asked to."""
    if model.hardware.device.type == "cuda":
        torch.cuda.synchronize(model.hardware.device)
    return time.perf_counter()


def _evenly(items: Sequence[int], count: int) -> list[int]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _read(source: Input, max_lines: int | None) -> pa.Table:
    """The rows to decode, with their references if there are any."""
    kept, rows, reference = [], 0, source.model.task.schema.reference
    for batch in source.batches():
        if source.targets:
            batch = batch.select([name for name in batch.schema.names if name != reference])
            batch = batch.rename_columns({GIVEN: reference})
        kept.append(batch)
        if max_lines and (rows := rows + len(batch)) >= max_lines:
            break
    if not kept:
        raise S2SError("there is no text to decode; check the input and --target-lang")
    return pa.Table.from_batches(kept).slice(0, max_lines)


def _quality(model: Model, table: pa.Table, texts: list[str]) -> dict[str, dict[str, Any]]:
    schema = model.task.schema
    if schema.scores_input or schema.reference not in table.column_names:
        return {}
    if not any(reference.as_py() for reference in table[schema.reference]):
        return {}

    table = table.drop_columns(AUDIO) if model.hears else table

    def write(draft: Draft) -> None:
        with ShardWriter(draft, "test") as writer:
            for batch in table.append_column(OUTPUT, pa.array(texts, pa.string())).to_batches():
                writer.write(batch)

    with tempfile.TemporaryDirectory(prefix="s2s-") as folder:
        recipe = Recipe("bench", 1, "hypotheses", model.task.name)
        [report] = score(publish(recipe, Path(folder, "outputs"), write))
    return {
        name: {"score": found.score, "signature": found.signature}
        for name, found in report.scores.items()
    }
