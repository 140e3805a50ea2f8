"""What tasks share that pair a network with a tokenizer: making, loading and saving the two."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch

from s2s.errors import S2SError, unknown_name
from s2s.models import FAMILIES, PRESETS
from s2s.ops import Packed
from s2s.search.options import SearchOptions
from s2s.store.artifact import Artifact
from s2s.store.manifest import write_json
from s2s.store.model import CONFIG, WEIGHTS, read_config, read_tensors, write_tensors
from s2s.text.tokenizer import Tokenizer
from s2s.training.task import Census


@dataclass
class NetworkTask:
    family: str
    network: Any
    """A `Network`, of which each subclass names the kind."""
    tokenizer: Tokenizer
    search: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """The model's own defaults, as fields of `SearchOptions`."""

    name = ""
    columns: ClassVar[tuple[str, ...]]
    made_for = "text"
    """That of the networks that it takes."""
    max_length = 512
    """The usual value of that setting."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """What this task takes the names of other tasks' presets to mean."""

    @staticmethod
    def default_preset(train_rows: int) -> str:
        raise NotImplementedError

    @classmethod
    def new_parts(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> dict[str, Any]:
        """The fields above for an untrained model. `shape` goes over the preset's settings."""
        family, tokenizer = PRESETS[preset], Tokenizer.load(dataset.path)
        network = FAMILIES[family]
        if network.made_for != cls.made_for:
            raise S2SError(
                f"{preset} is a model for {network.made_for}; try {cls.default_preset(0)}"
            )
        features = dataset.manifest.details.get("features", {})
        config = network.Config.parse({**network.presets[preset], **features, **shape}, "model.")
        return {
            "family": family,
            "network": network(config, tokenizer.vocab_size),
            "tokenizer": tokenizer,
        }

    @classmethod
    def read_parts(cls, model: Artifact, of: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields above for a saved model `of` a task (this one), and its whole config."""
        if (task := model.manifest.task) != (of or cls.name):
            raise S2SError(f"{model}: is a model for {task}, and not for {cls.name}")
        config, tokenizer = read_config(model), Tokenizer.load(model.path)
        if (family := config.get("family", "")) not in FAMILIES:
            raise unknown_name("model family", family, FAMILIES)
        if (made_for := FAMILIES[family].made_for) != cls.made_for and not of:
            raise S2SError(f"{model}: is a model for {made_for}, and not for {cls.made_for}")
        if config["tokenizer"] != tokenizer.digest:
            raise S2SError(f"{model.path}: its tokenizer is not the one that it was trained with")
        weights = read_tensors(model.path / WEIGHTS, framework="pt")[0]
        shape = FAMILIES[family].Config.parse(config["model"])
        network = FAMILIES[family].with_weights(shape, tokenizer.vocab_size, weights)
        search = config.get("search", {})
        SearchOptions.parse(search, f"{model.path / CONFIG}: search.")
        parts = {"family": family, "network": network, "tokenizer": tokenizer, "search": search}
        return parts, config

    def own_config(self) -> dict[str, Any]:
        """What a subclass adds to `config.json`."""
        raise NotImplementedError

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        """Settings that suit this task better than those which training has fitted."""
        return {}

    def length_in_words(self, tokens: int) -> str:
        """For messages about `max_length`."""
        return f"{tokens:,} tokens"

    def batch_in_words(self, tokens: int) -> str:
        return f"{tokens:,} target tokens"

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        """Which rows the network cannot learn from, and why, as what "the rows" do or are."""
        *prompts, targets = (rows[name].value_lengths().to_numpy() for name in self.columns)
        sources = prompts[0] if prompts else np.ones_like(targets)
        lengths, places = np.unique(sources, return_inverse=True)
        limits = [self.network.longest_output(int(length)) for length in lengths]
        most = np.array([np.inf if limit is None else limit for limit in limits])
        return targets > most[places], "are longer than the model has positions for"

    def save(self, folder: Path) -> None:
        """Write the files of a model artifact."""
        weights = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        write_tensors(folder / WEIGHTS, weights)
        config = {
            "family": self.family,
            "model": self.network.config.model_dump(),
            "tokenizer": self.tokenizer.digest,
            "search": self.search,
        }
        write_json(folder / CONFIG, config | self.own_config())
        self.save_preprocessing(folder)

    def save_preprocessing(self, folder: Path) -> None:
        self.tokenizer.save(folder)

    @property
    def start_id(self) -> int:
        """The token that the decoder starts from."""
        return self.tokenizer.bos_id

    def around_input(self) -> tuple[list[int], list[int]]:
        """The tokens that go before and after the pieces of a source or a prompt."""
        return self.tokenizer.conventions.source_start, self.tokenizer.conventions.source_end

    def move_to(self, device: torch.device) -> None:
        self.network.to(device)

    def check_tokenizer(self, dataset: Artifact) -> None:
        theirs = dataset.manifest.details.get("tokenizer")
        if theirs and theirs["digest"] != self.tokenizer.digest:
            raise S2SError(
                f"{dataset}: its tokenizer is not the model's; "
                f"use `s2s tokenize {dataset} --like MODEL`"
            )

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def on_device(self, sequences: list[Packed]) -> list[Packed]:
        device = self.device
        return [each.to(device) for each in sequences]

    def packed(self, column: pa.ListArray) -> Packed:
        """A column of ids, on the network's device."""
        return on_host(column).to(self.device)


def on_host(column: pa.ListArray) -> Packed:
    offsets = column.offsets.to_numpy().astype(np.int64)
    values = torch.from_numpy(column.flatten().to_numpy().astype(np.int64))
    return Packed(values, torch.from_numpy(offsets - offsets[0]))
