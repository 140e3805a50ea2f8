"""What front ends and instances say to each other, over socket pairs that only they hold."""

import pickle
import struct
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

FULL_SCALE = 32768
"""Of `WAV_DATA`."""

_LENGTH = struct.Struct("<Q")


class Status(Enum):
    """Named as in gRPC, with HTTP's code as the value."""

    INVALID_ARGUMENT = 400
    UNAUTHENTICATED = 401
    PERMISSION_DENIED = 403
    NOT_FOUND = 404
    ALREADY_EXISTS = 409
    OUT_OF_RANGE = 413
    RESOURCE_EXHAUSTED = 429
    INTERNAL = 500
    UNAVAILABLE = 503


class Refusal(Exception):
    """Why one request gets no answer. The server goes on."""

    def __init__(self, text: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(text, status)
        self.text, self.status = text, status


def too_long(max_seconds: float) -> Refusal:
    return Refusal(
        f"the audio is over the limit of {max_seconds:g} s; send it in parts", Status.OUT_OF_RANGE
    )


@dataclass(frozen=True)
class Card:
    """An instance's first message, once it is warm."""

    task: str
    sample_rate: int | None
    """None for a model that takes text."""
    live: bool
    """Whether it takes sequences of chunks."""
    options: frozenset[str]
    """The `Choices` that apply to it."""
    max_batch: int
    hardware: str
    words: str | None = None
    """The table of word symbols of its lattices, if it gives any."""
    speakers: tuple[str, ...] | None = None
    """None for a model that does not speak."""


class Chunk(NamedTuple):
    ticket: int
    """Each message that has one gets one answer, as `(ticket, answer)`."""
    slot: int
    key: int
    """These two find its sequence in the `Channels`."""
    place: int
    """The row of the front end's shared memory that holds its samples, until it is answered."""
    samples: int
    rate: int
    """Of the sequence that it starts, and otherwise 0."""
    last: bool
    outputs: tuple[str, ...]
    sequence: int | str


class Drop(NamedTuple):
    """Ends a sequence with no result."""

    slot: int
    key: int


class Whole(NamedTuple):
    """Lines of text, or the content of one file. The answer is a list of JSON records."""

    ticket: int
    inputs: list[Any]
    choices: dict[str, Any]
    to: str | None
    """A format of subtitles, which each record then holds under that name, or of its audio."""


def framed(messages: list[Any]) -> bytes:
    body = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


class Inbox:
    """Turns the bytes of `framed`, however they are cut, back into messages."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        held, messages = self._held, []
        held += data
        while len(held) >= _LENGTH.size:
            if len(held) < (end := _LENGTH.size + _LENGTH.unpack_from(held)[0]):
                break
            messages += pickle.loads(held[_LENGTH.size : end])
            del held[:end]
        return messages
