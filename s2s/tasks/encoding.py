"""What the tasks share that put labels on text: an encoder, its head, and running it in batches."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from s2s import ops
from s2s.errors import S2SError
from s2s.models.encoder import TextEncoder
from s2s.models.text.small import SmallEncoder
from s2s.models.text.transfer import LmEncoder
from s2s.schema import TEXT, TaskSchema, schema_for
from s2s.search.workers import MIN_ROWS, together, worker_count
from s2s.store.artifact import Artifact
from s2s.store.model import CONFIG
from s2s.tasks.classify.labelling import relabelled, shared_rows
from s2s.tasks.decoding import Decoder, Rows
from s2s.tasks.network import NetworkTask
from s2s.text.tokenizer import list_characters
from s2s.training.task import Census, Output

log = logging.getLogger(__name__)

WIDEST_WINDOW = 2048
"""In tokens, for a network that has no limit of its own."""
# The tokens in a batch: on a CPU, few enough for a layer's activations to stay in the cache.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}
_TOKENS_FOR_A_WORKER = 256


@dataclass
class EncoderTask(NetworkTask):
    network: TextEncoder
    labels: list[str] = field(default_factory=list, kw_only=True)
    """The names of the head's rows."""

    schema: ClassVar[TaskSchema]
    Options: ClassVar[Any]
    stored: ClassVar[tuple[str, ...]]
    """A subclass's fields that `config.json` holds."""
    usual_head: ClassVar[dict[str, Any]]
    """The settings of a new head."""
    made_for = TextEncoder.made_for
    max_length = 4096
    aliases: ClassVar = {"lstm": "bilstm", "transformer": "encoder-small"} | {
        f"transformer-{size}": f"encoder-{size}" for size in ("tiny", "small", "base")
    }

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        if "labels" in shape:
            raise S2SError("model.labels comes from the data; leave it out")
        task = cls(**cls.new_parts(dataset, preset, {**cls.usual_head, **shape}))
        task.network.spell([it.decode(errors="replace") for it in task.tokenizer.spellings()])
        return task

    @classmethod
    def load(cls, model: Artifact) -> Self:
        """A model for another task is loaded for its body, and has no labels until `adapt_to`."""
        task = model.manifest.task
        if task not in ("classify", "tag", "lm") or schema_for(model.manifest).input != TEXT:
            raise S2SError(
                f"{model}: is a model for {task} of {schema_for(model.manifest).input}; "
                "start from an encoder of text or a language model"
            )
        parts, config = cls.read_parts(model, task)
        family, network, labels = parts["family"], parts["network"], config.get("labels", [])
        if task == "lm":
            family, network = "lm-encoder", LmEncoder.around(family, network)
        if len(labels) != network.config.labels:
            raise S2SError(f"{model.path / CONFIG}: its labels do not match its weights")
        if task == cls.name and labels:
            return cls(**parts, **{n: config[n] for n in ("labels", *cls.stored) if n in config})
        network.config = network.config.model_copy(update=cls.usual_head)
        return cls(family, network, parts["tokenizer"])

    def own_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("labels", *self.stored)}

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        batch = self.usual_batch(train, imported)
        fitted: dict[str, Any] = {"batch_tokens": batch, "label_smoothing": 0.0}
        epoch = train.tokens // batch
        if imported:  # Two or three epochs are enough, and each is slow.
            every = min(max(epoch, 20), 1000)
            return fitted | {"valid_every": every, "valid_rows": 1000, "patience": 2}
        fitted |= {"valid_every": min(max(epoch, 50), 2000), "dropout_epochs": 0}
        if not isinstance(self.network, SmallEncoder):
            return fitted | {"dropout": 0.3}
        # A fixed prior on the embeddings, against a loss that is a mean over the labels.
        penalty = float(f"{min(11 / train.tokens, 2e-3):.0e}")
        return fitted | {"dropout": 0.4, "embedding_penalty": penalty}

    def usual_batch(self, train: Census, imported: bool) -> int:
        raise NotImplementedError

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        unlabelled = [not label for label in rows[self.schema.reference].to_pylist()]
        return np.array(unlabelled, bool), f"have no {self.schema.reference}"

    def rows_of(self, inputs: list[str], target_lang: str | None) -> Rows:
        return {TEXT: inputs}

    def greedy(self, rows: Rows) -> Iterator[Output]:
        return self.decoder({}, {}).decode(rows, range(len(rows[TEXT])), ())

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> Decoder:
        if others:
            raise S2SError(
                f"--ensemble does not apply to a model for {self.name}; "
                "`s2s average` joins checkpoints of one run"
            )
        if not self.labels:
            raise S2SError(
                "this model is an encoder with no labels; fine-tune it with "
                "`s2s tokenize --like MODEL | s2s train --model MODEL`"
            )
        return self.new_decoder(self.Options.parse({**defaults, **choices}))

    def new_decoder(self, options: Any) -> Decoder:
        raise NotImplementedError

    def set_labels(self, labels: list[str]) -> None:
        """Give the network a head for them, which keeps what it knows of any of them."""
        network, known = self.network, self.labels
        if set(labels) == set(known):
            return
        old, transitions = network.output, network.transitions
        head = {"labels": len(labels)} | (
            self.usual_head if known and self.tokenizer.imported else {}
        )
        network.config = network.config.model_copy(update=head)
        network.set_head(network.width)
        assert network.output
        nn.init.zeros_(network.output.bias)
        if old and known:
            relabelled(network.output, labels, old, known)
            log.info(
                "%d of the %d labels are the model's own", len({*labels} & {*known}), len(labels)
            )
        if transitions is not None and network.transitions is not None and known:
            ours, theirs = map(torch.tensor, shared_rows([*labels, None], [*known, None]))
            network.transitions.data[ours[:, None], 0, ours] = transitions.data[theirs, 0][
                :, theirs
            ]
        self.labels = labels

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: id_ for id_, label in enumerate(self.labels)}

    def around_input(self) -> tuple[list[int], list[int]]:
        if isinstance(self.network, LmEncoder):
            return [self.tokenizer.bos_id], [self.tokenizer.eos_id]
        return super().around_input()

    def room(self) -> int:
        """The pieces that fit in a window."""
        return (self.network.longest or WIDEST_WINDOW) - sum(map(len, self.around_input()))

    def logits(self, features: Tensor) -> Tensor:
        assert self.network.output
        features = ops.active().dropout(features.float(), self.network.dropout_now)
        return self.network.output(features)

    def in_batches(self, sizes: Sequence[int], compute: Callable[[slice], Tensor]) -> Tensor:
        """`compute` for consecutive runs of sequences of these sizes, joined on the CPU."""
        ends = np.cumsum(sizes)
        workers = worker_count(int(ends[-1]) // _TOKENS_FOR_A_WORKER * MIN_ROWS)
        count = workers * math.ceil(ends[-1] / (workers * _BATCH_TOKENS[self.device.type]))
        cuts = np.unique([0, *ends.searchsorted(np.arange(1, count + 1) * ends[-1] // count) + 1])
        waiting = [slice(*pair) for pair in pairwise(cuts.tolist())]
        turns = iter(waiting)

        def work() -> Iterator[tuple[int, Tensor]]:
            for part in turns:
                yield part.start, compute(part)

        found = dict(together(work, workers, waiting.clear))
        return torch.cat([found[start] for start in sorted(found)]).cpu()


class LabelDecoder:
    """The parts of a `Decoder` that every such task has alike."""

    def __init__(self, task: Any, options: Any) -> None:
        self.task, self.options = task, options
        self.windowed = 0
        """How many inputs were too long for one window."""
        self._lost: dict[str, None] = {}

    def note_losses(self, texts: Sequence[str], rows: Sequence[Sequence[int]]) -> None:
        tokenizer = self.task.tokenizer
        for text, ids in zip(texts, rows, strict=True):
            if len(self._lost) < 8 and tokenizer.loses(ids):
                self._lost |= dict.fromkeys(tokenizer.unknown_characters(text, source=True))

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[Output]:
        raise S2SError(f"a model for {self.task.name} scores no targets; try --to jsonl")

    def report(self) -> None:
        if self._lost:
            log.warning("the model cannot read %s, and sees <unk>", list_characters(self._lost))
        if self.windowed:
            log.info("%d inputs were too long to read at once, and went in windows", self.windowed)
