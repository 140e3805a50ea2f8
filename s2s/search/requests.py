"""What a search is asked, what it answers, and the queue between the two."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Phrase:
    """Tokens that an output must hold, one after another."""

    tokens: tuple[int, ...]
    ends_word: bool = True
    """Whether the token after them must not continue their last word."""


@dataclass(frozen=True, slots=True)
class Request:
    source: Sequence[int]
    limit: int
    """The most tokens in the output, with the end token. There is room for `forced` and
    `phrases`."""
    forced: Sequence[int] = ()
    """The output begins with these."""
    phrases: tuple[Phrase, ...] = ()
    key: tuple[int, ...] = ()
    """With the seed, it decides what is sampled."""


@dataclass(frozen=True, slots=True)
class Hypothesis:
    tokens: list[int]
    """Without the end token."""
    log_prob: float
    """Of the tokens and the end token."""
    score: float
    """What it is ranked by: `log_prob` under the length penalty."""
    cut: bool = False
    """Whether it reached the length limit without ending."""

    @property
    def length(self) -> int:
        return len(self.tokens) + (not self.cut)


class RequestQueue:
    """Numbered requests, read only as they are taken. Searches in several threads may share it."""

    def __init__(self, requests: Iterable[tuple[int, Request]]) -> None:
        self._rest = iter(requests)
        self._next = next(self._rest, None)
        self._lock = threading.Lock()
        self.closed = False

    def close(self) -> None:
        """Searches give up at their next step."""
        self.closed = True

    def __bool__(self) -> bool:
        return self._next is not None

    def take(self, count: int, tokens: int, at_least: int = 0) -> list[tuple[int, Request]]:
        """Up to `count` requests. Past the first `at_least`, their sources fit in `tokens`."""
        taken: list[tuple[int, Request]] = []
        with self._lock:
            while self._next and len(taken) < count:
                tokens -= len(self._next[1].source)
                if tokens < 0 and len(taken) >= at_least:
                    break
                taken.append(self._next)
                self._next = next(self._rest, None)
        return taken


def in_order[T](numbered: Iterable[tuple[int, T]]) -> Iterator[T]:
    """Results numbered from 0 that come in any order, each as soon as those before it are out."""
    waiting, due = {}, 0
    for number, result in numbered:
        waiting[number] = result
        while due in waiting:
            yield waiting.pop(due)
            due += 1
