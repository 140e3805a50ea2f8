"""Windows to tokens: the encoder, the language, and the search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from s2s.errors import S2SError
from s2s.models.speech.whisper import Heard
from s2s.models.transformer.network import TransformerState
from s2s.search.beam import BeamSearch
from s2s.search.extensions import Vocabulary
from s2s.search.requests import Hypothesis, Request
from s2s.tasks.asr.whisper.controls import WhisperOptions
from s2s.tasks.asr.whisper.loops import is_looping
from s2s.tasks.asr.whisper.rules import RuledState, log_sum
from s2s.tasks.asr.whisper.windows import FRAME, Window

if TYPE_CHECKING:
    from s2s.tasks.asr.whisper.task import WhisperTask

# No speech takes more tokens than this, in any script.
SPARE_TOKENS, TOKENS_A_SECOND = 32, 40
# With `thin_padding`, so many frames of padding are kept whole, and then one of each so many.
WHOLE_PADDING, PADDING_STEP = 50, 8


@dataclass(frozen=True)
class Written:
    window: Window
    """With its language."""
    hypothesis: Hypothesis
    no_speech: float
    """The probability that it holds none."""


class Writer:
    def __init__(self, task: "WhisperTask", options: WhisperOptions) -> None:
        self._task, self._options, self._layer = task, options, task.output_layer()
        self._network, self._controls, self._start = task.network, task.controls, task.start_id
        [prompt] = task.tokenizer.encode([options.prompt]) if options.prompt else [[]]
        if len(prompt) > (most := task.network.config.max_positions // 2 - 1):
            raise S2SError(f"--prompt has {len(prompt)} tokens, and the model takes {most}")
        self._prompt = [task.controls.previous, *prompt] if prompt else []

    def encode(self, window: Window) -> Window:
        """One at a time, so that its activations stay in cache."""
        if window.encoded or window.silent:
            return window
        network, frames = self._network, self._task.joined([self._task.features(window.samples)])
        kept = len(window.samples) // FRAME + WHOLE_PADDING
        if self._options.thin_padding and kept + 2 * PADDING_STEP < network.config.source_positions:
            return replace(window, encoded=network.listen_thinly(frames.values, kept, PADDING_STEP))
        values = network.listen(frames).values
        return replace(window, encoded=Heard(values, torch.arange(len(values))))

    def detect(self, windows: Sequence[Window]) -> tuple[TransformerState, list[str], np.ndarray]:
        """For encoded windows: a state, their languages, and the probabilities of no speech."""
        state, layer, controls = self._network.start(), self._layer, self._controls
        state.admit_apart([window.encoded for window in windows if window.encoded])
        features = state.step(torch.full([len(windows)], self._start)).features
        state.rewind()
        rest, end = layer.rest_logits(features), len(layer.text)
        total = np.logaddexp(layer.best_text(features, 1)[2], log_sum(rest))
        codes, ids = list(controls.languages), [id_ - end for id_ in controls.languages.values()]
        languages = [
            window.language or codes[logits[ids].argmax()]
            for window, logits in zip(windows, rest, strict=True)
        ]
        return state, languages, np.exp(rest[:, controls.no_speech - end] - total)

    def write(self, windows: Sequence[Window]) -> list[Written]:
        """For encoded windows, of which all are timed or none."""
        options, timed = self._options, windows[0].timed
        state, languages, no_speech = self.detect(windows)
        prefixes = torch.tensor([self.prefix(each, timed) for each in languages])
        for tokens in prefixes.T[:-1].contiguous():
            state.step(tokens)
        room = self._network.config.max_positions - prefixes.shape[1]
        requests = [
            Request((), min(self._limit(each), room), key=(each.start,)) for each in windows
        ]
        vocabulary = Vocabulary(int(prefixes[0, -1]), len(self._layer.text), banned=())
        search = BeamSearch(options, vocabulary, len(windows) * options.beam)

        def looping(number: int, tokens: list[int]) -> bool:
            text = [token for token in tokens if token < vocabulary.end]
            return not options.max_length and is_looping(text, windows[number].seconds)

        ruled = RuledState(state, self._layer, self._controls, timed)
        found = search.complete(ruled, requests, looping)
        return [
            Written(replace(window, language=language), best, float(chance))
            for window, language, [best], chance in zip(
                windows, languages, found, no_speech, strict=True
            )
        ]

    def prefix(self, language: str, timed: bool) -> list[int]:
        """All that the decoder is given before it writes."""
        opening = self._controls.opening(language, self._options.translate, timed)
        return [*self._prompt, self._start, *opening]

    def _limit(self, window: Window) -> int:
        return self._options.max_length or SPARE_TOKENS + round(TOKENS_A_SECOND * window.seconds)
