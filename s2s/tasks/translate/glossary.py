"""Finding a glossary's terms in a line."""

import unicodedata
from collections.abc import Iterable, Iterator

from s2s.tasks.translate.words import UNIT


class Glossary:
    """Terms match whole words in any case. Where they overlap, the first and longest wins.

    >>> list(Glossary([("ice", "Eis"), ("ice cream", "Glace")]).find("Ice  cream on ice, nice."))
    [(0, 'Glace'), (14, 'Eis')]
    """

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._exact = {tuple(UNIT.findall(source)): target for source, target in entries}
        self._targets: dict[tuple[str, ...], str] = {}
        self._longest: dict[str, int] = {}
        """The most units in a term, by its first."""
        for units, target in self._exact.items():
            self._targets.setdefault(key := tuple(map(_folded, units)), target)
            self._longest[key[0]] = max(self._longest.get(key[0], 0), len(key))

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        """Where each term starts, and its target. An entry in the text's own case comes first."""
        matches = list(UNIT.finditer(text))
        units = tuple(match[0] for match in matches)
        keys, start = tuple(map(_folded, units)), 0
        while start < len(keys):
            longest = min(start + self._longest.get(keys[start], 0), len(keys))
            end = next((n for n in range(longest, start, -1) if keys[start:n] in self._targets), 0)
            if end:
                target = self._exact.get(units[start:end]) or self._targets[keys[start:end]]
                yield matches[start].start(), target
            start = end or start + 1


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("’", "'")
