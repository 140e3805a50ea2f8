"""Lexicons and hotwords, and the files that hold them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from s2s.errors import S2SError
from s2s.search.ctc.options import MAX_WEIGHT
from s2s.store.artifact import PathLike
from s2s.store.lines import display_name, read_lines

Lexicon = Mapping[str, Sequence[str]]
"""Each word's spellings, as text. A word with none is spelt as it is written."""
Hotwords = Mapping[str, float | None]
"""Each word's or phrase's weight. None stands for the option `hotword_weight`."""

BOUNDARIES = ("|", "▁", "<space>", "<SPACE>")
"""How other toolkits write the label between words."""

_NO_WORD = re.compile(r"<[^<>]+>|!SIL|\[[^\[\]]+\]|#\d+")  # Kaldi's silence, noise and so on.
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")  # As in Sphinx's "read(2)".
_QUOTED_CELL = re.compile(r'(?<![^\t])"([^"\t]+)"(?![^\t])')  # As spreadsheets save one.
_NUMBER = r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_WEIGHTED = re.compile(rf"(.*?)\s*(?:\t|(?<!\d):|:(?=\s))\s*({_NUMBER})")
_MAYBE_WEIGHTED = re.compile(rf"(.*?)\s*(?:(?<!\d)[,;]|\s(?=.?\d*\.\d+$))\s*({_NUMBER})")


def read_lexicon(path: PathLike, encoding: str = "utf-8") -> dict[str, list[str]]:
    """A word on each line, alone or before its labels: `cat`, `cat c a t |` or `cat ▁c at`."""
    lexicon: dict[str, list[str]] = {}
    for place, line in _entries(path, encoding):
        word, *labels = line.split()
        if _NO_WORD.fullmatch(word):
            continue
        if labels and re.fullmatch(r"[01]\.\d+", labels[0]):
            del labels[0]  # The probability in Kaldi's lexiconp.txt.
        elif len(labels) == 1 and labels[0].isdigit() and labels[0] != word:
            labels = []  # The id in a words.txt, or a count.
        word, spelling = _VARIANT.sub("", word), "".join(labels)
        for boundary in BOUNDARIES:
            spelling = spelling.replace(boundary, " ")
        if len(spelling.split()) > 1 or (labels and not spelling.strip()):
            raise S2SError(f"{place}: {word!r} must be spelt as one word, as in `cat c a t |`")
        unmarked = " " not in spelling and any(len(label) > 1 for label in labels)
        if unmarked and spelling.casefold() != word.casefold():
            raise S2SError(
                f"{place}: {' '.join(labels)!r} does not spell {word!r}; put one word on each "
                "line, without phones, or spell it as in `dr d o c t o r |`"
            )
        lexicon.setdefault(word, []).append(spelling.strip() or word)
    if not lexicon:
        raise S2SError(f"{display_name(path)}: has no words; put one on each line")
    return lexicon


def read_hotwords(path: PathLike, encoding: str = "utf-8") -> dict[str, float | None]:
    """A word or phrase on each line, and perhaps a tab or a colon and its weight."""
    return dict(parse_hotword(line, place) for place, line in _entries(path, encoding))


def parse_hotword(line: str, place: str = "hotword") -> tuple[str, float | None]:
    """
    >>> parse_hotword("new york: 8"), parse_hotword("route 66")
    (('new york', 8.0), ('route 66', None))
    """
    line = line.strip()
    if not (weighted := _WEIGHTED.fullmatch(line)):
        if "\t" in line or _MAYBE_WEIGHTED.fullmatch(line):
            raise S2SError(
                f"{place}: cannot tell the phrase from its weight in {line!r}; write `phrase: 6.0`"
            )
        return " ".join(line.split()), None
    phrase, number = " ".join(weighted[1].split()), weighted[2].replace("−", "-")
    if not phrase or "\t" in weighted[1] or "," in number or abs(float(number)) > MAX_WEIGHT:
        raise S2SError(
            f"{place}: expected a phrase and a weight within ±{MAX_WEIGHT:g}, as in `phrase: 6.0`"
        )
    return phrase, float(number)


def _entries(path: PathLike, encoding: str) -> Iterator[tuple[str, str]]:
    """Each line that is no comment, after its place."""
    name = display_name(path)
    lines = (part for line in read_lines(path, encoding) for part in line.split("\r"))
    for number, line in enumerate(lines, 1):
        line = _QUOTED_CELL.sub(r"\1", unicodedata.normalize("NFC", line).strip())
        if "\0" in line:
            raise S2SError(f"{name}:{number}: not UTF-8 text; save the file as UTF-8")
        if line and not line.startswith(("# ", ";;;")):
            yield f"{name}:{number}", line
