"""Perplexity and bits per byte, from the probability that a language model gave each line."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.metric import Array, Settings, ratio
from s2s.schema import LOG_PROB, TOKEN_COUNT, UNKNOWN_WORDS

CONTEXTS = ("line", "running")
"""Lines are scored apart, or as one running text."""

# Log-probabilities are summed in millionths of a nat, which are whole numbers.
_STEPS = 10**6
_LOWEST = -1e9


class Likelihood(NamedTuple):
    """What a language model outputs for a line. Both numbers include the end token."""

    log_prob: float
    token_count: int
    unknown_words: int = 0
    """Those that it scored as its unknown token."""

    @classmethod
    def of(cls, record: Mapping[str, Any], where: str) -> "Likelihood":
        log_prob, tokens = record.get(LOG_PROB), record.get(TOKEN_COUNT)
        if not (isinstance(log_prob, float | int) and _LOWEST <= log_prob <= 1 / _STEPS):
            raise S2SError(
                f"{where}: log_prob is {log_prob!r:.40}; it must be the natural logarithm of the "
                f"line's probability, from {_LOWEST:.0e} to 0"
            )
        if type(tokens) is not int or not 0 < tokens < 2**31:
            raise S2SError(f"{where}: token_count is {tokens!r:.40}; it must be 1 or more")
        if type(unknown := record.get(UNKNOWN_WORDS) or 0) is not int or unknown < 0:
            raise S2SError(f"{where}: {UNKNOWN_WORDS} is {unknown!r:.40}; it must be 0 or more")
        return cls(log_prob, tokens, unknown)


class Perplexity:
    """Statistics: negative log-probability, unknown words, and words with one end of line.

    Where a script has no spaces, a "word" would be a whole sentence, so characters are counted.
    """

    def __init__(self, settings: Settings) -> None:
        self._spaced = settings.script.spaced
        self.signature = f"unit:{self._unit()}|eol:yes|context:{settings.context}"

    def statistics(
        self, hypotheses: Sequence[Likelihood], references: Sequence[Sequence[str]]
    ) -> Array:
        return np.array(
            [
                (round(-line.log_prob * _STEPS), line.unknown_words, self._length(line, text))
                for line, (text,) in zip(hypotheses, references, strict=True)
            ]
        )

    def score(self, totals: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(_nats(totals))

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
    """Of single-spaced, trimmed text, as a model of words predicts no other white space."""

    def score(self, totals: Array) -> Array:
        return _nats(totals) / math.log(2)

    def _unit(self) -> str:
        return "utf8-byte|spaces:single"

    def _length(self, line: Likelihood, text: str) -> int:
        return len(" ".join(text.split()).encode()) + 1


def check_unknown_words(system: Array, baseline: Array, names: Sequence[str]) -> None:
    """From the summed statistics of two models, and their names."""
    if system[1] != baseline[1]:
        raise S2SError(
            f"{names[0]} has {system[1]:,.0f} unknown words and {names[1]} has {baseline[1]:,.0f}, "
            "so their scores do not compare; give both one vocabulary with `s2s tokenize --like`"
        )


def _nats(totals: Array) -> Array:
    return ratio(totals[..., 0], totals[..., -1]) / _STEPS
