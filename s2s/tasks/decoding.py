"""What `decode` and `s2s.load` ask of a task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch
from pydantic import field_validator

from s2s.schema import TaskSchema
from s2s.search.options import SearchOptions
from s2s.store.artifact import Artifact
from s2s.text.tokenizer import Tokenizer
from s2s.training.task import Output

Rows = dict[str, list[Any]]
"""Columns by name."""


class TextOptions(SearchOptions):
    """What any task that writes text adds to the options of the search."""

    for_scoring: ClassVar[tuple[str, ...]]
    """The options that mean something when text is scored, and none is searched for."""

    prefix: str = ""
    """Put before each input, and each part of a long one."""
    force_prefix: str = ""
    """Every output begins with this."""
    confidence: bool = False
    """Give each token's probability."""

    @field_validator("prefix", "force_prefix")
    @classmethod
    def _is_unicode(cls, text: str) -> str:
        text.encode()  # Bytes on a command line that are not UTF-8 arrive as lone surrogates.
        return text

    @field_validator("prefix")
    @classmethod
    def _ends_in_space(cls, prefix: str) -> str:
        return prefix + " " if prefix[-1:].strip() else prefix


class Decoder(Protocol):
    """For one input, which it is given in order. `numbers` are the rows' places in it, from 0."""

    @property
    def options(self) -> Any:
        """An instance of its task's `Options`."""

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str]
    ) -> Iterator[Output]:
        """Search for each row's output. Any `force_prefixes` stand in for that option."""

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[Output]:
        """Each row's reference as its output."""

    def report(self) -> None:
        """At the end of the input, say once what many rows may have had in common."""


class Decodable(Protocol):
    """A loaded model."""

    name: str
    schema: TaskSchema
    tokenizer: Tokenizer
    Options: ClassVar[Any]
    """A subclass of `TextOptions`, or of `AudioOptions` if its input is audio."""

    def move_to(self, device: torch.device) -> None: ...

    def check_tokenizer(self, dataset: Artifact) -> None: ...

    def rows_of(self, inputs: list[Any], target_lang: str | None, /) -> Rows:
        """Plain texts, or sounds, as rows to decode."""

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> Decoder:
        """The user's `choices` go over the model's defaults, which go over `defaults`.

        `others` have this model's task and tokenizer, and make an ensemble with it.
        """
