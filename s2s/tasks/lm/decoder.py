"""Lines to their continuations, through the search; or to their own probabilities."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import torch

from s2s.errors import S2SError
from s2s.schema import TEXT
from s2s.search.ensemble import Ensemble, mix
from s2s.search.extensions import Vocabulary
from s2s.search.requests import Hypothesis, Request
from s2s.search.run import search
from s2s.tasks.decoding import Rows, TextOptions
from s2s.tasks.lm.ngram_words import UnknownWords
from s2s.tasks.words import Spelling
from s2s.training.task import Output, Token

if TYPE_CHECKING:
    from s2s.tasks.lm.decodable import DecodableLm, Scorer

log = logging.getLogger(__name__)

USUAL_LIMIT = 256
"""Tokens in a continuation, unless the options say otherwise."""
MAX_PROMPT = 8192
"""A model that could read on for ever is given this many tokens of a prompt at most."""
SCORE_ROWS = 256
"""Lines are scored this many at a time."""

# How a token is spelt depends on this many of its neighbours at most.
_NEIGHBOURS = 8
_SPELT_AT_ONCE = 64


class LmOptions(TextOptions):
    for_scoring: ClassVar = ("context", "confidence")

    context: Literal["line", "running"] = "line"
    """Whether each line is scored apart, or after all the lines before it."""


@dataclass(frozen=True)
class ScoredLine(Output):
    token_count: int = 0
    """With the end token."""
    unknown_words: int | None = None
    """How many were scored as `<unk>`, by a model with a closed list of words."""


class Decoder:
    def __init__(self, models: Sequence["DecodableLm"], options: LmOptions) -> None:
        self.options, self._first = options, models[0]
        self._tokenizer, self._spelling = models[0].tokenizer, Spelling(models[0].tokenizer)
        if len({model.start_id for model in models}) > 1:
            raise S2SError("the models of an ensemble must begin a line with the same token")
        self._ensemble = Ensemble([model.searchable for model in models])
        self._scorers: list[Scorer] = [it.scorer(options.context == "running") for it in models]
        self._reach = min((model.reach for model in models if model.reach), default=None)
        self._warned = False
        self.unknown = UnknownWords(self._tokenizer)

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[ScoredLine]:
        """A blank line is scored too: it is the end token alone."""
        for start in range(0, len(numbers), SCORE_ROWS):
            texts = rows[TEXT][start : start + SCORE_ROWS]
            lines, unknown = self._first.lines(texts), iter(self.unknown.count(texts))
            for text, ids, log_probs in zip(texts, lines, self._log_probs(lines), strict=True):
                total, count = float(log_probs.sum(dtype=np.float64)), len(log_probs)
                tokens = self._tokens(ids, log_probs) if self.options.confidence else None
                yield ScoredLine(
                    text, total / count, log_prob=total, tokens=tokens, token_count=count,
                    unknown_words=next(unknown),
                )  # fmt: skip

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str] = ()
    ) -> Iterator[Output]:
        """A blank line asks for a whole new one if that is drawn at random, and else stays blank.

        A forced prefix is read as the end of the prompt, and so is no part of the score.
        """
        options, tokenizer = self.options, self._tokenizer
        forced = force_prefixes or [options.force_prefix] * len(numbers)
        texts = [options.prefix + line + own for line, own in zip(rows[TEXT], forced, strict=True)]
        self.unknown.count(texts)
        asked = [
            self._request(prompt, number) if line.strip() or options.sample else None
            for line, prompt, number in zip(
                rows[TEXT], self._first.prompts(texts), numbers, strict=True
            )
        ]
        vocabulary = Vocabulary(
            self._first.start_id,
            tokenizer.eos_id,
            [token for token in tokenizer.never_output if token != tokenizer.eos_id],
            continues=True,
        )
        requests = [request for request in asked if request]
        with closing(search(self._ensemble, vocabulary, options, requests)) as found:
            for request, opening in zip(asked, forced, strict=True):
                if request:
                    best = [self._output(request.source, opening, it) for it in next(found)]
                else:
                    best = [Output("", 0.0, tokens=[] if options.confidence else None)]
                    best *= options.n_best
                yield replace(best[0], n_best=best) if options.n_best > 1 else best[0]

    def report(self) -> None:
        self.unknown.report()

    def _request(self, prompt: list[int], number: int) -> Request:
        """A prompt loses its start to make room for the output, down to half the model's reach."""
        limit = self.options.max_length or self.options.min_length + USUAL_LIMIT
        kept = MAX_PROMPT
        if self._reach:
            kept = max(self._reach + 1 - limit, self._reach // 2, 1)
            limit = min(limit, self._reach + 1 - min(len(prompt), kept))
        if len(prompt) > kept and not self._warned:
            log.warning(
                "input line %d has %s tokens; the model continues such lines from their last %s",
                number + 1, f"{len(prompt):,}", f"{kept:,}",
            )  # fmt: skip
            self._warned = True
        return Request(prompt[-kept:], limit, key=(number,))

    def _output(self, prompt: Sequence[int], opening: str, found: Hypothesis) -> Output:
        """Decoded after the prompt, so that it has a space in front if it begins a new word."""
        near = prompt[-_NEIGHBOURS:]
        before, whole = self._tokenizer.decode([near, [*near, *found.tokens]])
        tokens = None
        if self.options.confidence:
            ids = [*prompt, *found.tokens, *[self._tokenizer.eos_id] * (not found.cut)]
            tokens = self._tokens(ids, self._log_probs([ids])[0][-found.length :])
        text = opening + whole[len(before) :]
        return Output(text, found.score, found.cut, log_prob=found.log_prob, tokens=tokens)

    def _log_probs(self, lines: Sequence[Sequence[int]]) -> list[np.ndarray]:
        each = [scorer(lines) for scorer in self._scorers]
        if len(each) == 1:
            return each[0]
        return [mix(list(map(torch.from_numpy, it))).numpy() for it in zip(*each, strict=True)]

    def _tokens(self, ids: Sequence[int], log_probs: np.ndarray) -> list[Token]:
        """For the last of `ids`. They are spelt in stretches, whose cost grows as their square."""
        texts = []
        for start in range(len(ids) - len(log_probs), len(ids), _SPELT_AT_ONCE):
            left, end = min(start, _NEIGHBOURS), start + _SPELT_AT_ONCE
            pieces = self._spelling.pieces(ids[start - left : end + _NEIGHBOURS])
            texts += pieces[left : left + _SPELT_AT_ONCE]
        return list(map(Token, texts, log_probs.tolist()))
