"""Lines to what the model reads: spans hidden, a prefix put first, and long lines in parts."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from s2s.errors import S2SError
from s2s.models.seq2seq import Seq2Seq
from s2s.search.ensemble import Ensemble
from s2s.tasks.translate.alignment import Traced
from s2s.tasks.translate.glossary import Glossary, Term
from s2s.tasks.translate.options import DecodeOptions
from s2s.tasks.translate.spans import Keeper, Span
from s2s.text.sentences import split_sentences, split_to_fit
from s2s.text.tokenizer import base_language

if TYPE_CHECKING:
    from s2s.tasks.translate.task import Translation

log = logging.getLogger(__name__)

MAX_TOKENS = 8192
"""Of a source that is taken whole, or a given target: attention's memory grows as their square."""
PROMPTED_LINE, PROMPTED_SENTENCE = 64, 256
"""A model that is prompted to translate, as T5 is, learnt that task on single sentences, and drops
most of a paragraph. So these stand in for the lengths that it was trained on."""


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


@dataclass(frozen=True, slots=True)
class Ask:
    """What is wanted of a line."""

    prefix: str
    language: str
    prompted: bool = False
    """Whether the prefix is the model's own prompt for that language."""


@dataclass
class Reader:
    task: "Translation"
    model: Ensemble[Seq2Seq]
    options: DecodeOptions
    _glossaries: dict[str, Glossary] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keeper = Keeper(self.options.keep) if self.options.keep else None
        self._warned = False

    def encode(self, texts: Sequence[str], asks: Sequence[Ask]) -> list[list[int]]:
        tokenizer = self.task.tokenizer
        prefixed = [ask.prefix + text for text, ask in zip(texts, asks, strict=True)]
        languages = [ask.language for ask in asks] if tokenizer.languages else None
        return tokenizer.encode_source(prefixed, languages)

    def take_apart(
        self, lines: Sequence[str], languages: Sequence[str]
    ) -> tuple[list[Traced], list[Ask]]:
        """Each line's text, and what is wanted of it."""
        pairs = [
            self._take_apart(self.traced(line), to)
            for line, to in zip(lines, languages, strict=True)
        ]
        return [text for text, _ in pairs], [ask for _, ask in pairs]

    def _take_apart(self, line: Traced, language: str) -> tuple[Traced, Ask]:
        """A line's own prompt is its prefix, unless another is given. With none, the language's."""
        tokenizer, prefix = self.task.tokenizer, self.options.prefix
        if not tokenizer.prompts:
            return line, Ask(prefix, language)
        _, size = typed = tokenizer.typed_prompt(line.text)
        if size and (not prefix or tokenizer.typed_prompt(prefix) == typed):
            prefix, line = line.text[:size] + " ", line[size:].stripped()
        prefix = prefix or tokenizer.prompt(language)
        asked = tokenizer.typed_prompt(prefix)[0]
        return line, Ask(prefix, asked or language, bool(asked))

    def traced(self, line: str) -> Traced:
        return Traced(line, range(len(line))).stripped()

    def room(self, source: Sequence[int]) -> int | None:
        """The most tokens that can be written for `source`: 0 or less if it is too long."""
        return 0 if len(source) > MAX_TOKENS else self.model.longest_output(len(source))

    def takes(self, source: Sequence[int]) -> bool:
        return (room := self.room(source)) is None or room > 0

    def read(
        self, lines: Sequence[str], languages: Sequence[str], forced: Sequence[str]
    ) -> list[list[Part]]:
        """Each line's parts. A line that is too long, and cannot be split, is still one part."""
        shown, asks = self.take_apart(lines, languages)
        spans: list[Sequence[Span]] = [()] * len(lines)
        if self._keeper:
            for n, (text, ask) in enumerate(zip(shown, asks, strict=True)):
                terms = [term.target for term in self._terms(text.text, ask.language)]
                shown[n], spans[n] = self._keeper.hide(text, " ".join([forced[n], *terms]))
        sources = self.encode([text.text for text in shown], asks)
        # The tokens of each prefix, which add nothing to how much there is to translate.
        prefixes = list({ask.prefix for ask in asks} - {""})
        extra = dict(
            zip(prefixes, map(len, self.task.tokenizer.encode_target(prefixes)), strict=True)
        )
        found = []
        for text, hidden, source, ask, opening in zip(
            shown, spans, sources, asks, forced, strict=True
        ):
            whole = Part(text, source if text.text.strip() else [])
            parts, starts = self._in_parts(whole, ask, extra.get(ask.prefix, 0))
            parts[0].forced = opening
            if hidden or self.options.glossary:
                _share_out(parts, starts, hidden, self._terms(text.text, ask.language))
            found.append(parts)
        return found

    def _in_parts(self, whole: Part, ask: Ask, extra: int) -> tuple[list[Part], list[int]]:
        """A model drops or repeats words in a source longer than those that it trained on."""
        size, usual = len(whole.source) - extra, self.task.lengths.source
        if (self.task.splits or ask.prompted) and not self.options.whole:
            line, sentence = (
                (PROMPTED_LINE, PROMPTED_SENTENCE) if ask.prompted else (usual, 2 * usual)
            )
            if whole.source and (size > line or not self.takes(whole.source)):
                return self._split(whole.shown, ask, sentence + extra)
        elif size > usual and self.takes(whole.source) and not self._warned:
            log.warning(
                "a line of %d tokens is taken whole; the model was trained on %d", size, usual
            )
            self._warned = True
        return [whole], [0]

    def _split(self, line: Traced, ask: Ask, longest: int) -> tuple[list[Part], list[int]]:
        ask = replace(ask, language=self.task.tokenizer.typed_tag(line.text)[0] or ask.language)

        def fits(text: str) -> bool:
            [source] = self.encode([text], [ask])
            return len(source) <= longest and self.takes(source)

        sentences = split_sentences(line.text)
        texts = [text for sentence in sentences for text in split_to_fit(sentence, fits)]
        parts, starts, end = [], [], 0
        for text, source in zip(texts, self.encode(texts, [ask] * len(texts)), strict=True):
            starts.append(line.text.index(text, end))
            end = starts[-1] + len(text)
            parts.append(Part(line[starts[-1] : end], source))
        return parts, starts

    def _terms(self, text: str, language: str) -> list[Term]:
        if language not in self._glossaries:
            entries = self.options.glossary
            if not language and len({base_language(its) for *_, its in entries if its}) > 1:
                raise S2SError("the glossary has several languages; name one with --target-lang")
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
