"""BLEU, chrF and TER, by sacreBLEU (Post 2018)."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric as SacreMetric

from s2s.errors import S2SError, unknown_name
from s2s.metrics.metric import Settings, Statistics

# sacreBLEU's others download a SentencePiece model.
TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")


class _Sacre:
    """Goes through the two methods that sacreBLEU's own significance tests use."""

    def __init__(self, metric: SacreMetric, settings: Settings) -> None:
        metric.num_refs = settings.references
        self.signature = metric.get_signature().format()
        self._metric = metric

    def statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list[Statistics]:
        streams = list(zip(*references, strict=True))
        return self._metric._extract_corpus_statistics(hypotheses, streams)

    def score(self, totals: Statistics) -> float:
        return float(self._metric._compute_score_from_stats(list(totals)).score)


class Bleu(_Sacre):
    """Statistics: hypothesis length, reference length, 4 counts of matches, 4 of n-grams."""

    def __init__(self, settings: Settings) -> None:
        tokenizer = settings.tokenizer or settings.script.tokenizer
        if tokenizer not in TOKENIZERS:
            raise unknown_name("BLEU tokenizer", tokenizer, TOKENIZERS)
        try:
            metric = BLEU(tokenize=tokenizer, lowercase=settings.lowercase, force=True)
        except RuntimeError as error:
            raise S2SError(
                f"the {tokenizer} tokenizer needs MeCab; pip install 'sacrebleu[{tokenizer[:2]}]'"
            ) from error
        super().__init__(metric, settings)


class Chrf(_Sacre):
    """Statistics: hypothesis n-grams, reference n-grams and matches, for each order."""

    def __init__(self, settings: Settings, word_order: int = 0) -> None:
        super().__init__(CHRF(word_order=word_order, lowercase=settings.lowercase), settings)


class Ter(_Sacre):
    """Statistics: edits and mean reference length, each times the number of references."""

    def __init__(self, settings: Settings) -> None:
        unspaced = not settings.script.spaced
        super().__init__(TER(normalized=unspaced, asian_support=unspaced), settings)
        self._scale = settings.references

    def statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list[Statistics]:
        return [
            (edits * self._scale, round(length * self._scale))
            for edits, length in super().statistics(hypotheses, references)
        ]
