"""Reading ARPA files, as SRILM, KenLM, IRSTLM and the CMU toolkits write them."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from s2s.errors import S2SError
from s2s.search.ngram.fields import Lines, Scanner
from s2s.search.ngram.grams import MAX_ORDER, NEVER, Grams, Numbering, check_room
from s2s.store.artifact import PathLike
from s2s.store.lines import open_bytes
from s2s.text.word_list import BOS, EOS, UNK

log = logging.getLogger(__name__)

MISSING_UNK = -100.0
"""The log10 probability that KenLM gives an unknown word if the file does not."""

_ROUNDING = 0.01  # IRSTLM can write a log-probability that is just above 0.
_COUNT = re.compile(r"ngram\s*([0-9]{1,9})\s*=\s*([0-9]{1,18})")
_NOT_UTF8 = "is not valid UTF-8; convert the file, as with `iconv -f latin1 -t utf-8`"
_REMEDY = "copy or make the file again"


@dataclass(frozen=True)
class Arpa:
    words: list[str]
    """By id, as the file spells them. BOS, EOS and UNK are among them."""
    orders: list[Grams]


def read_arpa(path: PathLike) -> Arpa:
    """Read a file, compressed or not. A back-off in the highest order has no use, and is lost."""
    with open_bytes(path) as file:
        arpa = _Reader(Scanner(file, str(path))).read()
        while file.read(1 << 20):  # A compressed file's checksum is at its end.
            pass
    return arpa


class _Reader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.words: list[str] = []
        self.vocabulary = Numbering()  # Of the words' fingerprints.
        self.numberings: list[Numbering] = []  # From order 2.

    def read(self) -> Arpa:
        scanner, counts = self.scanner, self._counts()
        weights = []
        for n, count in enumerate(counts, 1):
            self._expect(f"\\{n}-grams:")
            entries = self._entries(n, count)
            blocks = self._unigrams(entries) if n == 1 else self._ngrams(n, entries)
            weights.append(np.concatenate([np.empty((2, 0), np.float32), *blocks], axis=1))
            if (found := weights[-1].shape[1]) < count:
                cause = "the file is cut short, with" if scanner.peek() is None else "there are"
                raise scanner.error(
                    f"{cause} {found:,} {n}-grams where the header says {count:,}; {_REMEDY}"
                )
        self._expect("\\end\\")
        if missing := [word for word in (BOS, EOS) if word not in self.words]:
            raise S2SError(f"{scanner.name}: has no 1-gram {missing[0]}, so it cannot score lines")
        if UNK not in self.words and UNK.upper() in self.words:
            self.words[self.words.index(UNK.upper())] = UNK
        elif UNK not in self.words:
            log.info("%s has no %s, so unknown words get log10 probability -100", scanner.name, UNK)
            self.words.append(UNK)
            weights[0] = np.append(weights[0], np.array([[MISSING_UNK], [0]], np.float32), axis=1)
        return Arpa(self.words, self._orders(weights))

    def _counts(self) -> list[int]:
        scanner = self.scanner
        if not scanner.skip_to("\\data\\"):
            raise S2SError(
                f"{scanner.name}: not an ARPA file in UTF-8 with LF or CRLF line ends, as no line "
                "says \\data\\; for a binary model of KenLM or Sphinx, give its ARPA file"
            )
        counts: list[int] = []
        while (line := scanner.peek()) is not None and not (counts and line.startswith("\\")):
            if not (found := _COUNT.fullmatch(line)) or int(found[1]) != len(counts) + 1:
                raise scanner.error(f"expected `ngram {len(counts) + 1}=COUNT`, not {line[:40]!r}")
            if len(counts) == MAX_ORDER:
                raise scanner.error(f"the order is over the limit of {MAX_ORDER}")
            counts.append(int(found[2]))
            scanner.skip()
        check_room(sum(counts), scanner.name, "prune the model, or use more memory")
        return counts

    def _expect(self, heading: str) -> None:
        if (line := self.scanner.peek()) is None:
            raise self.scanner.error(f"the file is cut short before {heading}; {_REMEDY}")
        if line != heading:
            raise self.scanner.error(f"expected {heading}, not {line[:40]!r}; {_REMEDY}")
        self.scanner.skip()

    def _entries(self, n: int, count: int) -> Iterator[Lines]:
        """No more than the header's `count`, which is all that is known to fit in memory."""
        left = count
        for lines in self.scanner.entries():
            if len(lines.sizes) > left:
                message = f"there are more {n}-grams than the header's {count:,}; {_REMEDY}"
                raise lines.error(left, message)
            left -= len(lines.sizes)
            yield lines

    def _unigrams(self, entries: Iterator[Lines]) -> Iterator[np.ndarray]:
        for lines in entries:
            yield _weights(lines, 1)
            _check_new(lines, 1, self.vocabulary.number(*lines.fingerprints(1)), len(self.words))
            self.words += lines.cast(1, pa.string(), _NOT_UTF8).to_pylist()

    def _ngrams(self, n: int, entries: Iterator[Lines]) -> Iterator[np.ndarray]:
        self.numberings.append(own := Numbering())
        for lines in entries:
            yield _weights(lines, n)
            ids = self.vocabulary.number(*lines.fingerprints(n)).reshape(-1, n)
            if len(self.vocabulary) > len(self.words):
                line, place = np.argwhere(ids >= len(self.words))[0]
                word = lines.quote(line, place + 1)
                raise lines.error(line, f"{word} is not among the 1-grams; {_REMEDY}")
            before, (numbers, *columns) = len(own), ids.T
            # A context that pruning has removed gets a number here, after those that were read.
            for numbering, column in zip(self.numberings, columns, strict=True):
                numbers = numbering.number(numbers, column)
            _check_new(lines, n, numbers, before)

    def _orders(self, weights: list[np.ndarray]) -> list[Grams]:
        ids = np.arange(len(self.words), dtype=np.int32)
        orders = [Grams(np.zeros_like(ids), ids, *weights.pop(0))]
        while self.numberings:
            contexts, words = self.numberings.pop(0).columns()
            log_probs, backoffs = weights.pop(0)
            unlisted = 0, len(words) - len(log_probs)
            log_probs = np.pad(log_probs, unlisted, constant_values=np.nan)
            orders.append(Grams(contexts, words, log_probs, np.pad(backoffs, unlisted)))
        return orders


