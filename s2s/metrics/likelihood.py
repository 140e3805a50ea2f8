"""Perplexity and bits per byte, from the probability that a language model gave each line."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from s2s.metrics.metric import Settings, Statistics

CONTEXTS = ("line", "running")
"""Lines are scored apart, or as one running text."""

# Log-probabilities are summed in millionths of a nat, which are whole numbers.
_STEPS = 10**6


class Likelihood(NamedTuple):
    """What a language model outputs for a line. Both numbers include the end token."""

    log_prob: float
    token_count: int


class Perplexity:
    """Statistics: negative log-probability, and the number of words with one end of line.

    Where a script has no spaces, a "word" would be a whole sentence, so characters are counted.
    """

    def __init__(self, settings: Settings) -> None:
        self._spaced = settings.script.spaced
        self.signature = f"unit:{self._unit()}|eol:yes|context:{settings.context}"

    def statistics(
        self, hypotheses: Sequence[Likelihood], references: Sequence[Sequence[str]]
    ) -> list[Statistics]:
        return [
            (round(-line.log_prob * _STEPS), self._length(line, text))
            for line, (text,) in zip(hypotheses, references, strict=True)
        ]

    def score(self, totals: Statistics) -> float:
        nats = totals[0] / totals[1] / _STEPS
        return math.exp(nats) if nats < 700 else math.inf

    def _unit(self) -> str:
        return "word" if self._spaced else "char"

    def _length(self, line: Likelihood, text: str) -> int:
        words = text.split()
        return (len(words) if self._spaced else sum(map(len, words))) + 1


class TokenPerplexity(Perplexity):
    """For each of the model's own tokens, so it compares only models that share a tokenizer."""

    def _unit(self) -> str:
        return "token"

    def _length(self, line: Likelihood, text: str) -> int:
        return line.token_count


class BitsPerByte(Perplexity):
    def score(self, totals: Statistics) -> float:
        return totals[0] / totals[1] / _STEPS / math.log(2)

    def _unit(self) -> str:
        return "utf8-byte"

    def _length(self, line: Likelihood, text: str) -> int:
        return len(text.encode()) + 1
