"""Lines to what the model reads: spans hidden, a prefix put first, and long lines in parts."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from s2s.errors import S2SError
from s2s.search.ensemble import Ensemble
from s2s.tasks.translate.alignment import Traced
from s2s.tasks.translate.glossary import Glossary, Term
from s2s.tasks.translate.options import DecodeOptions
from s2s.tasks.translate.spans import Keeper, Span
from s2s.text.sentences import split_sentences, split_to_fit
from s2s.text.tokenizer import base_language

if TYPE_CHECKING:
    from s2s.tasks.translate.task import Translation

MAX_TOKENS = 8192
"""Of a source that is taken whole, or a given target: attention's memory grows as their square."""


class TooLong(S2SError):
    def __init__(self, number: int, what: str, tokens: int) -> None:
        super().__init__(
            f"input line {number + 1}: its {what} has {tokens:,} tokens, which is more than the "
            "model can take in one piece; shorten it"
        )


@dataclass(slots=True)
class Part:
    shown: Traced
    """The text that the model sees, without the prefix."""
    source: list[int]
    """Its tokens, with the prefix. There are none if the text is blank."""
    spans: Sequence[Span] = ()
    terms: Sequence[Term] = ()
    forced: str = ""
    """What its output must begin with."""


@dataclass
class Reader:
    task: "Translation"
    model: Ensemble
    options: DecodeOptions
    _glossaries: dict[str, Glossary] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keeper = Keeper(self.options.keep) if self.options.keep else None
        self._verbatim = self.task.tokenizer.continues
        self._splits = self.task.splits and not (self.options.whole or self._verbatim)

    def encode(self, texts: Sequence[str], languages: Sequence[str]) -> list[list[int]]:
        tokenizer, prefix = self.task.tokenizer, self.options.prefix
        if prefix and not tokenizer.languages:  # It takes the place of the language's prompt.
            languages = [""] * len(texts)
        return tokenizer.encode_source([prefix + text for text in texts], languages)

    def traced(self, line: str) -> Traced:
        whole = Traced(line, range(len(line)))
        return whole if self._verbatim else whole.stripped()

    def room(self, source: Sequence[int]) -> int | None:
        """The most tokens that can be written for `source`: 0 or less if it is too long."""
        return 0 if len(source) > MAX_TOKENS else self.model.longest_output(len(source))

    def takes(self, source: Sequence[int]) -> bool:
        return (room := self.room(source)) is None or room > 0

    def read(
        self, lines: Sequence[str], languages: Sequence[str], forced: Sequence[str]
    ) -> list[list[Part]]:
        """Each line's parts. A line that is too long, and cannot be split, is still one part."""
        shown = [self.traced(line) for line in lines]
        spans: list[Sequence[Span]] = [()] * len(lines)
        if self._keeper:
            for n, (text, language) in enumerate(zip(shown, languages, strict=True)):
                terms = [term.target for term in self._terms(text.text, language)]
                shown[n], spans[n] = self._keeper.hide(text, " ".join([forced[n], *terms]))
        sources = self.encode([text.text for text in shown], languages)
        # The tokens of the prefix, which add nothing to how much there is to translate.
        extra = len(
            self.options.prefix and self.task.tokenizer.encode_target([self.options.prefix])[0]
        )
        found = []
        for text, hidden, source, language, opening in zip(
            shown, spans, sources, languages, forced, strict=True
        ):
            parts, starts = [Part(text, source if text.text.strip() else [])], [0]
            usual = self.task.lengths.source + extra
            if self._splits and parts[0].source and (len(source) > usual or not self.takes(source)):
                parts, starts = self._split(text, language, usual + self.task.lengths.source)
            parts[0].forced = opening
            if hidden or self.options.glossary:
                _share_out(parts, starts, hidden, self._terms(text.text, language))
            found.append(parts)
        return found

    def _split(self, line: Traced, language: str, longest: int) -> tuple[list[Part], list[int]]:
        """A model drops or repeats words in a source longer than those that it trained on."""
        language = self.task.tokenizer.typed_tag(line.text)[0] or language

        def fits(text: str) -> bool:
            [source] = self.encode([text], [language])
            return len(source) <= longest and self.takes(source)

        sentences = split_sentences(line.text)
        texts = [text for sentence in sentences for text in split_to_fit(sentence, fits)]
        parts, starts, end = [], [], 0
        for text, source in zip(texts, self.encode(texts, [language] * len(texts)), strict=True):
            starts.append(line.text.index(text, end))
            end = starts[-1] + len(text)
            parts.append(Part(line[starts[-1] : end], source))
        return parts, starts

    def _terms(self, text: str, language: str) -> list[Term]:
        if language not in self._glossaries:
            entries = self.options.glossary
            self._glossaries[language] = Glossary(
                (source, target)
                for source, target, its in entries
                if not (its and language) or base_language(its) == base_language(language)
            )
        return list(self._glossaries[language].find(text))


def _share_out(
    parts: list[Part], starts: list[int], spans: Sequence[Span], terms: list[Term]
) -> None:
    """Give each span and term to its part. A tag between two goes with the one that it is about."""
    owner = 0
    for span in spans:
        owner = max(owner, bisect_right(starts, span.start - span.closes) - 1)
        part = parts[owner]
        part.spans = [*part.spans, replace(span, start=span.start - starts[owner])]
    for term in terms:
        owner = bisect_right(starts, term.start) - 1
        part, offset = parts[owner], starts[owner]
        part.terms = [*part.terms, Term(term.start - offset, term.end - offset, term.target)]
