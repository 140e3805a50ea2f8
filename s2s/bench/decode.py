"""The speed, memory and quality of decoding, measured through the code that `decode` runs."""

import tempfile
import time
from collections.abc import Iterator, Sequence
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
from s2s.schema import OUTPUT
from s2s.stages import decode_inputs as reading
from s2s.stages.convert import resolve
from s2s.stages.load import Block, Model, load
from s2s.stages.score import score
from s2s.store.artifact import PathLike
from s2s.store.inputs import Paths, gather_inputs, list_paths
from s2s.store.manifest import hash_value
from s2s.store.model import open_model, read_config
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.settings import flatten
from s2s.store.shards import ShardWriter
from s2s.training.task import Output

WARMUP_LINES = 256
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
    """Time `passes` over text `files`, or a `split` of `data`, with `decode`'s options."""
    if list_paths(files) and (data is not None or split):
        raise S2SError("give files or --data and --split, not both")
    # A pretrained model is converted once, which is no part of its load time.
    path, *others = map(resolve, [model, *list_paths(ensemble)])
    started = time.perf_counter()
    loaded = load(path, ensemble=others, device=device, precision=precision, threads=threads)
    decoder = loaded.decoder(choices | {"encoding": encoding})
    load_seconds = _now(loaded) - started
    table = _read(loaded, list_paths(files), data, split, ref, target_lang, encoding, max_lines)
    rows = Block(table.to_pydict(), range(len(table)))
    filled = [row for row, text in enumerate(rows.rows[loaded.task.schema.input]) if text.strip()]
    singles = [rows[row : row + 1] for row in _evenly(filled, latency_lines)]

    with loaded.running(decoder) as run, progress("timing", passes + 1) as show:

        def timed(block: Block) -> tuple[float, list[Output]]:
            start = _now(loaded)
            outputs = list(run(block))
            return _now(loaded) - start, outputs

        first_line_seconds = timed(singles[0])[0]
        timed(rows[:WARMUP_LINES])
        seconds = []
        for number in range(passes):
            show(number, f"pass {number + 1} of {passes}")
            taken, outputs = timed(rows)
            seconds.append(taken)
        show(passes, "one line at a time")
        latencies = [1000 * timed(block)[0] for block in singles]
    memory = memory_measures()
    texts = [output.text for output in outputs]
    tokens = sum(map(len, loaded.task.tokenizer.encode_target([texts[row] for row in filled])))
    speed = Measure(tokens / median(seconds), "rate", [tokens / taken for taken in seconds])
    latency = Measure(median(latencies), "time")
    search = decoder.options.model_dump(mode="json")
    workload = {
        "lines": len(table),
        "text": hash_value(rows.rows[loaded.task.schema.input])[:16],
        "target_lang": target_lang,
        "latency_lines": len(latencies),
        "precision": precision,
    }
    for number, member in enumerate([path, *others]):
        workload |= _shape(member, f"ensemble {number}" if number else "model")
    return DecodingSpeed(
        benchmark="decode",
        workload=workload | flatten({"search": search}),
        measures={"tokens_per_second": speed, "latency_p50_ms": latency} | memory,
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
        hardware=str(loaded.hardware),
    )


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


def _read(
    model: Model,
    files: list[str],
    data: PathLike | None,
    split: str | None,
    ref: PathLike | None,
    target_lang: str | None,
    encoding: str,
    max_lines: int | None,
) -> pa.Table:
    """The rows to decode, with their references if there are any."""
    reference = model.task.schema.reference
    if ref and model.task.schema.scores_input:
        raise S2SError("a language model's continuations have no references; leave out --ref")
    with gather_inputs([*files, *list_paths(ref or ())]) as found:
        texts = [reading.text_file(found[file]) for file in files]

        def read() -> Iterator[pa.RecordBatch]:
            if files:
                return reading.text_batches(model, texts, encoding, target_lang)
            dataset = reading.open_dataset(model, data)
            return reading.dataset_batches(model, dataset, split or "test", target_lang)

        batches = read()
        if ref:
            given = reading.text_file(found[str(ref)])
            reading.check_line_count(read(), given, encoding)
            bare = (it.select([n for n in it.schema.names if n != reference]) for it in batches)
            batches = reading.with_targets(bare, reference, given.lines(encoding))
        kept, rows = [], 0
        for batch in batches:
            kept.append(batch)
            if max_lines and (rows := rows + len(batch)) >= max_lines:
                break
    table = pa.Table.from_batches(kept).slice(0, max_lines) if kept else None
    if not table or not any(map(str.strip, table[model.task.schema.input].to_pylist())):
        raise S2SError("there is no text to decode; check the input and --target-lang")
    return table


def _quality(model: Model, table: pa.Table, texts: list[str]) -> dict[str, dict[str, Any]]:
    if model.task.schema.scores_input or model.task.schema.reference not in table.column_names:
        return {}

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
