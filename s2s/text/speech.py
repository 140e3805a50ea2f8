"""Transcripts as the targets of CTC: the vocabulary that suits them, and an alphabet's limits."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from s2s.text.pieces import UNKNOWN_ID, single_spaced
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
        self._unknown = tokenizer.conventions.unknown_id if tokenizer.imported else UNKNOWN_ID
        self._has = cache(lambda character: self._unknown not in tokenizer.encode([character])[0])
        letters = "".join(it for it in tokenizer.vocabulary() if not _CONTROL_OR_BYTE.fullmatch(it))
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
            kind = unicodedata.category(character)
            if character == " " or self._has(character):
                kept.append(character)
            elif character in _APOSTROPHES and self._has("'"):
                kept.append("'")
            elif (kind[0] == "P" and character not in _SPOKEN) or kind == "Cf":
                dropped.append(character)
                kept.append(" " * (kind == "Pd" or character in _PARTS_WORDS))
            else:
                unknown.append(character)
        [ids] = self._tokenizer.encode_target(single_spaced(["".join(kept)]))
        return Spelt([id_ for id_ in ids if id_ != self._unknown], dropped, unknown)
