"""What a language model of any family provides, and what it gets for that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from s2s.schema import TEXT, schema_of
from s2s.search.ensemble import Searchable
from s2s.tasks.decoding import Rows, TextOptions
from s2s.tasks.lm.decoder import Decoder, LmOptions
from s2s.text.tokenizer import Tokenizer

Scorer = Callable[[Sequence[Sequence[int]]], list[np.ndarray]]
"""From lines of ids to the log-probability of each token but the first, which it is read after.
In running context, only the first line of the first call is read after its own first token."""


class DecodableLm(ABC):
    tokenizer: Tokenizer
    search: dict[str, Any]
    """The model's own defaults, as fields of `SearchOptions`."""
    window: int
    """How many tokens of running text it was trained on at a time, or 0 for lines apart."""

    name = "lm"
    schema = schema_of("lm")
    Options: ClassVar[type[TextOptions]] = LmOptions

    @property
    @abstractmethod
    def searchable(self) -> Searchable:
        """A source is a prompt, whose last token stands in for the start token."""

    @abstractmethod
    def scorer(self, running: bool) -> Scorer: ...

    @property
    def start_id(self) -> int:
        return self.tokenizer.eos_id

    @property
    def reach(self) -> int | None:
        """How many tokens it can read in one piece, if it has a limit."""
        return None

    def lines(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, from the start token to the end token."""
        return [[self.start_id, *ids] for ids in self.tokenizer.encode_target(texts)]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids[:-1] for ids in self.lines(texts)]

    def rows_of(self, texts: list[str], target_lang: str | None) -> Rows:
        return {TEXT: texts}

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> Decoder:
        if choices.get("context") == "trained":
            choices = {**choices, "context": "running" if self.window else "line"}
        return Decoder([self, *others], LmOptions.choose({**defaults, **self.search}, choices))
