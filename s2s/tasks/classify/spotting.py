"""From the logits of frames to a recording's label, or to each time that a label was said."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import pyarrow as pa
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from s2s.audio.recording import Recording
from s2s.store.settings import Listed
from s2s.tasks.asr.options import AudioOptions
from s2s.tasks.asr.transcript import Span, Transcript
from s2s.tasks.classify.labelling import PROBABILITIES, PROBABILITIES_TYPE, ranked
from s2s.tasks.classify.windows import Windows
from s2s.text.labels import LabelMap

log = logging.getLogger(__name__)

SHORTEST_WORD = 0.2
"""In seconds. A shorter occurrence loses confidence in proportion."""
LONGEST_GAP = 0.05
"""In seconds, within one occurrence."""


class SpottingOptions(AudioOptions):
    n_best: PositiveInt = 5
    """How many labels have their probabilities given."""
    detect: Annotated[list[str], Listed] = Field([])
    """Find each time that one of these labels is said, in place of one label for the whole."""
    threshold: float = Field(0.85, gt=0, lt=1)
    """The least confidence of such an occurrence."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        usual = type(self).model_fields
        if not self.detect and self.threshold != usual["threshold"].default:
            raise ValueError("--threshold does nothing without --detect LABEL")
        if self.detect and self.n_best != usual["n_best"].default:
            raise ValueError("--n-best does nothing with --detect; try a lower --threshold")
        return self

    def more_columns(self) -> dict[str, pa.DataType]:
        return {} if self.detect else {PROBABILITIES: PROBABILITIES_TYPE}


def presence(logits: Tensor) -> Tensor:
    """[frames, 1]: the probability that each frame is of some label."""
    return (logits[:, :-1].logsumexp(1, keepdim=True) - logits[:, -1:]).sigmoid()


def weighted(logits: Tensor) -> Tensor:
    """Summed over frames, these are what `pooled` takes. Silence weighs next to nothing."""
    weights = presence(logits).square() + 1e-12
    return torch.cat([logits * weights, weights], 1)


def pooled(sums: Tensor) -> Tensor:
    return sums[..., :-1] / sums[..., -1:]


@dataclass
class Labeller:
    windows: Windows
    labels: LabelMap
    options: SpottingOptions
    _doubtful: int = 0

    def recognize(self, recordings: Iterable[Recording]) -> Iterator[Transcript]:
        sums, most = torch.zeros(()), 0.0
        for logits, seconds in self.windows.blocks(recordings):
            sums, most = sums + weighted(logits).sum(0), max(most, float(presence(logits).max()))
            if seconds is not None:
                known = pooled(sums)[None, :-1]
                [(label, score, more)] = ranked(known, self.labels.names, self.options.n_best)
                timed = self.options.times or self.options.confidence
                words = [Span(label, 0.0, seconds, math.exp(score))] if timed else None
                self._doubtful += most < 0.1
                yield Transcript(label, score, log_prob=score, words=words, more=more)
                sums, most = torch.zeros(()), 0.0

    def report(self) -> None:
        if self._doubtful:
            log.warning(
                "%d of the recordings sounded like none of the labels, and got the nearest; "
                "--detect gives a label only where it is heard",
                self._doubtful,
            )


@dataclass
class _Run:
    """Frames whose likeliest id is one label's."""

    label: int
    start: int
    stop: int
    mass: float = 0.0
    squares: float = 0.0


@dataclass(frozen=True)
class Detector:
    windows: Windows
    labels: LabelMap
    options: SpottingOptions

    def recognize(self, recordings: Iterable[Recording]) -> Iterator[Transcript]:
        wanted = {id_ for [id_] in self.labels.encode(self.options.detect)}
        gap = int(LONGEST_GAP / self.windows.frame_seconds)
        runs, frame = list[_Run](), 0
        for logits, seconds in self.windows.blocks(recordings):
            for chance, id_ in zip(*(x.tolist() for x in logits.softmax(1).max(1)), strict=True):
                if id_ in wanted:
                    if not runs or runs[-1].label != id_ or frame - runs[-1].stop > gap:
                        runs[-1:] = [*filter(self._passes, runs[-1:]), _Run(id_, frame, frame)]
                    run = runs[-1]
                    run.stop, run.mass = frame + 1, run.mass + chance
                    run.squares += chance**2
                frame += 1
            if seconds is not None:
                yield self._transcript(list(filter(self._passes, runs)), seconds)
                runs, frame = [], 0

    def _confidence(self, run: _Run) -> float:
        """A mean probability, in which the unsure frames at a word's edges count less."""
        seconds = (run.stop - run.start) * self.windows.frame_seconds
        return run.squares / run.mass * min(seconds / SHORTEST_WORD, 1)

    def _passes(self, run: _Run) -> bool:
        return self._confidence(run) >= self.options.threshold

    def _transcript(self, runs: list[_Run], seconds: float) -> Transcript:
        words = []
        for run in runs:
            times = (min(n * self.windows.frame_seconds, seconds) for n in (run.start, run.stop))
            start, end = (round(time, 3) for time in times)
            words.append(Span(self.labels.names[run.label], start, end, self._confidence(run)))
        score = sum(math.log(word.confidence) for word in words) / max(len(words), 1)
        return Transcript(" ".join(word.text for word in words), score, words=words)
