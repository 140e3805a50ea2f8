"""What each process counts, in shared memory, so that any front end can report all of it."""

from bisect import bisect_left
from itertools import accumulate
from multiprocessing.context import BaseContext

from s2s.serve.messages import Status

SUMS = {
    "chunks": "Chunks of sequences that were heard.",
    "sequences": "Sequences that reached their end.",
    "dropped_sequences": "Sequences that were cancelled, idle or malformed.",
    "rows": "Lines and files that were decoded.",
    "audio_seconds": "Audio that was heard.",
    "busy_seconds": "Time spent on batches.",
    "advance_seconds": "The part of busy time that streams spent in the network and the search.",
    "output_seconds": "The part of busy time that went on streams' text and lattices.",
}
"""Of each instance."""
_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)
HISTOGRAMS = {
    "batch_size": ("Chunks, lines or files in a batch.", tuple(2**n for n in range(11))),
    "batch_seconds": ("The time that a batch took.", _SECONDS),
    "latency_seconds": ("From a request or a last chunk to its answer, in the server.", _SECONDS),
}

_WIDTHS = dict.fromkeys([*SUMS, *Status.__members__], 1)
_WIDTHS |= {name: len(bounds) + 2 for name, (_, bounds) in HISTOGRAMS.items()}
_PLACES = dict(zip(_WIDTHS, accumulate(_WIDTHS.values(), initial=0), strict=False))


class Counters:
    """Only one process writes to each, so they need no lock."""

    def __init__(self, context: BaseContext) -> None:
        self._values = context.RawArray("d", sum(_WIDTHS.values()))

    def add(self, name: str, amount: float = 1) -> None:
        self._values[_PLACES[name]] += amount

    def observe(self, name: str, value: float) -> None:
        self._values[_PLACES[name]] += value
        self._values[_PLACES[name] + 1 + bisect_left(HISTOGRAMS[name][1], value)] += 1

    def read(self, name: str) -> list[float]:
        """The sum, and for a histogram each bucket's count."""
        return self._values[_PLACES[name] : _PLACES[name] + _WIDTHS[name]]


def total(counters: list[Counters], name: str) -> list[float]:
    return [sum(values) for values in zip(*(each.read(name) for each in counters), strict=True)]
