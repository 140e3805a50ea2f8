"""What a reader of speech corpora is given, and the utterances that it lists."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from s2s.corpora.rows import Reading
from s2s.corpora.speech.stores import Commands, Place, Store
from s2s.errors import S2SError
from s2s.schema import TaskSchema
from s2s.store.lines import DECOMPRESSORS

FILE, UTTERANCE, START = "file", "utterance", "start"
"""Metadata: the audio's name and the row's, as the corpus gives them, and a segment's start."""

MISSING, BAD_TIMES, UNSUPPORTED = "missing", "bad times", "unsupported"

# A name with several, such as Kaldi's `train_dev`, is the first here.
_SPLIT_WORDS = {
    "test": ("test", "testing", "tst", "eval", "evaluation"),
    "valid": ("dev", "devel", "development", "val", "valid", "validation"),
    "train": ("train", "training"),
}


class Cut(NamedTuple):
    """The part of a recording that is wanted, in seconds."""

    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    unless_mono: bool = False
    """Whether a recording of one channel is that channel already."""
    window: float = 0.0
    """If given, each stretch of this length becomes a row."""


@dataclass(slots=True)
class Utterance:
    file: str
    audio: tuple[Store, str] | None
    reference: str | None
    """None if the corpus gives none."""
    speaker: str = ""
    name: str = ""
    cut: Cut = Cut()  # noqa: RUF009 (it cannot change)
    fault: str = ""
    """Why it is rejected: a reason, and perhaps a colon and more."""
    split: str | None = None
    """The one that the corpus puts it in."""
    stated_seconds: float | None = None
    metadata: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Request:
    """How to read one corpus."""

    schema: TaskSchema
    reading: Reading
    audio: Place | None = None
    """Where the paths in lists start, if the user has said."""
    allow_commands: bool = False
    amend: Callable[[Utterance], None] | None = None
    """Adds what the user has said of the files' names."""
    commands: Commands = field(default_factory=Commands)

    def afresh(self) -> "Request":
        return replace(self, reading=self.reading.afresh())

    def lines(self, place: Place) -> Iterator[tuple[str, str]]:
        """Each line that is not blank, trimmed, after its file and number."""
        for number, line in enumerate(place.text().lines(self.reading.encoding), 1):
            if "\r" in (line := line.strip()) and number == 1:
                raise S2SError(f"{place}: lines must end with LF or CRLF, not CR alone")
            if line:
                yield f"{place}:{number}", line

    def by_id(self, entries: Iterable[tuple[str, str, str]]) -> dict[str, str]:
        """`entries` are where, an id and its value. An id may come twice only with one value."""
        found: dict[str, str] = {}
        repeated = []
        for where, id_, value in entries:
            if found.get(id_, value) != value:
                raise S2SError(f"{where}: {id_} is there twice, and differs; remove one of them")
            if id_ in found:
                repeated.append(id_)
            found[id_] = value
        self.reading.note_names("repeated lines skipped", repeated)
        return found

    def keyed(self, place: Place) -> dict[str, str]:
        """A file whose lines each start with an id."""
        split = ((where, *line.split(None, 1), "") for where, line in self.lines(place))
        return self.by_id((where, id_, value) for where, id_, value, *_ in split)

    def command(self, command: str, where: Place) -> tuple[Store, str]:
        if not self.allow_commands:
            raise S2SError(
                f"{where}: gets audio from shell commands, such as `{command[:60]}`; "
                "if you trust them all, give --allow-commands"
            )
        return self.commands, command


@dataclass(frozen=True)
class Listing:
    """A corpus that has been found, and not yet read."""

    name: str
    place: Place
    read: Callable[[Request], Iterable[Utterance]]
    split: str | None = None
    """The one that its name says."""


def split_named(path: str) -> str | None:
    """By the last part of `path` that names one."""
    for part in reversed(path.lower().split("/")):
        words = set(re.findall(r"[^\W\d_]+", part))
        for split, names in _SPLIT_WORDS.items():
            if not words.isdisjoint(names):
                return split
    return None


def plain_name(name: str) -> PurePosixPath:
    """Without the suffix of any compression."""
    path = PurePosixPath(name)
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def timed(utterance: Utterance, start: object, end: object = "", duration: object = "") -> None:
    """Give it a segment, or a fault. With neither an end nor a duration, it runs to the end."""
    try:
        first = float(str(start) or 0)
        last = float(str(end)) if end != "" else None
        if last is None and duration != "":
            last = first + float(str(duration))
        elif last == -1:
            last = None
        if not (0 <= first < (math.inf if last is None else last) and (last or first) < 1e9):
            raise ValueError
    except ValueError:
        span = f"to {end}" if end != "" else f"for {duration}"
        utterance.fault = f"{BAD_TIMES}: from {start} {span}; give seconds, such as 1.5"
    else:
        utterance.cut = utterance.cut._replace(start=first, end=last)
