"""The utterances that the load client says."""

import tempfile
from itertools import accumulate, islice
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any

import numpy as np

from s2s.audio.read import Unreadable, read_audio
from s2s.bench.serve_target import Speech, Target
from s2s.errors import S2SError
from s2s.schema import AUDIO, ID, TEXT
from s2s.serve.messages import FULL_SCALE
from s2s.stages.prepare import prepare
from s2s.store.artifact import Artifact, PathLike, is_artifact
from s2s.store.lines import read_lines
from s2s.store.shards import read_batches

Row = dict[str, Any]


def read_rows(data: PathLike, split: str | None, most: int) -> list[Row]:
    """From a dataset, a `wav.scp` alone, or anything else that `prepare` reads."""
    path = Path(data)
    if is_artifact(data):
        return _of_dataset(Artifact.open(data, "dataset"), split or "test", most)
    if split:
        raise S2SError(f"--split is for a dataset, and {data} is none")
    if path.suffix == ".scp" and not (path.name == "wav.scp" and path.with_name("text").exists()):
        return _of_list(path, most)
    with tempfile.TemporaryDirectory(prefix="s2s-") as folder:
        return _of_dataset(prepare("asr", test=[data], output=Path(folder, "data")), "test", most)


def as_speech(rows: list[Row], target: Target, chunk: int, context: BaseContext) -> Speech:
    clips = [_samples(row, target.rate) for row in rows]
    *starts, end = accumulate(map(len, clips), initial=0)
    shared = context.RawArray("f", end + target.chunk)
    np.concatenate(clips, out=np.frombuffer(memoryview(shared), np.float32)[:end])
    return Speech(shared, starts, list(map(len, clips)), target.rate, chunk, target.chunk)


def _of_dataset(dataset: Artifact, split: str, most: int) -> list[Row]:
    rows = (row for batch in read_batches(dataset, split) for row in batch.to_pylist())
    if AUDIO not in (found := list(islice(rows, most)))[0]:
        raise S2SError(f"{dataset}: is for {dataset.manifest.task}, and holds no audio")
    return [{name: row.get(name) for name in (ID, AUDIO, TEXT)} for row in found]


def _of_list(path: Path, most: int) -> list[Row]:
    rows: list[Row] = []
    for number, line in enumerate(read_lines(path), 1):
        if len(rows) == most or not (fields := line.strip().split(maxsplit=1)):
            continue
        if len(fields) != 2 or fields[1].endswith("|"):
            raise S2SError(
                f"{path}:{number}: expected an id and a file; "
                "for commands, make a dataset with `s2s prepare asr --allow-commands`"
            )
        file = Path(fields[1]) if Path(fields[1]).exists() else path.parent / fields[1]
        rows.append({ID: fields[0], AUDIO: file.read_bytes(), TEXT: None})
    if not rows:
        raise S2SError(f"{path}: lists no audio")
    return rows


def _samples(row: Row, wanted: int) -> np.ndarray:
    try:
        samples, rate = read_audio(row[AUDIO])
    except Unreadable as error:
        raise S2SError(f"{row[ID]}: {error}") from None
    if rate != wanted:
        import torch

        from s2s.audio.resample import resample

        samples = resample(torch.from_numpy(samples), rate, wanted).numpy()
    return samples * FULL_SCALE
