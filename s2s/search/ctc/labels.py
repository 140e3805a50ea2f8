"""A model's labels, and how runs of them become words with times."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.results import Result, Word

Run = tuple[int, int, int, float]
"""A token, its first frame, the frame after its last, and its highest log-probability there."""
Partial = tuple[bytes, int, int, float, bool]
"""A word being spelt: its bytes, start, end, log confidence, and whether a space came before."""

NOTHING: Partial = (b"", 0, 0, 0.0, False)

_JOINT = b"\xff"  # Between words with no space. UTF-8 has no such byte.
_BREAKS = re.compile(rb"(\s|\xff)")
# U+3000 to U+9FFF: kana and ideographs. A byte piece may hold only the start of one.
_IDEOGRAPH = re.compile(rb"[\xe3-\xe9][\x80-\xbf]{0,2}")
_ROUNDING = 0.05  # Half precision can leave a log-probability just above 0.


def is_ideograph(character: str) -> bool:
    return "\u3000" <= character <= "\u9fff"


class Labels:
    """`split` makes each ideograph a word, and `written` renames the words that it holds."""

    def __init__(
        self,
        spellings: Sequence[bytes],
        blank: int,
        split: bool = True,
        written: Mapping[bytes, str] | None = None,
    ) -> None:
        if not 0 <= blank < len(spellings):
            raise S2SError(f"the blank, {blank}, is not among the model's {len(spellings)} labels")
        self.blank, self.size, self.split = blank, len(spellings), split
        self.written = written or {}
        self.parts = [self._parts(spelling) for spelling in spellings]
        """For each label: bytes, and then each break and the bytes after it."""
        self.parts[blank] = [b""]
        self._unbroken = [parts[0] if len(parts) == 1 else b"" for parts in self.parts]

    def _parts(self, spelling: bytes) -> list[bytes]:
        spelling = spelling.replace(_JOINT, b"\xfe")  # No more valid, and no break.
        if self.split:
            spelling = _IDEOGRAPH.sub(lambda m: _JOINT + m[0] + _JOINT * (len(m[0]) == 3), spelling)
        return _BREAKS.split(spelling)

    def spaced(self) -> list[bytes]:
        """The spellings with a space for every break between words."""
        return [b" ".join(parts[::2]) for parts in self.parts]

    def words_of(self, text: str) -> list[bytes]:
        return [part for part in self._parts(text.encode())[::2] if part]

    def checked(self, log_probs: np.ndarray) -> np.ndarray:
        """As kernels take them."""
        log_probs = np.asarray(log_probs, np.float32, order="C")
        if log_probs.ndim != 2 or log_probs.shape[1] != self.size:
            raise S2SError(
                f"expected [frames, {self.size}] log-probabilities, not {list(log_probs.shape)}"
            )
        if len(log_probs) and not (top := log_probs.max()) <= _ROUNDING:
            cause = "is the model damaged?" if np.isnan(top) else "apply log_softmax to logits"
            raise S2SError(f"the log-probabilities hold {top:.3g}; {cause}")
        return log_probs if log_probs.flags.writeable else log_probs.copy()

    def spell(self, partial: Partial, runs: Iterable[Run], words: list[Word]) -> Partial:
        """Go on from `partial`, and add to `words` those that end."""
        text, start, end, sure, spaced = partial
        unbroken = self._unbroken
        for token, first, last, peak in runs:
            if text and (part := unbroken[token]):  # The usual case, made quick.
                text += part
                end = last
                sure += peak
                continue
            breaks = False
            for part in self.parts[token]:
                if breaks:
                    if text:
                        words.append(self.word((text, start, end, sure, spaced)))
                        text, spaced = b"", False
                    spaced |= part != _JOINT
                elif part:
                    if not text:
                        start, sure = first, 0.0
                    text, end, sure = text + part, last, sure + peak
                breaks = not breaks
        return text, start, end, sure, spaced

    def word(self, partial: Partial) -> Word:
        text, start, end, sure, spaced = partial
        name = self.written.get(text) or text.decode(errors="replace")
        return Word._make((name, start, end, math.exp(sure) if sure < 0 else 1.0, spaced))


@dataclass(slots=True)
class Settled:
    """The start of an utterance, which no later frame can change."""

    labels: Labels
    words: list[Word] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    partial: Partial = NOTHING

    def extend(self, runs: Sequence[Run]) -> None:
        self.partial = self.labels.spell(self.partial, runs, self.words)
        self.tokens += [run[0] for run in runs]

    def result(
        self,
        runs: Sequence[Run],
        score: float,
        acoustic: float,
        lm: float = 0.0,
        last_word: bool = True,
    ) -> Result:
        """What these would be with `runs` after them, and the word that those leave open."""
        words = self.words.copy()
        partial = self.labels.spell(self.partial, runs, words)
        if partial[0] and last_word:
            words.append(self.labels.word(partial))
        return Result(words, self.tokens + [run[0] for run in runs], score, acoustic, lm)


def runs_of(path: np.ndarray, log_probs: np.ndarray, blank: int, offset: int = 0) -> list[Run]:
    """From each frame's label and that label's log-probability."""
    if not len(path):
        return []
    edges = np.flatnonzero(np.concatenate([[True], path[1:] != path[:-1], [True]]))
    starts = edges[:-1]
    columns = (
        path[starts],
        starts + offset,
        edges[1:] + offset,
        np.maximum.reduceat(log_probs, starts),
    )
    return [run for run in zip(*(c.tolist() for c in columns), strict=True) if run[0] != blank]
