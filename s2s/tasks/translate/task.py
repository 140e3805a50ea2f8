"""Translation: a network with its tokenizer and languages, its batches of ids and their loss."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s.errors import S2SError, unknown_name
from s2s.models import FAMILIES, PRESETS
from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.schema import schema_of
from s2s.search.options import SearchOptions
from s2s.store.artifact import Artifact
from s2s.store.manifest import write_json
from s2s.store.model import CONFIG, WEIGHTS, read_config, read_tensors, write_tensors
from s2s.store.settings import Settings
from s2s.tasks.translate.decoder import Decoder
from s2s.tasks.translate.options import DecodeOptions
from s2s.text.tokenizer import Tokenizer, base_language
from s2s.training.task import Output, Sizes


class Lengths(Settings):
    """What the model has seen in training, in tokens."""

    source: int = 0
    """All but one source in a thousand are this short."""
    surplus: int = 0
    """No target is longer than twice its source by more than this."""


@dataclass
class Translation:
    family: str
    network: Seq2Seq
    tokenizer: Tokenizer
    lengths: Lengths = field(default_factory=Lengths)
    pairs: list[list[str]] = field(default_factory=list)
    """The [source, target] languages that it translates; "" where unknown."""
    search: dict[str, Any] = field(default_factory=dict)
    """The model's own defaults, as fields of `SearchOptions`."""
    splits: bool = True
    """Whether a long source can be taken in parts, which for a summariser it cannot."""
    written: np.ndarray | None = None
    """For each token, whether any training target held it. None if that is unknown."""

    name = "translate"
    schema = schema_of("translate")
    columns: ClassVar[tuple[str, ...]] = ("source_ids", "target_ids")

    @classmethod
    def create(cls, dataset: Artifact, preset: str, settings: Mapping[str, Any]) -> Self:
        """An untrained model for a tokenized dataset."""
        family, tokenizer = PRESETS[preset], Tokenizer.load(dataset.path)
        network = FAMILIES[family]
        config = network.Config.parse({**network.presets[preset], **settings}, "model.")
        written = np.zeros(tokenizer.vocab_size, np.bool_)
        return cls(family, network(config, tokenizer.vocab_size), tokenizer, written=written)

    @classmethod
    def load(cls, model: Artifact) -> Self:
        config, tokenizer = read_config(model), Tokenizer.load(model.path)
        if (family := config.get("family", "")) not in FAMILIES:
            raise unknown_name("model family", family, FAMILIES)
        if config["tokenizer"] != tokenizer.digest:
            raise S2SError(f"{model.path}: its tokenizer is not the one that it was trained with")
        weights = read_tensors(model.path / WEIGHTS, framework="pt")[0]
        shape = FAMILIES[family].Config.parse(config["model"])
        network = FAMILIES[family].with_weights(shape, tokenizer.vocab_size, weights)
        lengths, search = Lengths.parse(config["lengths"]), config.get("search", {})
        SearchOptions.parse(search, f"{model.path / CONFIG}: search.")
        splits, written = config.get("splits", True), None
        if bits := config.get("written"):
            packed = np.frombuffer(bytes.fromhex(bits), np.uint8)
            written = np.unpackbits(packed, count=tokenizer.vocab_size).astype(np.bool_)
        return cls(family, network, tokenizer, lengths, config["pairs"], search, splits, written)

    def save(self, folder: Path) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        write_tensors(folder / WEIGHTS, weights)
        config = {
            "family": self.family,
            "model": self.network.config.model_dump(),
            "tokenizer": self.tokenizer.digest,
            "pairs": self.pairs,
            "lengths": self.lengths.model_dump(),
            "search": self.search,
            "splits": self.splits,
            "written": None if self.written is None else np.packbits(self.written).tobytes().hex(),
        }
        write_json(folder / CONFIG, config)
        self.save_preprocessing(folder)

    def save_preprocessing(self, folder: Path) -> None:
        self.tokenizer.save(folder)

    def check_tokenizer(self, dataset: Artifact) -> None:
        theirs = dataset.manifest.details.get("tokenizer")
        if theirs and theirs["digest"] != self.tokenizer.digest:
            raise S2SError(
                f"{dataset}: its tokenizer is not the model's; "
                f"use `s2s tokenize {dataset} --like MODEL`"
            )

    def adapt_to(self, dataset: Artifact, train: pa.Table, max_length: int) -> None:
        """Check that this model can train on these rows, and note their lengths and tokens."""
        self.check_tokenizer(dataset)
        # With tags, a model can still be asked for the languages that it learnt before.
        before = self.pairs if self.tokenizer.languages else []
        self.pairs = before + [p for p in dataset.manifest.details["pairs"] if p not in before]
        counts: Counter[int] = Counter()
        surplus = self.lengths.surplus
        for rows in train.to_batches():
            sources, targets = self._lengths(rows)
            kept = np.maximum(sources, targets) <= max_length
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
        device = next(self.network.parameters()).device
        sources, targets = (_packed(rows[name]).to(device) for name in self.columns)
        self.network.dropout = dropout
        return self.network(
            sources, targets.shifted(self.tokenizer.bos_id), targets.values, smoothing
        )

    def rows_of(self, texts: list[str], target_lang: str | None) -> dict[str, list[Any]]:
        """Plain texts as rows to decode."""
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
        """The user's `choices` go over the model's defaults, which go over `defaults`.

        `others` have this model's tokenizer, and make an ensemble with it.
        """
        return Decoder([self, *others], DecodeOptions.choose({**defaults, **self.search}, choices))

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        decoder = self.decoder({}, {"beam": 1, "n_best": 1})
        return decoder.decode(rows, range(len(rows["source"])), skip_too_long=True)

    def _lengths(self, rows: pa.RecordBatch) -> list[np.ndarray]:
        return [rows[name].value_lengths().to_numpy() for name in self.columns]


def _packed(column: pa.ListArray) -> Packed:
    offsets = column.offsets.to_numpy().astype(np.int64)
    values = column.flatten().to_numpy().astype(np.int64)
    return Packed(torch.from_numpy(values), torch.from_numpy(offsets - offsets[0]))