def _check_new(lines: Lines, n: int, numbers: np.ndarray, before: int) -> None:
    if len(repeats := np.flatnonzero(numbers != before + np.arange(len(numbers)))):
        raise lines.error(repeats[0], f"this {n}-gram comes twice; remove one")


def _weights(lines: Lines, n: int) -> np.ndarray:
    """[2, lines]: the log-probabilities and the back-offs, which are 0 where there are none."""
    if len(odd := np.flatnonzero((lines.sizes <= n) | (lines.sizes > n + 2))):
        raise lines.error(
            odd[0],
            f"expected a log-probability, {n} word{'s' * (n > 1)} and perhaps a back-off, "
            f"not {lines.sizes[odd[0]]} fields; {_REMEDY}",
        )
    weights, full = np.zeros((2, len(lines.sizes)), np.float32), lines.sizes == n + 2
    weights[0] = lines.cast(0, pa.float32(), f"is not a log-probability; {_REMEDY}")
    weights[1, full] = lines[full].cast(n + 1, pa.float32(), f"is not a back-off; {_REMEDY}")
    if len(odd := np.flatnonzero(~((weights[0] <= _ROUNDING) & (weights[1] < np.inf)))):
        raise lines.error(odd[0], "a log-probability must be 0 or less, and a back-off finite")
    weights[0] = weights[0].clip(max=0)
    weights[weights == -np.inf] = NEVER
    return weights
