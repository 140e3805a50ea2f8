"""Spans that are copied unchanged: finding them, and hiding them from the model.

A tag is taken out. Anything else has a part in the sentence, so a word stands in for it.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import regex

from s2s.errors import S2SError, unknown_name
from s2s.tasks.translate.alignment import Traced
from s2s.tasks.words import LETTER

_TAG = regex.compile(
    r"<!--.*?-->|<[?!][A-Za-z][^<>]*>"
    r"|</?[A-Za-z0-9][\w:.-]*(?:\s(?:[^<>\"']|\"[^\"<]*\"|'[^'<]*')*+)?/?>"
)
_ENTITY = regex.compile(r"&(?:#\d+|#[xX][0-9a-fA-F]+|[A-Za-z]\w*);")
KINDS = {
    "tags": _TAG.pattern + rf"|(?<!\w){_ENTITY.pattern}(?!\w)",
    "urls": r"(?i)\b(?:[a-z][a-z0-9+.-]{1,15}://|www\.|mailto:)"
    r"(?:[^\s<>\"()\u3000-\u303f\uff00-\uffef]|\([^\s<>\"()]*\))+(?<![.,;:!?'’”»\]])",
    "emails": r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "placeholders": r"[$%#]?(\{(?:[^{}]++|(?1))*+\})|\$(?:[A-Za-z_]\w*)|%%"
    r"|%(?:\d+\$|\(\w+\))?[-+#0]*(?:\d+|\*)?(?:\.\d+)?(?:ll?|hh?|z)?[sdiufFeEgGxXcpr@]|%\d+",
}
ALL = "all"

# Words that models tend to copy, and that fit most places in a sentence.
_NAMES = ("BMW", "IBM", "NBA", "CNN", "BBC")
_NUMBERS = ("8", "12", "15", "20", "30")
_COUNT = regex.compile(r"(?i)%[^a-z]*l*[diuf]|%\(\w+\)[dif]|\W*(?:n|\w*(?:count|num|total)\w*)\W*")
_GLUED_BEFORE, _GLUED_AFTER = regex.compile(rf"(?r){LETTER}*"), regex.compile(rf"{LETTER}*")


@dataclass(frozen=True)
class Span:
    content: Traced
    start: int
    """In the text that the model sees."""
    stand_in: str = ""
    """A tag has none."""
    spaced: tuple[bool, bool] = (False, False)
    """Whether the line has space before a tag, and after it."""

    @property
    def end(self) -> int:
        return self.start + len(self.stand_in)

    @property
    def closes(self) -> bool:
        """Whether it is a tag that belongs with the text before it."""
        return self.content.text.startswith("</") or self.spaced == (False, True)


class Keeper:
    def __init__(self, keep: Sequence[str]) -> None:
        """`keep` holds names of kinds, which commas may join, and regular expressions."""
        self._patterns = [_compiled(pattern) for item in keep for pattern in _patterns_of(item)]

    def hide(self, line: Traced, avoid: str = "") -> tuple[Traced, list[Span]]:
        """What the model is to see, and the spans. No stand-in is in the line or in `avoid`."""
        text, taken = line.text, (line.text + " " + avoid).upper()
        found = self._find(text)
        edges = [0, *(edge for start, end, _ in found for edge in (start, end)), len(text)]
        rest = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        if found and not any(map(str.isalnum, rest)):  # There is nothing to translate.
            return line[:0], [Span(line, 0)]
        names, numbers = (_stand_ins(words, taken) for words in (_NAMES, _NUMBERS))
        pieces: list[Traced] = []
        spans, done, length, last = [], 0, 0, " "
        for start, end, is_tag in found:
            between = line[done:start]
            last = between.text[-1:] or last
            length += len(between.text)
            done = end
            if is_tag:
                spaced = text[start - 1 : start].isspace(), text[end : end + 1].isspace()
                spans.append(Span(line[start:end], length, spaced=spaced))
                if last.isspace():
                    done += spaced[1]
                parts_words = not last.isspace() and last not in "([\"'„“‘«¿¡-/"
                shown = " " if parts_words and _GLUED_AFTER.match(text, end)[0] else ""
            else:
                shown = _character(text[start:end])
                shown = shown or next(numbers if _COUNT.fullmatch(text, start, end) else names)
                spans.append(Span(line[start:end], length, shown))
            pieces += [between, Traced(shown, [line.origins[start]] * len(shown))]
            length, last = length + len(shown), shown[-1:] or last
        return Traced.joined([*pieces, line[done:]]), spans

    def _find(self, text: str) -> list[tuple[int, int, bool]]:
        """(start, end, whether it is a tag). Letters and spans that touch a span are part of it."""
        matches = (match.span() for pattern in self._patterns for match in pattern.finditer(text))
        found: list[tuple[int, int, bool]] = []
        for start, end in sorted(matches, key=lambda span: (span[0], -span[1])):
            done = found[-1][1] if found else 0
            if end <= max(done, start):
                continue
            if start >= done and _TAG.fullmatch(text, start, end):
                found.append((start, end, True))
                continue
            if start > done:
                start = _GLUED_BEFORE.match(text, done, start).start()
            if start < done or (found and start == done and not found[-1][2]):
                start = found.pop()[0]
            found.append((start, _GLUED_AFTER.match(text, end).end(), False))
        return found


def _character(span: str) -> str:
    """The visible character that an entity stands for, or ""."""
    character = html.unescape(span) if _ENTITY.fullmatch(span) else ""
    return character.strip() if len(character) == 1 else ""


def _stand_ins(words: Sequence[str], taken: str) -> "cycle[str]":
    spare = words[0] * 2
    while spare in taken:
        spare += words[0]
    return cycle([word for word in words if word not in taken] or [spare])


def _patterns_of(item: str) -> list[str]:
    """A plain lower-case word is a kind, so that a misspelt one is not taken as a pattern."""
    if not regex.fullmatch(r"[a-z]+(,[a-z]+)*", item):
        return [item]
    names = item.split(",")
    for name in names:
        if name not in (*KINDS, ALL):
            error = unknown_name("kind of span", name, [*KINDS, ALL])
            raise S2SError(f"{error}\nTo keep that word itself, give --keep '\\b{name}\\b'")
    return [pattern for name, pattern in KINDS.items() if name in names or ALL in names]


def _compiled(pattern: str) -> regex.Pattern:
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise S2SError(f"--keep {pattern}: not a regular expression ({error})") from None
