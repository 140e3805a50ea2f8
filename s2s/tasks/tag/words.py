"""Finding the words of raw text as a corpus has them, and the tags that may follow one another."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import regex

from s2s.text.entities import OUTSIDE, PLAIN, SCHEMES, Entity, split_tag, tags_of

Splitting = Literal["words", "characters", "given"]
"""Runs of letters, with each mark and each character of an unspaced script apart; every character
apart; or as the user has spaced it, since only a segmenter could find the corpus's words."""

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PATTERNS = {
    "words": regex.compile(rf"(?V1)[\w--[{_UNSPACED}]]+|(?!\s)\X"),
    "characters": regex.compile(r"(?!\s)\X"),
    "given": regex.compile(r"\S+"),
}
_UNSPACED_RUN = regex.compile(rf"(?:[{_UNSPACED}]\p{{M}}*+){{2}}")


def word_spans(text: str, splitting: Splitting) -> list[tuple[int, int]]:
    return [found.span() for found in _PATTERNS[splitting].finditer(text)]


def splitting_of(words: Sequence[str]) -> Splitting:
    """That which gives words like these."""
    if sum(len(word) > 1 for word in words) < 0.02 * len(words):
        return "characters"
    segmented = sum(bool(_UNSPACED_RUN.search(word)) for word in words) > 0.1 * len(words)
    return "given" if segmented else "words"


def every_tag(types: Iterable[str], scheme: str) -> list[str]:
    spans = [Entity(kind, 0, length) for kind in types for length in (1, 3)]
    tags = {tag for span in spans for tag in tags_of([span], span.stop, scheme)}
    return [OUTSIDE, *sorted(tags - {OUTSIDE})]


def allowed_moves(tags: Sequence[str], scheme: str) -> np.ndarray:
    """Whether each tag may come before each other. The last row and column are a text's edge."""
    if scheme == PLAIN:
        return np.ones((len(tags) + 1, len(tags) + 1), bool)
    first, inner, last, _ = list(SCHEMES[scheme])
    prefixes, kinds = map(np.array, zip(*map(split_tag, [*tags, OUTSIDE]), strict=True))
    is_open, continues = np.isin(prefixes, [first, inner]), np.isin(prefixes, [inner, last])
    goes_on = is_open[:, None] & (kinds[:, None] == kinds)
    return np.where(continues, goes_on, (~is_open | (inner == last))[:, None])
