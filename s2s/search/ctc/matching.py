"""Fitting the words of a language model, a lexicon or hotwords to a model's labels."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from s2s.errors import S2SError
from s2s.search.ctc.labels import Labels, is_ideograph
from s2s.search.ctc.lists import BOUNDARIES

log = logging.getLogger(__name__)

SAMPLE = 1000
"""How many words are tried, to measure an overlap."""

_REFUSED_BELOW, _WARNED_BELOW = 0.5, 0.9
_ASCII = {bytes([byte]) for byte in range(ord("!"), ord("~") + 1)}
_BY_CHARACTER = "use one whose words are single characters"


class Alphabet:
    """What the labels can write."""

    def __init__(self, labels: Labels, spellings: Sequence[bytes]) -> None:
        self.pieces = telling = set(labels.spaced()) - {b""}
        if self.pieces >= _ASCII:  # Bytes hold both cases, whichever the model was trained on.
            counts = Counter(spellings)
            telling = self.pieces - {byte for byte in _ASCII if counts[byte] == 1}
            if counts[b" "] > 1:  # They stand beside the pieces, for what training never had.
                self.pieces = telling
        self.longest = max(map(len, self.pieces), default=0)
        letters = b" ".join(telling).decode(errors="ignore")
        self.lower, self.upper = letters.islower(), letters.isupper()

    def cased(self, text: str) -> str:
        """In the labels' case, if they have only one."""
        return text.lower() if self.lower else text.upper() if self.upper else text

    def spells(self, word: bytes) -> bool:
        text, reached = b" " + word + b" ", {0, 1}
        for start in range(len(text) - 1):
            if start in reached:
                ends = range(start + 1, min(start + self.longest, len(text)) + 1)
                reached.update(end for end in ends if text[start:end] in self.pieces)
        return max(reached) >= len(text) - 1

    def check_overlap(self, what: str, words: Sequence[tuple[str, float]]) -> None:
        """`words` come with how common they are."""
        lost = [(word, mass) for word, mass in words if not self.spells(self.cased(word).encode())]
        share = 1 - sum(mass for _, mass in lost) / sum(mass for _, mass in words) if words else 0
        if share >= _WARNED_BELOW:
            return
        message = (
            f"the model's labels spell only {share:.0%} of {what}"
            f"{', not ' * bool(lost)}{', '.join(repr(word) for word, _ in lost[:3])}"
        )
        if share < _REFUSED_BELOW:
            raise S2SError(f"{message}; make it from text written as the model's transcripts are")
        log.warning("%s", message)


def splits_ideographs(what: str, words: Iterable[str], spellings: Sequence[bytes]) -> bool:
    """Whether these words take Chinese and Japanese one character at a time."""
    lengths = [len(w) for w in words if not w.isascii() and any(map(is_ideograph, w))]
    if sum(length > 1 for length in lengths) <= len(lengths) / 10:
        return True
    if not any(b" " in spelling for spelling in spellings):
        raise S2SError(
            f"{what} has Chinese or Japanese words of several characters, and the model writes "
            f"no spaces between words; {_BY_CHARACTER}, or a decoding graph"
        )
    if len(lengths) > 20:
        log.warning(
            "%s helps only if the model puts spaces between words; else %s", what, _BY_CHARACTER
        )
    return False


def check_whole_words(common: Sequence[str]) -> None:
    """Refuse a language model of letters or subwords, by its commonest words."""
    if sum(is_ideograph(word[-1]) for word in common) > len(common) / 2:
        return
    marked = sum(word.startswith(("▁", "Ġ", "##")) or word.endswith("@@") for word in common)
    if marked > len(common) / 10 or (common and common[0] in (*BOUNDARIES, "_")):
        raise S2SError(
            "the language model is over characters or subwords, and the search needs one over "
            "words; make it with `s2s prepare lm --train TEXT | s2s train --model ngram`"
        )
