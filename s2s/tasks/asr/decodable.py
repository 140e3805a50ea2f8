"""What a model that hears provides, and what it gets for that: files, channels and formats."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from s2s.audio.recording import Recording
from s2s.errors import S2SError
from s2s.schema import AUDIO, TaskSchema
from s2s.search.options import SearchOptions
from s2s.tasks.asr.options import EACH, AudioOptions
from s2s.tasks.asr.sounds import Reading, Sound, checked
from s2s.tasks.asr.transcript import Aligner, Recognizer, Transcript
from s2s.tasks.decoding import Rows

Numbered = Iterable[tuple[Recording, int]]
"""Each recording with the place of its row."""


class DecodableAudio(ABC):
    schema: TaskSchema
    search: dict[str, Any]
    """The model's own defaults, as fields of `Options`."""

    Options: ClassVar[type[AudioOptions]] = AudioOptions

    @property
    @abstractmethod
    def sample_rate(self) -> int:
        """That of the recordings which its recognizer is given."""

    @abstractmethod
    def recognizer(self, options: Any) -> Recognizer:
        """For these `Options`. It raises for any that this model cannot honour."""

    def settle(self, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> AudioOptions:
        own: Any = self.Options
        if issubclass(own, SearchOptions):
            return own.choose({**defaults, **self.search}, choices)
        return own.parse({**defaults, **self.search, **choices})

    def rows_of(self, inputs: list[Sound], target_lang: str | None) -> Rows:
        return {AUDIO: [checked(sound, number) for number, sound in enumerate(inputs, 1)]}

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> "AudioDecoder":
        if others:
            raise S2SError(
                "--ensemble does not apply to a model for audio; "
                "`s2s average` joins checkpoints of one run"
            )
        return AudioDecoder(self, self.settle(defaults, choices))


class AudioDecoder:
    """Rows to recordings, and their transcripts back to one for each row."""

    def __init__(self, model: DecodableAudio, options: AudioOptions) -> None:
        self.options, self.recognizer = options, model.recognizer(options)
        self._rate, self._reference = model.sample_rate, model.schema.reference

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str] = ()
    ) -> Iterator[Transcript]:
        return self._each_row(rows, lambda heard: self.recognizer.recognize(r for r, _ in heard))

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[Transcript]:
        aligner, texts = self.recognizer, rows[self._reference]
        if not isinstance(aligner, Aligner):
            raise S2SError("only a CTC model can align a given text with audio")
        if self.options.channel == EACH:
            raise S2SError("a text is aligned with one channel; give --channel its number")
        return self._each_row(rows, lambda heard: aligner.align((r, texts[n]) for r, n in heard))

    def report(self) -> None:
        if own := getattr(self.recognizer, "report", None):
            own()

    def _each_row(
        self, rows: Rows, run: Callable[[Numbered], Iterator[Transcript]]
    ) -> Iterator[Transcript]:
        """The recognizer reads ahead, perhaps in other threads, and sees no empty recording."""
        waiting: deque[tuple[Reading, bool]] = deque()

        def heard() -> Numbered:
            for number, sound in enumerate(rows[AUDIO]):
                for reading in Reading.each(sound, self.options.channel, self._rate):
                    waiting.append((reading, filled := len(reading.recording.peek(1)) > 0))
                    if filled:
                        yield reading.recording, number

        def in_order() -> Iterator[tuple[Reading, Transcript | None]]:
            for found in run(heard()):
                while not waiting[0][1]:
                    yield waiting.popleft()[0], None
                yield waiting.popleft()[0], found
            yield from ((reading, None) for reading, _ in waiting)

        channels = []
        for reading, found in in_order():
            channels.append(self._completed(reading, found))
            if reading.last:
                yield _together(channels) if self.options.channel == EACH else channels[0]
                channels = []

    def _completed(self, reading: Reading, found: Transcript | None) -> Transcript:
        if reading.error or not found:
            words: Any = [] if self.options.times else None
            return Transcript("", 0.0, words=words, error=reading.error or "holds no audio")
        return replace(found, duration=reading.seconds)


def _together(channels: list[Transcript]) -> Transcript:
    return Transcript(
        "\n".join(each.text for each in channels),
        sum(each.score for each in channels) / len(channels),
        cut=any(each.cut for each in channels),
        duration=channels[0].duration,
        error=next((each.error for each in channels if each.error), None),
        channels=channels,
    )
