"""The search for one model, language model, lexicon and set of hotwords."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from s2s.search.ctc.greedy import GreedyStream
from s2s.search.ctc.labels import Labels
from s2s.search.ctc.lists import Hotwords, Lexicon
from s2s.search.ctc.options import CtcOptions
from s2s.search.ctc.results import Result, Stream
from s2s.search.ngram.artifact import TextModel


class CtcSearch:
    """`spellings` holds the UTF-8 that each label adds to a text, with b" " between words.

    Make one and start many streams: its tables take time to build, and streams share them.
    """

    def __init__(
        self,
        spellings: Sequence[bytes],
        blank: int,
        options: CtcOptions | None = None,
        lm: TextModel | None = None,
        lexicon: Lexicon | None = None,
        hotwords: Hotwords | None = None,
    ) -> None:
        self.options, self.labels = options or CtcOptions(), Labels(spellings, blank)
        self.words: list[str] = []
        """The words of the language model and the lexicon, as results write them."""

    def start(self) -> Stream:
        return GreedyStream(self.labels)

    def decode(self, log_probs: np.ndarray) -> Result:
        """A whole utterance at once."""
        stream = self.start()
        stream.feed(log_probs)
        return stream.finish()

    def with_options(self, **changes: Any) -> Self:
        """A search that shares this one's tables."""
        other = copy.copy(self)
        other.options = CtcOptions.parse(self.options.model_dump() | changes)
        return other
