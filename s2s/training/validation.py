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
from s2s.training.ranks.group import Group
from s2s.training.streams import STREAM, CarriedState, Ring, window_sizes
from s2s.training.task import Decoding, Trainable

LOSS = "loss"
TOKEN_PERPLEXITY = "token_perplexity"
# Running text is validated in streams side by side, of which each starts with no context.
VALID_STREAMS = 48
SHORTEST_VALID_STREAM = 1000


class Diverged(S2SError):
    def __init__(self, sign: str, setting: str = "learning_rate") -> None:
        super().__init__(
            f"training stopped, because {sign}; its checkpoints so far are kept. "
            f"Try a lower --set {setting}=..."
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

    @property
    def means(self) -> dict[str, float]:
        return {name: self.mean(name) for name in next(iter(self.groups.values()))}

    def as_json(self) -> dict[str, Any]:
        ranking = {"metric": self.metric, "higher_is_better": self.higher_is_better}
        return self.means | ranking | ({"groups": self.groups} if len(self.groups) > 1 else {})

    def as_log(self) -> dict[str, float]:
        flat = {f"valid_{name}": mean for name, mean in self.means.items()}
        for group, scores in self.groups.items() if len(self.groups) > 1 else ():
            flat |= {f"valid_{name}/{group}": score for name, score in scores.items()}
        return flat

    def __str__(self) -> str:
        text = ", ".join(f"{name} {mean:.2f}" for name, mean in self.means.items())
        each = ", ".join(
            f"{name} {scores[self.metric]:.2f}" for name, scores in self.groups.items()
        )
        return f"{text} ({each})" if len(self.groups) > 1 else text


class Validator:
    """Each process scores its share of the rows, and all of them get the result."""

    def __init__(self, task: Trainable, table: pa.Table, config: TrainConfig, group: Group) -> None:
        self._config, self._group, self._samples = config, group, {}
        columns = list(task.schema.groups)
        keys = table.group_by(columns, use_threads=False).aggregate([]).to_pylist()
        for key in keys if columns else [{}]:
            rows = table
            for column, value in key.items():
                rows = rows.filter(pc.equal(rows[column], value))
            count = min(len(rows), config.valid_rows)
            spaced = np.linspace(0, (count if config.window else len(rows)) - 1, count).round()
            sample = rows.take(spaced.astype(np.int64)).combine_chunks().to_batches()[0]
            self._samples["-".join(key.values())] = sample
            if not any(text.strip() for text in sample[task.schema.reference].to_pylist()):
                raise S2SError("the valid split's references are empty; prepare it with others")

    def run(self, task: Trainable, hardware: Hardware, pass_tokens: int) -> Validation:
        home = next(task.network.parameters()).device
        task.network.to(hardware.device).eval()
        with torch.no_grad(), ops.using(hardware.operations()):
            groups = {k: self._score(task, rows, pass_tokens) for k, rows in self._samples.items()}
        task.network.to(home)
        return Validation(self._config.valid_metric, groups)

    def _score(self, task: Trainable, rows: pa.RecordBatch, pass_tokens: int) -> dict[str, float]:
        measure = self._running_loss if self._config.window else self._loss
        losses, counts = self._group.numbers(*measure(task, rows, pass_tokens))
        scores = {LOSS: sum(losses) / sum(counts)}
        if not math.isfinite(scores[LOSS]):
            raise Diverged("its validation loss is not finite")
        if task.schema.scores_input:
            scores[TOKEN_PERPLEXITY] = math.exp(min(scores[LOSS], 100))
        elif isinstance(task, Decoding) and (metric := self._config.valid_metric) != LOSS:
            schema = task.schema
            language = rows[schema.language][0].as_py() if schema.language else None
            references = rows[schema.reference].to_pylist()
            scores[metric] = corpus_score(
                metric, self._outputs(task, rows), references, language or None, task.name
            )
        return scores

    def _loss(self, task: Trainable, rows: pa.RecordBatch, pass_tokens: int) -> tuple[float, int]:
        sizes, group = task.sizes(rows), self._group
        # A row that is too long to train on may not fit in memory. It still counts in the metric.
        fitting = np.nonzero(sizes.longest <= max(self._config.max_length, sizes.longest.min()))[0]
        passes = by_length(fitting, sizes, pass_tokens, group.rank, group.size)
        loss = sum(float(task.loss(rows.take(part), 0.0, 0.0)[1]) for part in passes)
        return loss, sum(int(sizes.tokens[part].sum()) for part in passes)

    def _running_loss(self, task: Any, rows: pa.RecordBatch, pass_tokens: int) -> tuple[float, int]:
        ring, group = Ring(pa.table(rows), task.columns[0]), self._group
        streams = min(VALID_STREAMS, -(-len(ring) // SHORTEST_VALID_STREAM))
        carried, steps = CarriedState(task, streams), ring.steps(streams, self._config.window)
        loss, count = 0.0, 0
        for step in range(steps):
            sizes = window_sizes(windows := ring.windows(streams, step, steps))
            for part in by_length(
                np.arange(len(windows)), sizes, pass_tokens, group.rank, group.size
            ):
                _, plain, state = carried.loss(taken := windows.take(part), 0.0, 0.0)
                carried.note(taken[STREAM], state)
                loss, count = loss + float(plain), count + int(sizes.tokens[part].sum())
            carried.advance(group)
        return loss, count

    def _outputs(self, task: Decoding, rows: pa.RecordBatch) -> list[str]:
        size = self._group.size
        own = rows.take(np.arange(self._group.rank, len(rows), size))
        columns = own.drop_columns(list(task.schema.token_columns)).to_pydict()
        texts = self._group.gather([out.text for out in task.greedy(columns)] if len(own) else [])
        return [texts[row % size][row // size] for row in range(len(rows))]
