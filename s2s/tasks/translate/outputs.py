"""Hypotheses to outputs: their text, with hidden spans put back, and a long line's parts joined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest

import numpy as np

from s2s.models.seq2seq import Seq2Seq
from s2s.search.ensemble import Ensemble
from s2s.search.given import attention, token_log_probs
from s2s.search.requests import Hypothesis
from s2s.tasks.translate.alignment import Attention, Traced, pharaoh
from s2s.tasks.translate.glossary import holds
from s2s.tasks.translate.options import DecodeOptions
from s2s.tasks.translate.parts import Part
from s2s.tasks.translate.restoring import restore
from s2s.tasks.words import Spelling
from s2s.text.sentences import join_sentences
from s2s.text.tokenizer import Tokenizer
from s2s.training.task import Output, Token


@dataclass(slots=True)
class Piece:
    """One output for one part of a line. `Writer` fills in what is missing and wanted."""

    part: Part
    hypothesis: Hypothesis
    text: str
    log_probs: np.ndarray | None = None
    traced: Traced | None = None

    @property
    def lacks_terms(self) -> bool:
        return bool(self.part.terms) and not holds(self.text, self.part.terms)

    @property
    def unfinished(self) -> bool:
        return bool(self.part.spans) or self.lacks_terms


@dataclass(frozen=True)
class Writer:
    model: Ensemble[Seq2Seq]
    tokenizer: Tokenizer
    spelling: Spelling
    options: DecodeOptions

    def pieces(self, found: Sequence[tuple[Part, list[Hypothesis]]]) -> list[list[Piece]]:
        texts = iter(self.tokenizer.decode([h.tokens for _, best in found for h in best]))
        return [[Piece(part, h, next(texts)) for h in best] for part, best in found]

    def write(self, lines: Sequence[str], found: list[list[list[Piece]]]) -> Iterator[Output]:
        """`found` holds, for each part of each line, its pieces from the best."""
        pieces = [piece for parts in found for choices in parts for piece in choices]
        if self.options.confidence:
            self._add_log_probs([p for p in pieces if p.part.source and p.log_probs is None])
        if self.options.alignments or self.options.keep or self.options.glossary:
            self._trace([p for p in pieces if self.options.alignments or p.unfinished])
        for line, parts in zip(lines, found, strict=True):
            if self.options.n_best == 1:
                yield self._join(line, [choices[0] for choices in parts], parts)
            else:
                outputs = [self._join(line, chosen, parts) for chosen in self._combine(parts)]
                yield replace(outputs[0], n_best=outputs)

    def _ended(self, hypothesis: Hypothesis) -> list[int]:
        return hypothesis.tokens + [self.tokenizer.eos_id] * (not hypothesis.cut)

    def _add_log_probs(self, pieces: list[Piece]) -> None:
        pairs = [(piece.part.source, self._ended(piece.hypothesis)) for piece in pieces]
        found = token_log_probs(self.model, self.tokenizer.bos_id, pairs)
        for piece, log_probs in zip(pieces, found, strict=True):
            piece.log_probs = log_probs

    def attend(self, pieces: Sequence[Piece]) -> Iterator[Attention]:
        # An output that was cut may fill the model's positions, and the start token needs one.
        pairs = [(p.part.source, p.hypothesis.tokens[: p.hypothesis.length - 1]) for p in pieces]
        found = attention(self.model, self.tokenizer.bos_id, [pair for pair in pairs if all(pair)])
        for piece, pair in zip(pieces, pairs, strict=True):
            texts = piece.part.shown.text, piece.text
            weights = next(found) if all(pair) else np.zeros((len(pair[1]), len(pair[0])))
            yield Attention(*texts, weights, list(map(self.spelling.places, pair, texts)))

    def _trace(self, pieces: list[Piece]) -> None:
        for piece, attended in zip(pieces, self.attend(pieces), strict=True):
            piece.traced = attended.trace(piece.part.shown)
            if piece.unfinished:
                piece.traced = restore(piece.part, attended, piece.traced)
                piece.text = piece.traced.text

    def _combine(self, parts: list[list[Piece]]) -> Sequence[Sequence[Piece]]:
        """The n best ways to choose a piece for each part. Draws go together as they came."""
        if self.options.sample or len(parts) == 1:
            return list(zip(*parts, strict=True))
        best: list[tuple[float, tuple[Piece, ...]]] = [(0.0, ())]
        for choices in parts:
            weight = choices[0].hypothesis.length
            longer = (
                (score + weight * piece.hypothesis.score, (*chosen, piece))
                for score, chosen in best
                for piece in choices
            )
            best = nlargest(self.options.n_best, longer, key=lambda scored: scored[0])
        return [chosen for _, chosen in best]

    def _join(self, line: str, chosen: Sequence[Piece], parts: list[list[Piece]]) -> Output:
        """The score is the mean of the parts', weighted by the lengths of their first outputs."""
        tokens = alignment = None
        if len(chosen) == 1:
            text, only = chosen[0].text, chosen[0].hypothesis
            score, log_prob, cut = only.score, only.log_prob, only.cut
        else:
            text, each = join_sentences([p.text for p in chosen]), [p.hypothesis for p in chosen]
            weights = [choices[0].hypothesis.length for choices in parts]
            score = float(np.average([h.score for h in each], weights=weights))
            log_prob, cut = sum(h.log_prob for h in each), any(h.cut for h in each)
        if self.options.confidence:
            tokens = [token for piece in chosen for token in self._tokens(piece)]
        if self.options.alignments:
            alignment = pharaoh(line, text, [piece.traced for piece in chosen if piece.traced])
        return Output(text, score, cut, len(chosen) > 1, log_prob, tokens, alignment)

    def _tokens(self, piece: Piece) -> Iterator[Token]:
        if piece.log_probs is not None:
            texts = self.spelling.pieces(self._ended(piece.hypothesis))
            yield from map(Token, texts, piece.log_probs.tolist())
