"""What any recogniser makes of a recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from s2s.audio.recording import Recording
from s2s.training.task import Output


@dataclass(frozen=True)
class Span:
    """Some text, and when it was said, in seconds from the start of the recording."""

    text: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript(Output):
    duration: float = 0.0
    words: list[Span] | None = None
    """If the option `times` asks for them."""
    segments: list[Span] | None = None
    """With that option too, if the model itself divides its text into phrases."""
    language: str | None = None
    """The code of the one that was spoken, if the model tells."""
    error: str | None = None
    """Why the audio could not be read. The text is then empty."""
    channels: list["Transcript"] | None = None
    """If each channel is taken apart. The text then has a line for each."""
    lattice: Any = None
    """A `Lattice` of the CTC search, with the option of that name."""


class Recognizer(Protocol):
    def recognize(self, recordings: Iterable[Recording]) -> Iterator[Transcript]:
        """One transcript for each recording, in order, in memory that does not grow with them.

        No recording is empty, and each must be read to its end before its transcript is given.
        """


@runtime_checkable
class Aligner(Recognizer, Protocol):
    def align(self, pairs: Iterable[tuple[Recording, str]]) -> Iterator[Transcript]:
        """As `recognize`, with each recording's text given."""
