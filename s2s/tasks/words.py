"""Where the words of a text are, and how they match a tokenizer's ids."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import regex

from s2s.errors import S2SError
from s2s.search.requests import Phrase
from s2s.text.tokenizer import Tokenizer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[^\W{_UNSPACED}]"
"""A character of a word, in a script that puts spaces between words."""
UNIT = regex.compile(rf"{LETTER}+|\S\p{{M}}*")
"""A word, a punctuation mark, or one character of a script with no spaces."""

NOWHERE = -1
END_TOKEN = "</s>"
_ANCHOR = "a"  # A word to put text after, as tokenizers treat the start of a line differently.


class Spelling:
    """All of this comes from encoding and decoding, so it holds for any tokenizer."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._special = {tokenizer.eos_id, *tokenizer.opening, *tokenizer.never_output}

    def opening_with(self, text: str) -> list[int]:
        """The first tokens of an output that begins with `text`."""
        if not text:
            return self._tokenizer.opening
        if (tokens := self._exactly(text)) is None:
            raise S2SError(f"the model's tokenizer cannot write the prefix {text!r} exactly")
        return tokens

    def phrase(self, term: str) -> Phrase | None:
        """`term` as it is written after another word, if it can be."""
        if (tokens := self._exactly(f"{_ANCHOR} {term}")) is None:
            return None
        tokens = tokens[len(self._anchor) :]
        if regex.match(f"[{_UNSPACED}]", term) and self._after_anchor([tokens[:1]]) == [" "]:
            tokens = tokens[1:]
        return Phrase(tuple(tokens), ends_word=bool(regex.match(LETTER, term[-1])))

    @cached_property
    def word_starts(self) -> np.ndarray:
        """For each token, whether it leaves the word before it whole."""
        texts = self._after_anchor([[token] for token in range(self._tokenizer.vocab_size)])
        joins = regex.compile(rf"{LETTER}|\ufffd|$")  # Part of a character decodes to U+FFFD.
        return np.array([not joins.match(text) for text in texts])

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character of several tokens goes with the last."""
        whole, ends = self._ends(tokens)
        pieces = [whole[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        end = self._tokenizer.eos_id
        return [END_TOKEN if t == end else piece for t, piece in zip(tokens, pieces, strict=True)]

    def places(self, tokens: Sequence[int], text: str) -> np.ndarray:
        """Where each token starts in `text`, past any space. A prefix's tokens are `NOWHERE`."""
        whole, ends = self._ends(tokens)
        decoded, given = ([at for at, c in enumerate(t) if not c.isspace()] for t in (whole, text))
        matches = _match("".join(whole.split()), "".join(text.split()))
        in_text = np.array([*given, NOWHERE])[[*matches, NOWHERE]]
        places = in_text[np.searchsorted(decoded, [0, *ends][:-1])]
        empty = np.diff([0, *ends]) == 0
        places[empty & np.isin(tokens, list(self._special))] = NOWHERE
        return places

    def _ends(self, tokens: Sequence[int]) -> tuple[str, list[int]]:
        """The text of `tokens`, and how much of it is written after each."""
        starts = self._tokenizer.decode([tokens[:count] for count in range(len(tokens) + 1)])
        whole = starts[-1]
        ends = [_shared_length(start, whole) for start in starts[1:]]
        return whole, np.maximum.accumulate(np.array(ends, np.int64)).tolist()

    @cached_property
    def _anchor(self) -> list[int]:
        return self._encode(_ANCHOR)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_target([text])[0][:-1]

    def _after_anchor(self, runs: Sequence[Sequence[int]]) -> list[str]:
        texts = self._tokenizer.decode([[*self._anchor, *run] for run in runs])
        return [text[len(_ANCHOR) :] for text in texts]

    def _exactly(self, text: str) -> list[int] | None:
        tokens = self._encode(text)
        exact = not self._tokenizer.loses(tokens) and self._tokenizer.decode([tokens]) == [text]
        return tokens if exact else None


def _match(decoded: str, text: str) -> np.ndarray:
    """For each character of `decoded`, the one of `text` that it stands for, or `NOWHERE`."""
    found = np.full(len(decoded), NOWHERE)
    if decoded.endswith(text):
        found[len(decoded) - len(text) :] = range(len(text))
        return found
    # The tokenizer normalises text, or lacks some of its characters.
    for _, start, end, first, last in SequenceMatcher(None, decoded, text, False).get_opcodes():
        if first < last:  # From the right, in case the stretch also holds a prefix.
            found[start:end] = np.arange(last - (end - start), last).clip(
                first if start else NOWHERE
            )
    return found


def _shared_length(start: str, whole: str) -> int:
    """Only its last few characters, such as part of one, can differ from those of `whole`."""
    while not whole.startswith(start):
        start = start[:-1]
    return len(start)
