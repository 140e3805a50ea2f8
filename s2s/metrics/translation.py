"""BLEU, chrF and TER, with sacreBLEU's tokenizers, definitions and signatures (Post 2018).

N-grams are counted and sums are scored here, an array at a time. Tests hold each row's statistics
equal to sacreBLEU's.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric as SacreMetric

from s2s.errors import S2SError, unknown_name
from s2s.metrics.metric import Array, Settings, ratio
from s2s.metrics.ngrams import Symbols, characters, ngram_counts, ngram_totals, words

# sacreBLEU's others download a SentencePiece model.
TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")


class Bleu:
    """Statistics: hypothesis length, reference length, 4 counts of matches, 4 of n-grams."""

    def __init__(self, settings: Settings) -> None:
        tokenizer = settings.tokenizer or settings.script.tokenizer
        if tokenizer not in TOKENIZERS:
            raise unknown_name("BLEU tokenizer", tokenizer, TOKENIZERS)
        try:
            self._sacre = BLEU(tokenize=tokenizer, lowercase=settings.lowercase, force=True)
        except RuntimeError as error:
            raise S2SError(
                f"the {tokenizer} tokenizer needs MeCab; pip install 'sacrebleu[{tokenizer[:2]}]'"
            ) from error
        self.signature = _signature(self._sacre, settings)
        self._by_word = tokenizer == "13a"
        self._word_tokens = lru_cache(1 << 16)(self._cut)
        # Each system in turn comes with the same references.
        self._references = lru_cache(1)(lambda texts: [self._tokens(text) for text in texts])

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        texts, sides = _sides(hypotheses, references)
        wanted = self._references(tuple(texts[len(hypotheses) :]))
        symbols = words([*map(self._tokens, hypotheses), *wanted])
        matches = [
            np.bincount(rows, np.minimum(counts[0], counts[1:].max(0)), len(hypotheses))
            for rows, counts in ngram_counts(symbols, sides, 4)
        ]
        lengths = symbols.lengths.reshape(sides, -1)
        ascending = np.sort(lengths[1:], axis=0)  # Of two references as near, the shorter counts.
        nearest = ascending[abs(ascending - lengths[0]).argmin(0), np.arange(len(hypotheses))]
        ngrams = ngram_totals(symbols, sides, 4)[0]
        return np.column_stack([lengths[0], nearest, *matches, ngrams]).astype(np.int64)

    def score(self, totals: Array) -> Array:
        matches, ngrams = totals[..., 2:6], totals[..., 6:]
        smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
        precision = ratio(smoothed, ngrams, 0).prod(-1) ** 0.25
        brevity = np.exp(np.minimum(1 - ratio(totals[..., 1], totals[..., 0], 0), 0))
        return np.where(matches.any(-1), 100 * brevity * precision, 0.0)

    def _cut(self, text: str) -> list[str]:
        return self._sacre._preprocess_segment(text).split()

    def _tokens(self, text: str) -> list[str]:
        """13a looks across no white space but a line feed, so it can go word by word."""
        if not self._by_word or "\n" in text:
            return self._cut(text)
        tokens = []
        for word in (text.lower() if self._sacre.lowercase else text).split():
            if word.isalnum():
                tokens.append(word)
            elif word[-1] in ".,!?" and word[:-1].isalnum():
                tokens += word[:-1], word[-1]
            else:
                tokens += self._word_tokens(word)
        return tokens


class Chrf:
    """Statistics: hypothesis n-grams, reference n-grams and matches, for each order.

    Of several references, a row is scored against the one that gives it the best score.
    """

    def __init__(self, settings: Settings, word_order: int = 0) -> None:
        self._sacre = CHRF(word_order=word_order, lowercase=settings.lowercase)
        self.signature = _signature(self._sacre, settings)

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        sacre = self._sacre
        texts, sides = _sides(hypotheses, references)
        texts = [sacre._preprocess_segment(text) for text in texts]
        letters = characters(["".join(text.split()) for text in texts])
        found = [self._overlap(letters, sides, sacre.char_order)]
        if sacre.word_order:
            tokens = words([sacre._remove_punctuation(text) for text in texts])
            found.append(self._overlap(tokens, sides, sacre.word_order))
        each = np.concatenate(found, axis=-1)  # [references, rows, width]
        return each[self.score(each).argmax(0), np.arange(len(hypotheses))]

    def score(self, totals: Array) -> Array:
        # Orders come first, to be summed in turn: equal references must tie as in sacreBLEU.
        given, wanted, matched = (np.moveaxis(totals[..., at::3], -1, 0) for at in range(3))
        orders = ((given > 0) & (wanted > 0)).sum(0)
        precision = ratio(np.asarray(sum(ratio(matched, given, 0))), orders, 0)
        recall = ratio(np.asarray(sum(ratio(matched, wanted, 0))), orders, 0)
        weight = self._sacre.beta**2
        return 100 * ratio((1 + weight) * precision * recall, weight * precision + recall, 0)

    @staticmethod
    def _overlap(symbols: Symbols, sides: int, orders: int) -> Array:
        ngrams = ngram_totals(symbols, sides, orders)
        wanted = ngrams[1:]
        matched = np.empty_like(wanted)
        for order, (rows, counts) in enumerate(ngram_counts(symbols, sides, orders)):
            for own, shared in zip(matched, np.minimum(counts[0], counts[1:]), strict=True):
                own[:, order] = np.bincount(rows, shared, len(own))
        given = np.where(wanted > 0, ngrams[0], 0)
        return np.stack([given, wanted, matched], axis=-1).reshape(sides - 1, -1, 3 * orders)


class Ter:
    """Statistics: edits and mean reference length, each times the number of references."""

    def __init__(self, settings: Settings) -> None:
        unspaced = not settings.script.spaced
        self._sacre = TER(normalized=unspaced, asian_support=unspaced)
        self.signature = _signature(self._sacre, settings)
        self._scale = settings.references

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        streams = list(zip(*references, strict=True))
        found = self._sacre._extract_corpus_statistics(hypotheses, streams)
        return np.rint(np.array(found) * self._scale).astype(np.int64)

    def score(self, totals: Array) -> Array:
        return 100 * ratio(totals[..., 0], totals[..., 1])


def _signature(metric: SacreMetric, settings: Settings) -> str:
    metric.num_refs = settings.references
    return metric.get_signature().format()


def _sides(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    """The hypotheses, then each set of references, and how many such sides there are."""
    streams = list(zip(*references, strict=True))
    return [*hypotheses, *chain.from_iterable(streams)], 1 + len(streams)
