"""Counting the words that a closed vocabulary lacks, which a model sees as `<unk>`."""

import logging
from collections.abc import Sequence

from s2s.text.tokenizer import Tokenizer
from s2s.text.word_list import UNK, WORDS, split_words, unknown_words

log = logging.getLogger(__name__)

_QUOTED, _NOTED = 5, 100


class UnknownWords:
    """A tally over one input. Only a list of words can lack any; other tokenizers spell them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._words = self._unknown = 0
        self._firsts: dict[str, None] = {}

    def count(self, texts: Sequence[str]) -> Sequence[int | None]:
        """How many each text has, where there can be any."""
        if self._tokenizer.type != WORDS:
            return [None] * len(texts)
        found = unknown_words(self._tokenizer.encode, texts)
        self._words += sum(len(split_words(text)) for text in texts)
        self._unknown += sum(map(len, found))
        if len(self._firsts) < _NOTED:
            self._firsts |= dict.fromkeys(word for words in found for word in words)
        return list(map(len, found))

    def report(self) -> None:
        if self._unknown:
            log.warning(
                "%s of %s words (%.1f%%) are unknown to the model, and taken as %s: %s%s",
                f"{self._unknown:,}", f"{self._words:,}", 100 * self._unknown / self._words, UNK,
                " ".join(repr(word[:30]) for word in list(self._firsts)[:_QUOTED]), self._hint(),
            )  # fmt: skip

    def _hint(self) -> str:
        for case, change in (("upper", str.upper), ("lower", str.lower)):
            [left] = unknown_words(self._tokenizer.encode, [change(" ".join(self._firsts))])
            if 2 * len(left) < len(self._firsts):
                return f"; it knows most of them in {case} case"
        return ""
