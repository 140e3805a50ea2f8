"""Recognition and alignment with any acoustic network, through the CTC search."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from s2s.audio.recording import Recording
from s2s.errors import S2SError
from s2s.models.speech.acoustic import Acoustic
from s2s.search.ctc import (
    CtcOptions,
    CtcSearch,
    GraphOptions,
    GraphSearch,
    Result,
    Stream,
    align,
    read_lm,
    rescored,
)
from s2s.tasks import load_task
from s2s.tasks.asr import rescoring
from s2s.tasks.asr.aligning import Pronouncer, as_written, by_line
from s2s.tasks.asr.ctc_options import RecognitionOptions
from s2s.tasks.asr.decodable import DecodableAudio
from s2s.tasks.asr.live import Listener
from s2s.tasks.asr.passes import heard
from s2s.tasks.asr.tracks import Collector, Sink, StreamingTrack, Track, WindowTrack
from s2s.tasks.asr.transcript import Span, Transcript
from s2s.tasks.asr.windows import WHOLE_SECONDS, Layout
from s2s.text.tokenizer import Tokenizer, list_characters

log = logging.getLogger(__name__)

WORDS_LM_WEIGHT = 0.2
"""A network that writes whole words has no spelling to mend, and knows how common each one is."""


@dataclass(frozen=True)
class Searching:
    """What takes time to build for some options."""

    options: RecognitionOptions
    search: Any
    """A `CtcSearch` or a `GraphSearch`."""
    neural: Any
    """The `DecodableLm` that rescores, if there is one."""


class DecodableCtc(DecodableAudio):
    network: Acoustic
    tokenizer: Tokenizer
    features: Any
    blank: Any
    longest_seconds: float

    Options: ClassVar = RecognitionOptions
    _last: Searching | None = None

    @property
    def sample_rate(self) -> int:
        return self.network.config.sample_rate

    def settle(self, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> RecognitionOptions:
        streams, spells = self.network.streams, self.network.speller is not None
        if self.tokenizer.type == "word":
            defaults = {"lm_weight": WORDS_LM_WEIGHT, **defaults}
        return RecognitionOptions.choose(defaults, choices, streams, spells)

    def recognizer(self, options: RecognitionOptions) -> "CtcRecognizer":
        """The last search is kept, as a program tends to ask for the same one again."""
        if not (last := self._last) or last.options != options:
            last = self._last = Searching(options, self._search(options), self._neural(options))
        return CtcRecognizer(self, last)

    def _search(self, options: RecognitionOptions) -> CtcSearch | GraphSearch:
        spellings, values = self.tokenizer.spellings(), dict(options)
        if options.neural or options.attention_weight:
            wanted = min(rescoring.RESCORED, options.beam or rescoring.RESCORED)
            values["n_best"] = max(options.n_best, wanted)
        if options.graph and options.words:
            own = GraphOptions(**{name: values[name] for name in GraphOptions.model_fields})
            return GraphSearch(spellings, self.blank, options.graph.value, options.words.value, own)
        return CtcSearch(
            spellings,
            self.blank,
            CtcOptions(**{name: values[name] for name in CtcOptions.model_fields}),
            read_lm(options.ngram) if options.ngram else None,
            options.lexicon.value if options.lexicon else None,
            options.hotwords.value if options.hotwords else None,
        )

    def _neural(self, options: RecognitionOptions) -> Any:
        if not options.neural:
            return None
        lm = load_task(options.neural)
        lm.move_to(self.network.output.weight.device)
        return lm


class CtcRecognizer:
    def __init__(self, model: DecodableCtc, searching: Searching) -> None:
        self.network, self.options, self.search = model.network, searching.options, searching.search
        self.neural, self.sample_rate, self._model = searching.neural, model.sample_rate, model
        seconds = self.network.frame_seconds
        longest = 0 if self.network.streams else model.longest_seconds
        self._layout = Layout.fitting(seconds, longest, self.options.window)
        self._too_long = 0

    def recognize(self, recordings: Iterable[Recording]) -> Iterator[Transcript]:
        return self._each(recordings, self.start, self.transcript)

    def outputs(self, recordings: Iterable[Recording]) -> Iterator[np.ndarray]:
        """Each recording's [frames, vocabulary] log-probabilities."""
        return self._each(recordings, Collector, lambda track: track.sink.finish())

    def align(self, pairs: Iterable[tuple[Recording, str]]) -> Iterator[Transcript]:
        texts: dict[Track, str] = {}

        def tracks() -> Iterator[tuple[Recording, Track]]:
            for recording, text in pairs:
                texts[track := self.track(Collector())] = text
                yield recording, track

        return heard(self.network, tracks(), lambda track: self._aligned(track, texts.pop(track)))

    def listener(self) -> Listener:
        return Listener(self)

    def start(self) -> Stream:
        """The attention decoder reads only clips, so it needs no rivals from a long recording."""
        options = self.options
        if options.attention_weight and not (options.alternatives or self.neural):
            return self.search.start(alternatives_within=2 * self._layout.whole)
        return self.search.start()

    def track(self, sink: Sink) -> Track:
        kind = StreamingTrack if self.network.streams else WindowTrack
        return kind(self.network, self._layout, self._model.blank, sink)

    def transcript(self, track: Track) -> Transcript:
        """Of a recording that the search has had all of."""
        result, options = track.sink.finish(), self.options
        if len(result.n_best) > 1 and (self.neural or options.attention_weight):
            result = rescored(result, self._second_opinions(track, result.n_best).tolist())
        best = replace(self.described(result, track), lattice=result.lattice)
        if options.n_best == 1:
            return best
        listed = result.n_best[: options.n_best] or [result]
        return replace(best, n_best=[self.described(each, track) for each in listed])

    def described(self, result: Result, track: Track) -> Transcript:
        seconds, timed = (
            track.heard / self.sample_rate,
            self.options.times or self.options.confidence,
        )
        words = self._spans(result, seconds) if timed else None
        return Transcript(
            result.text, result.score, log_prob=result.acoustic, duration=seconds, words=words
        )

    def report(self) -> None:
        if self._too_long:
            log.warning(
                "%d of the recordings are over %g s, where rescoring a few whole texts changes "
                "little; an n-gram --lm works at any length", self._too_long, WHOLE_SECONDS,
            )  # fmt: skip
        if "_pronouncer" in vars(self) and self._pronouncer.lost:
            log.warning(
                "the model cannot say %s, so times near those are rough; spell numbers out",
                list_characters(self._pronouncer.lost),
            )

    def _each[T](
        self, recordings: Iterable[Recording], sink: Callable[[], Sink], end: Callable[[Track], T]
    ) -> Iterator[T]:
        return heard(self.network, ((it, self.track(sink())) for it in recordings), end)

    def _second_opinions(self, track: Track, results: Sequence[Result]) -> np.ndarray:
        options, speller, gains = self.options, self.network.speller, np.zeros(len(results))
        if self.neural:
            log_probs = rescoring.text_log_probs(self.neural, results)
            gains += rescoring.neural_gains(options, results, log_probs)
            self._too_long += track.heard > WHOLE_SECONDS * self.sample_rate
        if speller and options.attention_weight and (encoded := track.encoded) is not None:
            spelt = rescoring.spelling_log_probs(speller, self._model.tokenizer, encoded, results)
            gains += options.attention_weight * (spelt - [result.acoustic for result in results])
        return gains

    def _aligned(self, track: Track, text: str) -> Transcript:
        tokenizer, written = self._model.tokenizer, text.split()
        spoken = list(map(self._pronouncer.spoken, written))
        if written and not any(spoken):
            return Transcript("", 0.0, error="the model can say none of its text")
        [tokens] = tokenizer.encode([" ".join(filter(None, spoken))])
        try:
            result = align(track.sink.finish(), tokens, self._spellings, self._model.blank)
        except S2SError as error:
            return Transcript("", 0.0, error=str(error))
        found = replace(self.described(result, track), text=" ".join(written))
        if found.words is None:
            return found
        words = as_written(written, spoken, found.words)
        return replace(found, words=words, segments=by_line(text, words))

    def _spans(self, result: Result, seconds: float) -> list[Span]:
        """A network that streams may write its last word just after the end."""
        step = self.network.frame_seconds
        latest = max(seconds - step, 0)
        return [
            Span(it.text, min(it.start * step, latest), min(it.end * step, seconds), it.confidence)
            for it in result.words
        ]

    @cached_property
    def _pronouncer(self) -> Pronouncer:
        return Pronouncer(self._model.tokenizer)

    @cached_property
    def _spellings(self) -> list[bytes]:
        return self._model.tokenizer.spellings()
