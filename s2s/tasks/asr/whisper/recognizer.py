"""Recordings to transcripts. Each core takes windows in turn, and decodes several at once."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from s2s.audio.recording import Recording
from s2s.audio.settings import WHISPER_SECONDS
from s2s.errors import S2SError
from s2s.search.requests import in_order
from s2s.search.workers import MAX_WORKERS, MIN_ROWS, together, worker_count
from s2s.tasks.asr.transcript import Span, Transcript
from s2s.tasks.asr.whisper.controls import WhisperOptions
from s2s.tasks.asr.whisper.loops import SHORTEST_SPLIT, is_repetitive, without_loop
from s2s.tasks.asr.whisper.phrases import (
    NO_SPEECH,
    Phrase,
    finished,
    is_sparse,
    is_speechless,
    phrases_of,
    without_echo,
)
from s2s.tasks.asr.whisper.windows import Window, windows_of
from s2s.tasks.asr.whisper.words import UNSPACED, follow, words_of
from s2s.tasks.asr.whisper.writer import Writer, Written

if TYPE_CHECKING:
    from s2s.tasks.asr.whisper.task import WhisperTask

# A search has this many windows, or fewer if their keys and values would pass this many numbers.
CPU_WINDOWS, GPU_WINDOWS, CACHED_NUMBERS = 6, 24, 500_000_000
SHORTEST_WINDOW = 10.0
"""Even for a model that was fine-tuned on shorter clips."""


@dataclass
class Part:
    """What was said in some of a recording."""

    text: bytes = b""
    language: str = ""
    log_prob: float = 0.0
    tokens: int = 0
    cut: bool = False
    words: list[Span] = field(default_factory=list)
    segments: list[Span] = field(default_factory=list)


class WhisperRecognizer:
    def __init__(self, task: "WhisperTask", options: WhisperOptions) -> None:
        if options.n_best > 1:
            raise S2SError("--n-best does not apply to Whisper, which decodes a window at a time")
        if options.translate and not task.controls.languages:
            raise S2SError("the model knows English only, so it cannot --translate")
        self._task, self._options, self._writer = task, options, Writer(task, options)
        self._language = task.controls.code(options.language)
        config, on_cpu = task.network.config, task.network.embedding.weight.is_cpu
        cached = 2 * config.source_positions * config.width * config.decoder_layers
        self._batch = min(CPU_WINDOWS if on_cpu else GPU_WINDOWS, CACHED_NUMBERS // cached or 1)

    def recognize(self, recordings: Iterable[Recording]) -> Iterator[Transcript]:
        windows = enumerate(chain.from_iterable(map(self._windows, recordings)))
        first = list(islice(windows, MAX_WORKERS))
        workers = worker_count(len(first) * MIN_ROWS)  # The encoder makes each window a large job.
        waiting, lock, stopped = chain(first, windows), threading.Lock(), threading.Event()
        del first

        def take() -> tuple[int, Window] | None:
            with lock:
                return None if stopped.is_set() else next(waiting, None)

        def work() -> Iterator[tuple[int, tuple[list[Part], Window]]]:
            encoded = ((n, self._writer.encode(window)) for n, window in iter(take, None))
            while batch := dict(islice(encoded, self._batch)):
                for number, parts in zip(batch, self._parts(list(batch.values())), strict=True):
                    yield number, (parts, batch[number].part(0, 0))
                batch.clear()

        said: list[Part] = []
        with closing(together(work, workers, stopped.set)) as found:
            for parts, window in in_order(found):
                said += parts
                if window.last:
                    yield self._transcript(said, window)
                    said = []

    def _windows(self, recording: Recording) -> Iterator[Window]:
        """A long recording's language is that of its first window with speech."""
        timestamps, language = self._task.controls.timestamps, self._language
        timed = timestamps == "always" or (timestamps == "needed" and self._options.times)
        seconds = max(self._task.longest_seconds or WHISPER_SECONDS, SHORTEST_WINDOW)
        for window in windows_of(recording, min(seconds, WHISPER_SECONDS)):
            if not window.whole and not language and not window.silent:
                window = self._writer.encode(window)
                _, [detected], [no_speech] = self._writer.detect([window])
                language = detected if no_speech <= NO_SPEECH else ""
            yield replace(window, language=language, timed=timed)

    def _parts(self, windows: Sequence[Window]) -> list[list[Part]]:
        """For each window, in order of time."""
        parts: list[list[Part]] = [[] for _ in windows]
        again: list[tuple[int, Window]] = []
        for timed in (False, True):
            own = {n: w for n, w in enumerate(windows) if w.timed == timed and not w.silent}
            encoded = list(map(self._writer.encode, own.values()))
            for n, written in zip(own, self._writer.write(encoded) if own else [], strict=True):
                parts[n], more = self._judge(written)
                again += [(n, window) for window in more]
        for start in range(0, len(again), self._batch):
            numbers, batch = zip(*again[start : start + self._batch], strict=True)
            for n, later in zip(numbers, self._parts(batch), strict=True):
                parts[n] += later
        return parts

    def _judge(self, written: Written) -> tuple[list[Part], list[Window]]:
        """What is kept of a window's tokens, and the audio that is still to be decoded."""
        window, found = written.window, written.hypothesis
        if is_speechless(written):
            return [], []
        tokens, zero = found.tokens, self._task.controls.no_timestamps + 1
        if not self._options.max_length and (found.cut or is_repetitive(self._spelt(tokens))):
            if window.seconds >= SHORTEST_SPLIT:
                return [], window.halves()
            tokens = without_loop(tokens) if found.cut else tokens
        may_time = self._task.controls.timestamps == "needed" and not self._options.max_length
        if may_time and not (window.timed or window.whole) and is_sparse(written):
            return [], [replace(window, timed=True)]
        phrases = phrases_of(tokens, zero)
        phrases, rest = (phrases, []) if found.cut else finished(phrases, window, self._spelt)
        phrases[:1] = [without_echo(first, window.before, self._spelt) for first in phrases[:1]]
        part = self._part(window, [phrase for phrase in phrases if phrase.tokens])
        return [replace(part, log_prob=found.log_prob, tokens=found.length, cut=found.cut)], rest

    def _part(self, window: Window, phrases: list[Phrase]) -> Part:
        task, options = self._task, self._options
        text = [token for phrase in phrases for token in phrase.tokens]
        part = Part(self._spelt(text), window.language)
        spaced = options.translate or window.language not in UNSPACED
        if spaced and part.text[:1].strip():
            part.text = b" " + part.text
        if not (text and (options.times or options.confidence)):
            return part
        prefix = self._writer.prefix(window.language, timed=False)
        frames, chances = follow(task.network, task.controls, window, prefix, text)
        part.words = words_of(
            window, [task.spellings[id_] for id_ in text], frames, chances, spaced
        )
        ends = np.cumsum([0, *(len(phrase.tokens) for phrase in phrases)])
        for phrase, (first, after) in zip(phrases, pairwise(ends), strict=True):
            times = window.time(phrase.start), window.time(phrase.end or len(window.samples))
            if said := _text(self._spelt(phrase.tokens)):
                part.segments.append(Span(said, *times, float(chances[first:after].mean())))
        return part

    def _spelt(self, tokens: list[int]) -> bytes:
        return b"".join(map(self._task.spellings.__getitem__, tokens))

    def _transcript(self, parts: list[Part], last: Window) -> Transcript:
        log_prob, times = math.fsum(part.log_prob for part in parts), self._options.times
        words = [word for part in parts for word in part.words]
        return Transcript(
            _text(b"".join(part.text for part in parts)),
            log_prob / max(sum(part.tokens for part in parts), 1) ** self._options.length_penalty,
            cut=any(part.cut for part in parts),
            log_prob=log_prob,
            words=words if times or self._options.confidence else None,
            segments=[s for part in parts for s in part.segments] if times and last.timed else None,
            language=last.language or next((part.language for part in parts), None),
        )


def _text(spelt: bytes) -> str:
    return spelt.decode(errors="replace").strip()
