"""A text as people write it, fitted to what a model can say, and its words given their times."""

import unicodedata
from collections.abc import Sequence
from itertools import islice

from s2s.tasks.asr.transcript import Span
from s2s.text.speech import letters_of, stand_in
from s2s.text.spellings import BYTE_PIECE
from s2s.text.tokenizer import Tokenizer


class Pronouncer:
    """What a network can say of a word. It has not learnt the bytes that spell what pieces lack."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._encode, self._has = tokenizer.encode, set(letters_of(tokenizer)).__contains__
        pieces = enumerate(tokenizer.vocabulary())
        bytes_ = [id_ for id_, piece in pieces if BYTE_PIECE.fullmatch(piece)]
        self._unlearnt = {tokenizer.conventions.unknown_id, *bytes_}
        self.lost: dict[str, None] = {}
        """What has been left out, other than marks: characters, or words of a closed vocabulary."""

    def spoken(self, word: str) -> str:
        """In the model's case and without what it lacks. A dash may leave it several words."""
        if self._says(word):
            return word
        parts = "".join(map(self._character, unicodedata.normalize("NFC", word))).split()
        return " ".join(filter(None, map(self._word, parts)))

    def _says(self, word: str) -> bool:
        return self._unlearnt.isdisjoint(self._encode([word])[0])

    def _word(self, word: str) -> str:
        if not (said := next(filter(self._says, _cases(word)), "")):
            self.lost[word] = None
        return said

    def _character(self, character: str) -> str:
        bare = unicodedata.normalize("NFKD", character)
        bare = "".join(part for part in bare if not unicodedata.combining(part))
        for form in (*_cases(character), *_cases(bare)):
            if form and all(map(self._has, form)):
                return form
        if (written := stand_in(character, self._has)) is None:
            self.lost[character] = None
        return written or ""


def _cases(text: str) -> tuple[str, ...]:
    return text, text.upper(), text.lower(), text.capitalize()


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
