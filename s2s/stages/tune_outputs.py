"""A network's outputs for a split, kept so that no later tuning runs it again.

They are greedy hypotheses, with one more column.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import AUDIO, OUTPUT, SCORE, TEXT
from s2s.stages.decode_inputs import dataset_batches
from s2s.stages.load import Model
from s2s.store.artifact import Artifact
from s2s.store.bundle import bundle_files
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter, read_batches, split_sizes
from s2s.tasks.asr.sounds import Reading

REVISION = 1
LOG_PROBS = "log_probs"
"""Each row's [frames, vocabulary], flattened."""

_BATCH_ROWS = 64


def saved_outputs(
    model: Model, window: float | None, dataset: Artifact, split: str, rows: int
) -> Artifact:
    """For up to `rows` of the split, evenly spread. A bundle is no part of their identity."""
    if not (total := split_sizes(dataset).get(split)):
        raise S2SError(
            f"{dataset}: has no {split} split to tune on; name another with --data or --split, "
            "and keep it apart from the one that you report"
        )
    plain = {"beam": 1} | ({"window": window} if window else {})
    decoder: Any = model.task.decoder({}, plain)
    recognizer, count = decoder.recognizer, min(rows, total)
    chosen = np.zeros(total, bool)
    chosen[np.arange(count) * total // count] = True

    def with_outputs(batch: pa.RecordBatch) -> pa.RecordBatch:
        sounds = (audio.as_py() for audio in batch[AUDIO])
        recordings = (Reading(sound, None, recognizer.sample_rate).recording for sound in sounds)
        outputs = list(recognizer.outputs(recordings))
        results = list(map(recognizer.search.decode, outputs))
        columns = {
            OUTPUT: pa.array([result.text for result in results], pa.string()),
            SCORE: pa.array([result.score for result in results], pa.float32()),
            LOG_PROBS: pa.array([each.ravel() for each in outputs], pa.large_list(pa.float32())),
        }
        kept = {name: batch[name] for name in batch.schema.names if name != AUDIO}
        return pa.record_batch(kept | columns)

    def write(draft: Draft) -> None:
        seen = 0
        with ShardWriter(draft, split) as out, progress("listen", count) as show, model.computing():
            for batch in dataset_batches(model, dataset, split, None):
                own = seen + np.flatnonzero(chosen[seen : seen + len(batch)])
                for start in range(0, len(own), _BATCH_ROWS):
                    out.write(with_outputs(batch.take(own[start : start + _BATCH_ROWS] - seen)))
                    show(out.rows, f"{out.rows:,} rows")
                seen += len(batch)
        draft.details["labels"] = recognizer.network.vocab_size

    bundle, files = bundle_files(model.artifact), sorted(model.artifact.manifest.files.items())
    hashes = [entry.sha256 for name, entry in files if name not in bundle]
    options = {"split": split, "rows": count, "precision": model.hardware.precision} | plain
    task, inputs = model.task.name, {"dataset": dataset}
    return publish(
        Recipe("outputs", REVISION, "hypotheses", task, options, inputs, hashes), None, write
    )


def read_outputs(saved: Artifact) -> tuple[list[np.ndarray], list[str], list[str]]:
    """The log-probabilities, which are mapped and not loaded; the references; the greedy texts."""
    outputs, references, greedy = [], [], []
    labels = saved.manifest.details["labels"]
    for batch in read_batches(saved, saved.manifest.options["split"]):
        outputs += [row.values.to_numpy().reshape(-1, labels) for row in batch[LOG_PROBS]]
        references += batch[TEXT].to_pylist()
        greedy += batch[OUTPUT].to_pylist()
    return outputs, references, greedy
