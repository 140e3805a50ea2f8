"""The table of metrics, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from s2s.errors import S2SError, unknown_name
from s2s.metrics.distortion import MelCepstralDistortion
from s2s.metrics.error_rates import COUNTS, CharacterErrorRate, SentenceErrorRate, WordErrorRate
from s2s.metrics.labels import FORMULAS, Accuracy, MacroScore
from s2s.metrics.likelihood import BitsPerByte, Perplexity, TokenPerplexity
from s2s.metrics.metric import Metric, Settings
from s2s.metrics.normalizers import usual_normalizer
from s2s.metrics.scripts import ScriptCensus
from s2s.metrics.tags import EntityScore, TagAccuracy
from s2s.metrics.translation import Bleu, Chrf, Ter

Builder = Callable[[Settings], Metric]


@dataclass(frozen=True)
class MetricKind:
    build: Builder
    higher_is_better: bool
    reads: str = "text"
    """The field of a `Segment` that it takes as a hypothesis."""
    counts: tuple[str, ...] = ()
    """The names of its statistics, if they are worth reporting."""
    shared: str | None = None
    """What its last statistic counts, if systems compare only where they agree in it."""
    decimals: int = 2
    of_labels: bool = False
    """Whether it takes each text whole as a name, or as a tag for each word."""


def _of_labels(whole: Builder, by_word: Builder) -> MetricKind:
    return MetricKind(
        lambda settings: (by_word if settings.tagged else whole)(settings), True, of_labels=True
    )


_READ = {"likelihood": "a language model's probabilities", "speech": "audio"}
_likelihood = partial(MetricKind, higher_is_better=False, reads="likelihood")

METRICS = {
    "bleu": MetricKind(Bleu, higher_is_better=True),
    "chrf": MetricKind(Chrf, higher_is_better=True),
    "chrf++": MetricKind(partial(Chrf, word_order=2), higher_is_better=True),
    "ter": MetricKind(Ter, higher_is_better=False),
    "wer": MetricKind(WordErrorRate, higher_is_better=False, counts=COUNTS),
    "cer": MetricKind(CharacterErrorRate, higher_is_better=False, counts=COUNTS),
    "ser": MetricKind(SentenceErrorRate, higher_is_better=False),
    "accuracy": _of_labels(Accuracy, TagAccuracy),
    **{
        name: _of_labels(partial(MacroScore, formula), partial(EntityScore, formula))
        for name, formula in FORMULAS.items()
    },
    "mcd": MetricKind(MelCepstralDistortion, higher_is_better=False, reads="speech"),
    "perplexity": _likelihood(Perplexity),
    "token_perplexity": _likelihood(TokenPerplexity, shared="tokens"),
    "bits_per_byte": _likelihood(BitsPerByte, decimals=4),
}


def metric_name(name: str) -> str:
    """`name` as the table spells it."""
    if name.lower() not in METRICS:
        raise unknown_name("metric", name, METRICS)
    return name.lower()


def higher_is_better(name: str) -> bool:
    return METRICS[metric_name(name)].higher_is_better


def corpus_score(
    name: str,
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str | None = None,
    task: str | None = None,
) -> float:
    """What `s2s score` would print for text in memory, with one reference for each hypothesis.

    >>> corpus_score("wer", ["a dog runs off"], ["the dog runs off"])
    25.0
    >>> corpus_score("wer", ["Run, dog!"], ["RUN DOG"], task="asr")
    0.0
    """
    kind = METRICS[metric_name(name)]
    if kind.reads != "text":
        raise S2SError(f"{name} scores {_READ[kind.reads]}, not decoded text")
    if len(hypotheses) != len(references):
        raise S2SError(f"{len(hypotheses):,} hypotheses, but {len(references):,} references")
    if not any(reference.strip() for reference in references):
        raise S2SError(f"{name} is undefined: there are no references, or all are empty")
    script, tagged = ScriptCensus(references).script(language), task == "tag"
    labels = frozenset(" ".join(references).split() if tagged else references)
    metric = kind.build(
        Settings(script, normalizer=usual_normalizer(task), labels=labels, tagged=tagged)
    )
    statistics = metric.statistics(hypotheses, [[text] for text in references])
    return float(metric.score(statistics.sum(0)))
