"""Scoring a model on the validation split: its loss, and a real metric of its greedy output."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from s2s import ops
from s2s.errors import S2SError
from s2s.metrics import corpus_score, higher_is_better
from s2s.ops import Hardware
from s2s.training.batches import by_length
from s2s.training.config import TrainConfig
from s2s.training.task import Trainable

LOSS = "loss"


class Diverged(S2SError):
    def __init__(self, sign: str) -> None:
        super().__init__(
            f"training stopped, because {sign}; its checkpoints so far are kept. "
            "Try a lower --set learning_rate=..."
        )


@dataclass(frozen=True)
class Validation:
    metric: str
    groups: dict[str, dict[str, float]]
    """For each language pair, the loss and the metric. Pairs count equally in the means."""

    def mean(self, name: str) -> float:
        return fmean(scores[name] for scores in self.groups.values())

    @property
    def higher_is_better(self) -> bool:
        return self.metric != LOSS and higher_is_better(self.metric)

    @property
    def merit(self) -> float:
        return self.mean(self.metric) * (1 if self.higher_is_better else -1)

    def as_json(self) -> dict[str, Any]:
        means = {name: self.mean(name) for name in (LOSS, self.metric)}
        ranking = {"metric": self.metric, "higher_is_better": self.higher_is_better}
        return means | ranking | ({"groups": self.groups} if len(self.groups) > 1 else {})

    def as_log(self) -> dict[str, float]:
        flat = {f"valid_{name}": self.mean(name) for name in (LOSS, self.metric)}
        for group, scores in self.groups.items() if len(self.groups) > 1 else ():
            flat |= {f"valid_{name}/{group}": score for name, score in scores.items()}
        return flat

    def __str__(self) -> str:
        text = ", ".join(
            f"{name} {self.mean(name):.2f}" for name in dict.fromkeys([LOSS, self.metric])
        )
        each = ", ".join(
            f"{name} {scores[self.metric]:.2f}" for name, scores in self.groups.items()
        )
        return f"{text} ({each})" if len(self.groups) > 1 else text


class Validator:
    def __init__(
        self, task: Trainable, table: pa.Table, config: TrainConfig, pass_tokens: int
    ) -> None:
        self._task, self._config, self._pass_tokens = task, config, pass_tokens
        self._groups = {}
        columns = list(task.schema.groups)
        for key in table.group_by(columns, use_threads=False).aggregate([]).to_pylist():
            rows = table
            for column, value in key.items():
                rows = rows.filter(pc.equal(rows[column], value))
            spaced = np.linspace(0, len(rows) - 1, min(len(rows), config.valid_rows)).round()
            sample = rows.take(spaced.astype(np.int64)).combine_chunks().to_batches()[0]
            self._groups["-".join(key.values())] = sample
            if not any(text.strip() for text in sample[task.schema.reference].to_pylist()):
                raise S2SError("the valid split's references are empty; prepare it with others")

    def run(self, hardware: Hardware) -> Validation:
        self._task.network.eval()
        with torch.no_grad(), ops.using(hardware.operations()):
            groups = {name: self._score(rows) for name, rows in self._groups.items()}
        return Validation(self._config.valid_metric, groups)

    def _score(self, rows: pa.RecordBatch) -> dict[str, float]:
        task, metric = self._task, self._config.valid_metric
        sizes = task.sizes(rows)
        # A row that is too long to train on may not fit in memory. It still counts in the metric.
        fitting = np.nonzero(sizes.longest <= max(self._config.max_length, sizes.longest.min()))[0]
        passes = by_length(fitting, sizes, self._pass_tokens)
        loss = sum(float(task.loss(rows.take(part), 0.0, 0.0)[1]) for part in passes)
        scores = {LOSS: loss / int(sizes.tokens[fitting].sum())}
        if not math.isfinite(scores[LOSS]):
            raise Diverged("its validation loss is not finite")
        if metric != LOSS:
            columns = rows.drop_columns(list(task.columns)).to_pydict()
            scores[metric] = self._metric(rows, [out.text for out in task.greedy(columns)])
        return scores

    def _metric(self, rows: pa.RecordBatch, outputs: list[str]) -> float:
        schema = self._task.schema
        language = rows[schema.language][0].as_py() if schema.language else None
        references = rows[schema.reference].to_pylist()
        return corpus_score(self._config.valid_metric, outputs, references, language or None)
