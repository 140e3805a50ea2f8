"""A text as people write it, fitted to what a model can say, and its words given their times."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import islice

from s2s.tasks.asr.transcript import Span
from s2s.text.tokenizer import Tokenizer

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


class Alphabet:
    """The characters of a tokenizer's pieces. No network learns the bytes that spell others."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = zip(tokenizer.vocabulary(), tokenizer.spellings(), strict=True)
        spelt = [spelling for piece, spelling in pieces if not _BYTE_PIECE.fullmatch(piece)]
        self._known = set(b" ".join(spelt).decode(errors="ignore"))
        self.lost: dict[str, None] = {}
        """The letters and digits that have been left out."""

    def spoken(self, word: str) -> str:
        """In the model's case and without what it lacks. A dash may leave it several words."""
        if self._known.issuperset(word):
            return word
        return " ".join("".join(map(self._fitted, unicodedata.normalize("NFC", word))).split())

    def _fitted(self, character: str) -> str:
        bare = unicodedata.normalize("NFKD", character.replace("\u2019", "'"))
        bare = "".join(part for part in bare if not unicodedata.combining(part))
        for form in (character, bare):
            for cased in (form, form.upper(), form.lower()):
                if cased and self._known.issuperset(cased):
                    return cased
        if character.isalnum():
            self.lost[character] = None
        return " " * (unicodedata.category(character) == "Pd")


def as_written(written: Sequence[str], spoken: Sequence[str], found: Sequence[Span]) -> list[Span]:
    """The `written` words, with the times of the words that their `spoken` forms aligned as.

    A word of which nothing can be said takes no time, and has a confidence of 0.
    """
    words, parts, time = [], iter(found), found[0].start if found else 0.0
    for text, said in zip(written, spoken, strict=True):
        own, left = [], len(said.replace(" ", ""))
        while left > 0 and (part := next(parts, None)):
            own.append(part)
            left -= len(part.text)
        words.append(_joined(text, own) if own else Span(text, time, time, 0.0))
        time = words[-1].end
    return words


def by_line(text: str, words: Sequence[Span]) -> list[Span] | None:
    """If the text has several lines, each is a segment."""
    lines, rest = [own for line in text.split("\n") if (own := line.split())], iter(words)
    if len(lines) < 2:
        return None
    return [_joined(" ".join(line), list(islice(rest, len(line)))) for line in lines]


def _joined(text: str, parts: Sequence[Span]) -> Span:
    return Span(text, parts[0].start, parts[-1].end, min(part.confidence for part in parts))
