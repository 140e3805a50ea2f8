"""Cutting a line that is longer than a model has seen into parts that it can take."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

_STOPS = "[.!?…؟।]"
_CLOSERS = r"(?:[\"'’‘”“«)\]」』）]|\s?»(?!\w))*"
_SENTENCE_END = re.compile(rf"(?<!{_STOPS}){_STOPS}+{_CLOSERS}\s+|[。！？]+[”’」』）]*\s*|\n\s*")
# A full stop after these ends no sentence: an initial, a day or ordinal, or a common title.
_ABBREVIATION = re.compile(r"\b(?:[^\W\d]|\d\d?|Mrs?|Ms|Dr|Prof|St|Nr|vs)\.\s+$")
_CUTS_INSIDE_A_SENTENCE = (re.compile(r"[,;:]\s+|[、，；：]"), re.compile(r"\s+"))
# Kana, Han and their punctuation, between which no space goes.
_UNSPACED = re.compile(r"[\u3000-\u9fff\uff00-\uffef]{2}")


def split_sentences(text: str) -> Iterator[str]:
    """
    >>> list(split_sentences("Dr. Li came. 雨だ。はい"))
    ['Dr. Li came.', '雨だ。', 'はい']
    """
    start = 0
    for end in _SENTENCE_END.finditer(text):
        if not _ABBREVIATION.search(text, max(end.start() - 4, 0), end.end()):
            if sentence := text[start : end.end()].strip():
                yield sentence
            start = end.end()
    if rest := text[start:].strip():
        yield rest


def split_to_fit(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Halve a sentence until each part fits: between clauses, or else words, or else anywhere."""
    if len(text) < 2 or fits(text):
        yield text
        return
    middle = cut = len(text) // 2
    for pattern in _CUTS_INSIDE_A_SENTENCE:
        if places := [m.end() for m in pattern.finditer(text, middle // 2, middle + middle // 2)]:
            cut = min(places, key=lambda place: abs(place - middle))
            break
    for half in (text[:cut].strip(), text[cut:].strip()):
        if half:
            yield from split_to_fit(half, fits)


def join_sentences(parts: Sequence[str]) -> str:
    joined = list(parts[:1])
    for before, part in pairwise(parts):
        joined += [part] if _UNSPACED.match(before[-1:] + part[:1]) else [" ", part]
    return "".join(joined)
