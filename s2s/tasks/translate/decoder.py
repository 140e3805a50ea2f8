"""Rows of text to outputs, through the search; and the scores of outputs that are given."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from s2s.errors import S2SError
from s2s.search.ensemble import Ensemble
from s2s.search.extensions import Vocabulary
from s2s.search.given import token_log_probs
from s2s.search.requests import Hypothesis, Request
from s2s.search.run import search
from s2s.tasks.translate.options import DecodeOptions
from s2s.tasks.translate.outputs import Piece, Writer
from s2s.tasks.translate.parts import MAX_TOKENS, Part, Reader, TooLong
from s2s.tasks.translate.restoring import terms_in_place
from s2s.tasks.words import Spelling
from s2s.training.task import Output

if TYPE_CHECKING:
    from s2s.tasks.translate.task import Translation

log = logging.getLogger(__name__)

FINISH_ROWS = 64
"""Hypotheses become text this many rows at a time."""
_NO_OUTPUT = Hypothesis([], 0.0, 0.0)


class Decoder:
    """In each method, `rows` holds columns by name, and `numbers` are the rows' places in the
    whole input, from 0."""

    def __init__(self, tasks: Sequence["Translation"], options: DecodeOptions) -> None:
        self.options, self._task, tokenizer = options, tasks[0], tasks[0].tokenizer
        self._tasks, self._lines, self._split = tasks, 0, 0
        self._model, self._spelling = Ensemble([t.network for t in tasks]), Spelling(tokenizer)
        self._reader = Reader(self._task, self._model, options)
        self._writer = Writer(self._model, tokenizer, self._spelling, options)
        self._vocabulary = Vocabulary(
            tokenizer.bos_id,
            tokenizer.eos_id,
            _banned(tasks) if options.shortlist else tokenizer.never_output,
            len(tokenizer.opening),
            word_starts=lambda: self._spelling.word_starts,
        )

    def decode(
        self,
        rows: dict[str, list[Any]],
        numbers: Sequence[int],
        force_prefixes: Sequence[str] | None = None,
        skip_too_long: bool = False,
    ) -> Iterator[Output]:
        """A blank source gives an empty output. A long one is translated in parts."""
        lines, options = rows["source"], self.options
        forced = force_prefixes or [options.force_prefix] * len(lines)
        parted = self._reader.read(lines, self._languages(rows), [text.rstrip() for text in forced])
        self._lines += len(lines)
        self._split += sum(len(parts) > 1 for parts in parted)
        requests = []
        for number, parts in zip(numbers, parted, strict=True):
            for place, part in enumerate(parts):
                if skip_too_long and not self._reader.takes(part.source):
                    part.source = []
                if part.source:
                    requests.append(self._request(part, (number, place)))
        with closing(search(self._model, self._vocabulary, options, requests)) as found:
            for start in range(0, len(lines), FINISH_ROWS):
                own = slice(start, start + FINISH_ROWS)
                yield from self._finish(lines[own], parted[own], found)

    def report(self) -> None:
        if self._split:
            log.info(
                "%d of %d inputs were longer than the model knows, and were taken in parts",
                self._split, self._lines,
            )  # fmt: skip

    def _finish(
        self, lines: Sequence[str], parted: list[list[Part]], found: Iterator[list[Hypothesis]]
    ) -> Iterator[Output]:
        blank = [_NO_OUTPUT] * self.options.n_best
        flat = self._writer.pieces(
            [(part, next(found) if part.source else blank) for parts in parted for part in parts]
        )
        if self.options.glossary and not self.options.sample:
            self._search_with_terms(flat)
        each = iter(flat)
        return self._writer.write(lines, [list(islice(each, len(parts))) for parts in parted])

    def _search_with_terms(self, drafts: list[list[Piece]]) -> None:
        """Search again for each part whose best output lacks a term, this time forcing it.

        That fits the sentence to a term that the model knows. A term that it does not know tends
        to come beside its own word instead. Then the draft stays, and `restore` swaps the two.
        """
        again, requests = [], []
        for choices in drafts:
            if choices[0].lacks_terms and (request := self._constrained(choices[0].part)):
                again.append(choices)
                requests.append(request)
        found = search(self._model, self._vocabulary, self.options, requests)
        results = self._writer.pieces(
            [(c[0].part, best) for c, best in zip(again, found, strict=True)]
        )
        attended = self._writer.attend([result[0] for result in results])
        for choices, result in zip(again, results, strict=True):
            if terms_in_place(result[0].part.terms, next(attended)):
                choices[:] = result

    def score(self, rows: dict[str, list[Any]], numbers: Sequence[int]) -> Iterator[Output]:
        """Each row's target as its output. No source is split, and a blank one is scored too."""
        lines, tokenizer, reader = rows["source"], self._task.tokenizer, self._reader
        shown, asks = reader.take_apart(lines, self._languages(rows))
        sources = reader.encode([text.text for text in shown], asks)
        targets = tokenizer.encode_target([reader.traced(text).text for text in rows["target"]])
        pairs = list(zip(sources, targets, strict=True))
        for number, (source, target) in zip(numbers, pairs, strict=True):
            if not reader.takes(source):
                raise TooLong(number, "source", len(source))
            if len(target) > (reader.room(source) or MAX_TOKENS):
                raise TooLong(number, "target", len(target))
        scored = token_log_probs(self._model, tokenizer.bos_id, pairs)
        each = zip(shown, pairs, rows["target"], scored, strict=True)
        for start in range(0, len(lines), FINISH_ROWS):
            pieces = []
            for text, (source, target), given, log_probs in islice(each, FINISH_ROWS):
                total = float(log_probs.sum(dtype=float))
                score = total / len(target) ** self.options.length_penalty
                hypothesis = Hypothesis(target[:-1], total, score)
                pieces.append([[Piece(Part(text, source), hypothesis, given, log_probs)]])
            yield from self._writer.write(lines[start : start + FINISH_ROWS], pieces)

    def _languages(self, rows: dict[str, list[Any]]) -> list[str]:
        """The rows' target languages. A prefix can ask a prompted model for any."""
        if not (self.options.prefix and self._task.tokenizer.prompts):
            for language in set(rows["target_lang"]):
                for task in self._tasks:
                    task.check_language(language)
            for language in sorted(set(rows["source_lang"])):
                if not self._task.knows(0, language):
                    log.warning("the model was not trained to translate from %s", language)
        return rows["target_lang"]

    def _request(self, part: Part, key: tuple[int, int]) -> Request:
        """`key` is the number of the row, and of the part in it."""
        if not self._reader.takes(part.source):
            raise TooLong(key[0], "source", len(part.source))
        forced = self._spelling.opening_with(part.forced)
        if len(forced) > (limit := self._limit(part, len(forced))):
            raise S2SError(
                f"input line {key[0] + 1}: the forced prefix has {len(forced)} tokens, "
                f"but --max-length or the model allows {limit}"
            )
        return Request(part.source, limit, forced, key=key)

    def _constrained(self, part: Part) -> Request | None:
        """None if the model cannot write the terms, or has no room to."""
        forced = self._spelling.opening_with(part.forced)
        phrases = tuple(filter(None, (self._spelling.phrase(term.target) for term in part.terms)))
        needed = len(forced) + sum(len(phrase.tokens) for phrase in phrases)
        if len(phrases) == len(part.terms) and needed <= (limit := self._limit(part, needed)):
            return Request(part.source, limit, forced, phrases)
        return None

    def _limit(self, part: Part, needed: int) -> int:
        options, usual = self.options, 2 * len(part.source) + self._task.lengths.surplus + needed
        limit = max(usual, options.min_length) + 10
        if options.max_length:
            limit = options.max_length + self._vocabulary.opening
        return min(limit, self._reader.room(part.source) or limit)


def _banned(tasks: Sequence["Translation"]) -> list[int]:
    """The reserved tokens, and those that no model has had to write, if all of them know which."""
    reserved = tasks[0].tokenizer.never_output
    known = [task.written for task in tasks if task.written is not None]
    if len(known) < len(tasks):
        return reserved
    return np.union1d(np.flatnonzero(~np.any(known, axis=0)), reserved).tolist()
