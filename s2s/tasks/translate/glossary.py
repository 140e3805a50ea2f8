"""Finding a glossary's terms in a line, and in its output."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from s2s.tasks.words import UNIT


@dataclass(frozen=True)
class Term:
    """A source term's place in a text, and what it must become."""

    start: int
    end: int
    target: str


class Glossary:
    """Terms match whole words in any case. Where they overlap, the first and longest wins.

    >>> list(Glossary([("ice", "Eis"), ("ice cream", "Glace")]).find("Ice cream, nice."))
    [Term(start=0, end=9, target='Glace')]
    """

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._exact = {tuple(UNIT.findall(source)): target for source, target in entries}
        self._targets: dict[tuple[str, ...], str] = {}
        self._longest: dict[str, int] = {}
        """The most units in a term, by its first."""
        for units, target in self._exact.items():
            self._targets.setdefault(key := tuple(map(_folded, units)), target)
            self._longest[key[0]] = max(self._longest.get(key[0], 0), len(key))

    def find(self, text: str) -> Iterator[Term]:
        """Of entries that differ only in case, one in the text's own case comes first."""
        matches = list(UNIT.finditer(text))
        units = tuple(match[0] for match in matches)
        keys, start = tuple(map(_folded, units)), 0
        while start < len(keys):
            longest = min(start + self._longest.get(keys[start], 0), len(keys))
            end = next((n for n in range(longest, start, -1) if keys[start:n] in self._targets), 0)
            if end:
                target = self._exact.get(units[start:end]) or self._targets[keys[start:end]]
                yield Term(matches[start].start(), matches[end - 1].end(), target)
            start = end or start + 1


def occurrences(target: str, output: str) -> list[list[int]]:
    """The units that make up `target`, for each place where `output` has it as whole words."""
    units, size = list(UNIT.finditer(output)), len(UNIT.findall(target))
    return [
        list(range(first, first + size))
        for first in range(len(units) - size + 1)
        if output[units[first].start() : units[first + size - 1].end()] == target
    ]


def holds(output: str, terms: Sequence[Term]) -> bool:
    counts = Counter(term.target for term in terms)
    return all(len(occurrences(target, output)) >= count for target, count in counts.items())


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("’", "'")
