"""Translation: a network with its tokenizer and languages, its batches of ids and their loss."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from torch import Tensor

from s2s.errors import S2SError
from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.schema import schema_of
from s2s.store.artifact import Artifact
from s2s.store.settings import Settings
from s2s.tasks.decoding import TextOptions
from s2s.tasks.network import NetworkTask, on_host
from s2s.tasks.translate.decoder import Decoder
from s2s.tasks.translate.options import DecodeOptions
from s2s.text.tokenizer import base_language
from s2s.training.config import TrainConfig
from s2s.training.task import Output, Sizes


class Lengths(Settings):
    """What the model has seen in training, in tokens."""

    source: int = 0
    """All but one source in a thousand are this short."""
    surplus: int = 0
    """No target is longer than twice its source by more than this."""


@dataclass
class Translation(NetworkTask):
    network: Seq2Seq
    lengths: Lengths = field(default_factory=Lengths)
    pairs: list[list[str]] = field(default_factory=list)
    """The [source, target] languages that it translates; "" where unknown."""
    splits: bool = True
    """Whether a long source can be taken in parts, which for a summariser it cannot."""
    written: np.ndarray | None = None
    """For each token, whether any training target held it. None if that is unknown."""

    name = "translate"
    schema = schema_of("translate")
    columns: ClassVar[tuple[str, ...]] = ("source_ids", "target_ids")
    Options: ClassVar[type[TextOptions]] = DecodeOptions

    @staticmethod
    def default_preset(train_rows: int) -> str:
        if train_rows < 10_000:
            return "transformer-tiny"
        return "transformer-small" if train_rows < 1_000_000 else "transformer-base"

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        """An untrained model for a tokenized dataset."""
        parts = cls.new_parts(dataset, preset, shape)
        if parts["network"].state_size:
            raise S2SError(f"{preset} is a language model; for translation, try rnnsearch or gnmt")
        return cls(**parts, written=np.zeros(parts["tokenizer"].vocab_size, np.bool_))

    @classmethod
    def load(cls, model: Artifact) -> Self:
        parts, config = cls.read_parts(model)
        task = cls(**parts, lengths=Lengths.parse(config["lengths"]), pairs=config["pairs"])
        task.splits = config.get("splits", True)
        if bits := config.get("written"):
            packed = np.frombuffer(bytes.fromhex(bits), np.uint8)
            task.written = np.unpackbits(packed, count=task.tokenizer.vocab_size).astype(np.bool_)
        return task

    def own_config(self) -> dict[str, Any]:
        return {
            "pairs": self.pairs,
            "lengths": self.lengths.model_dump(),
            "splits": self.splits,
            "written": None if self.written is None else np.packbits(self.written).tobytes().hex(),
        }

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        """Note the languages, lengths and tokens of the rows that it is about to train on."""
        # With tags, a model can still be asked for the languages that it learnt before.
        before = self.pairs if self.tokenizer.languages else []
        self.pairs = before + [p for p in dataset.manifest.details["pairs"] if p not in before]
        counts: Counter[int] = Counter()
        surplus = self.lengths.surplus
        for rows in train.to_batches():
            sources, targets = self._lengths(rows)
            kept = np.maximum(sources, targets) <= config.max_length
            counts.update(dict(zip(*np.unique(sources[kept], return_counts=True), strict=True)))
            if self.written is not None:
                self.written[rows["target_ids"].flatten().to_numpy()] = True
            surplus = int((targets - 2 * sources)[kept].max(initial=surplus))
        lengths = sorted(counts) or [0]
        shares = np.cumsum([counts[length] for length in lengths])
        usual = int(lengths[np.searchsorted(shares, 0.999 * shares[-1])])
        self.lengths = Lengths(source=max(usual, self.lengths.source), surplus=surplus)

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        sources, targets = self._lengths(rows)
        return Sizes(targets, sources + targets, np.maximum(sources, targets))

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        return self.loss_of(self.on_device(self.sequences(rows)), smoothing, dropout)

    def sequences(self, rows: pa.RecordBatch) -> list[Packed]:
        sources, targets = (on_host(rows[name]) for name in self.columns)
        return [sources, targets.shifted(self.tokenizer.bos_id), targets]

    def loss_of(
        self, sequences: Sequence[Packed], smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor]:
        (sources, previous, targets), self.network.dropout = sequences, dropout
        return self.network(sources, previous, targets.values, smoothing)

    def rows_of(self, texts: list[str], target_lang: str | None) -> dict[str, list[Any]]:
        sources, targets = ({pair[side] for pair in self.pairs} for side in (0, 1))
        source_lang = sources.pop() if len(sources) == 1 else ""
        target_lang = target_lang or (targets.pop() if len(targets) == 1 else "")
        self.check_language(target_lang)
        languages = {"source_lang": source_lang, "target_lang": target_lang}
        return {"source": texts} | {name: [value] * len(texts) for name, value in languages.items()}

    def check_language(self, target_lang: str) -> None:
        """Refuse a target language that the model would silently ignore."""
        if self.tokenizer.languages:
            self.tokenizer.encode_source([""], [target_lang])
        if not self.knows(1, target_lang):
            known = ", ".join(sorted({pair[1] for pair in self.pairs}))
            raise S2SError(f"the model translates into {known} only, not {target_lang}")

    def knows(self, side: int, language: str) -> bool:
        known = {base_language(pair[side]) for pair in self.pairs}
        return not language or "" in known or base_language(language) in known

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Self] = ()
    ) -> Decoder:
        return Decoder([self, *others], DecodeOptions.choose({**defaults, **self.search}, choices))

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        decoder = self.decoder({}, {"beam": 1, "n_best": 1})
        return decoder.decode(rows, range(len(rows["source"])), skip_too_long=True)

    def _lengths(self, rows: pa.RecordBatch) -> list[np.ndarray]:
        return [rows[name].value_lengths().to_numpy() for name in self.columns]
