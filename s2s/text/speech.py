"""Transcripts as the targets of CTC: the vocabulary that suits them, and an alphabet's limits."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from s2s.text.pieces import single_spaced
from s2s.text.tokenizer import Tokenizer
from s2s.text.vocabulary import RESERVED, train_tokenizer

MAX_CLOSED_WORDS, NEW_WORD_CHANCE = 1000, 0.01
"""Each word gets a piece if they are few, and the next one heard is unlikely to be new. That chance
is the share of the text that is words seen once (Good 1953)."""
HOURS_FOR_PIECES = 10
"""Less speech cannot teach the sound of more than characters."""
MAX_DEFAULT_SIZE = 1024
SIZE_WITH_BYTES = 512
"""A smaller vocabulary has no room for the 256 bytes."""

_CONTROL_OR_BYTE = re.compile(r"<.+>|\[.+\]")
_SPOKEN = "%&#@\u00a7\u2030"
"""Punctuation to Unicode, and words to a reader."""
_APOSTROPHES = "\u2019\u02bc"
_PARTS_WORDS = "/\\_\u2026"


def learn_for_speech(
    texts: Sequence[str], hours: float, type: str | None, size: int | None
) -> Tokenizer:
    words = Counter(word for text in texts for word in text.split())
    once = sum(count == 1 for count in words.values())
    closed = len(words) <= MAX_CLOSED_WORDS and once < NEW_WORD_CHANCE * words.total()
    with_bytes = size is None or size >= SIZE_WITH_BYTES
    fitted = min(64 * math.ceil((RESERVED + 40 * math.sqrt(hours)) / 64), MAX_DEFAULT_SIZE)
    # The characters of Chinese are more than enough pieces.
    has_room = 2 * len(set("".join(words))) <= fitted - RESERVED
    if type is None and size is None:
        type = "word" if closed else "bpe" if hours >= HOURS_FOR_PIECES and has_room else "char"
    type = type or "bpe"
    if size is None and type in ("bpe", "unigram") and has_room:
        size = fitted
    return train_tokenizer(texts, type, size, words_only=True, closed=closed, with_bytes=with_bytes)


def letters_of(tokenizer: Tokenizer) -> str:
    """All that its pieces spell, but for controls and for the bytes that spell the rest."""
    pieces = zip(tokenizer.vocabulary(), tokenizer.spellings(), strict=True)
    spelt = [spelling for piece, spelling in pieces if not _CONTROL_OR_BYTE.fullmatch(piece)]
    return b" ".join(spelt).decode(errors="ignore")


def stand_in(character: str, has: Callable[[str], bool]) -> str | None:
    """What an alphabet writes for it. A mark may be nothing or a space; a lost sound is None."""
    if character == " " or has(character):
        return character
    if character in _APOSTROPHES and has("'"):
        return "'"
    kind = unicodedata.category(character)
    if (kind[0] == "P" and character not in _SPOKEN) or kind == "Cf":
        return " " * (kind == "Pd" or character in _PARTS_WORDS)
    return None


class Spelt(NamedTuple):
    ids: list[int]
    """They never hold the unknown id."""
    dropped: list[str]
    """The punctuation that was left out."""
    unknown: list[str]
    """The other characters that were."""


class Speller:
    """Turns transcripts into ids, in the case and with the letters that a tokenizer has."""

    def __init__(self, tokenizer: Tokenizer, match_case: bool) -> None:
        self._tokenizer = tokenizer
        self._unknown = tokenizer.conventions.unknown_id
        self._has = cache(lambda character: self._unknown not in tokenizer.encode([character])[0])
        letters = letters_of(tokenizer)
        case = "upper" if letters.isupper() else "lower" if letters.islower() else None
        self.case = case if match_case else None
        """The only one that its letters have."""

    def cased(self, text: str) -> str:
        return getattr(text, self.case)() if self.case else text

    def spell(self, texts: Sequence[str]) -> list[Spelt]:
        texts = single_spaced(list(map(self.cased, texts)))
        return [
            self._fitted(text) if self._unknown in ids else Spelt(ids, [], [])
            for text, ids in zip(texts, self._tokenizer.encode_target(texts), strict=True)
        ]

    def _fitted(self, text: str) -> Spelt:
        kept, dropped, unknown = [], [], []
        for character in unicodedata.normalize("NFC", text):
            if (written := stand_in(character, self._has)) is None:
                unknown.append(character)
                continue
            kept.append(written)
            if written != character and not written.strip():
                dropped.append(character)
        [ids] = self._tokenizer.encode_target(single_spaced(["".join(kept)]))
        return Spelt([id_ for id_ in ids if id_ != self._unknown], dropped, unknown)
