"""The search for one model, language model, lexicon and set of hotwords."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

from s2s.search.ctc.beam import BeamStream, Plan
from s2s.search.ctc.greedy import GreedyStream
from s2s.search.ctc.lists import Hotwords, Lexicon
from s2s.search.ctc.options import CtcOptions
from s2s.search.ctc.results import Search, Stream
from s2s.search.ctc.vocabulary import Vocabulary
from s2s.search.ngram.artifact import TextModel


class CtcSearch(Search):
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
        self.has_lm = lm is not None
        self._guided = self.has_lm or lexicon is not None or bool(hotwords)
        self._vocabulary = Vocabulary(spellings, blank, lm, lexicon, hotwords or {})
        self.labels = self._vocabulary.labels
        self.words = self._vocabulary.words
        """The language model's words, then the lexicon's and hotwords, as results have them."""
        self._settle(options or CtcOptions())

    def _settle(self, options: CtcOptions) -> None:
        self.options = options
        greedy = (options.beam or 1) == 1 and not (self._guided or options.alternatives)
        self._plan = None if greedy else Plan(self._vocabulary, options)

    def start(self, alternatives_within: float = math.inf) -> Stream:
        """An utterance of more frames gets no n-best or lattice, which would grow with it."""
        if not self._plan:
            return GreedyStream(self.labels)
        return BeamStream(self._plan, alternatives_within)

    def with_options(self, **changes: Any) -> Self:
        """A search that shares this one's tables."""
        other = copy.copy(self)
        other._settle(CtcOptions.parse(self.options.model_dump() | changes))
        return other
