"""`prepare` for the tasks whose input is audio."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from s2s.audio.read import read_audio
from s2s.corpora.hashes import hash_texts
from s2s.corpora.speech.held_out import hold_out_units
from s2s.schema import schema_of
from s2s.store.artifact import Artifact, PathLike
from s2s.store.manifest import hash_file
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter

Listed = tuple[Path, str, str]


def _sphinx(path: Path) -> Iterator[Listed]:
    texts = path.with_suffix(".transcription").read_text().splitlines()
    for name, text in zip(path.read_text().split(), texts, strict=True):
        audio = next((path.parent.parent / "wav").glob(f"{name}.*"))
        yield audio, re.sub(r"</?s>|\(\S+\)\s*$", "", text).strip(), audio.parent.name


def _table(path: Path) -> Iterator[Listed]:
    for row in csv.DictReader(path.read_text().splitlines()):
        yield path.parent / row["audio"], row.get("label") or row["text"], row.get("speaker", "")


def prepare_audio(
    task: str, paths: Mapping[str, Sequence[str]], missing: Sequence[str], output: PathLike | None
) -> Artifact:
    reference = schema_of(task).reference

    def write(draft: Draft) -> None:
        splits: dict[str, list[dict[str, Any]]] = {split: [] for split in paths}
        rates = set()
        for split, names in paths.items():
            for path in map(Path, names):
                read = _sphinx if path.suffix == ".fileids" else _table
                for number, (audio, text, speaker) in enumerate(read(path), 1):
                    samples, rate = read_audio(audio)
                    rates.add(rate)
                    row = {"id": f"{path.stem}:{number}", "corpus": path.stem}
                    row |= {"audio": audio.read_bytes(), "duration": len(samples) / rate}
                    splits[split].append(row | {reference: text, "speaker": speaker})
        train = splits["train"]
        for column in ("speaker", "audio") if missing else ():
            units = hash_texts(pa.array([row[column] for row in train]))
            if held := hold_out_units(units, missing, None):
                for split, chosen in held.items():
                    splits[split] = [
                        r for r, c in zip(train, chosen.holds(units), strict=True) if c
                    ]
                gone = {row["id"] for split in missing for row in splits[split]}
                splits["train"] = [row for row in train if row["id"] not in gone]
                break
        draft.details = {"splits": {}, "corpora": [], "sample_rates": sorted(rates)}
        for split, rows in splits.items():
            with ShardWriter(draft, split) as writer:
                if rows:
                    batch = pa.RecordBatch.from_pylist(rows)
                    writer.write(batch.set_column(2, "audio", batch[2].cast(pa.large_binary())))
                    seconds = sum(row["duration"] for row in rows)
                    draft.details["splits"][split] = {"rows": len(rows), "seconds": seconds}

    hashes = [hash_file(Path(path)) for names in paths.values() for path in names]
    return publish(Recipe("prepare", 0, "dataset", task, dict(paths), {}, hashes), output, write)
