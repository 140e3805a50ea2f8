"""Putting spans and glossary terms into an output, where the model's attention says they belong."""

from collections.abc import Sequence

import numpy as np

from s2s.tasks.translate.alignment import Attention, Traced
from s2s.tasks.translate.glossary import Term, occurrences
from s2s.tasks.translate.parts import Part
from s2s.tasks.translate.spans import Span
from s2s.tasks.translate.tags import gap_with, tag_boundaries

REPLACE_SHARE = 0.25
"""The word that attends most to a stretch of the source is its translation, from this share."""
EXTEND_SHARE = 0.5
"""So are the words beside that one which attend this much, up to one for each source word."""

_SPACE, _EMPTY = Traced.untraced(" "), Traced.untraced("")


def restore(part: Part, attention: Attention, output: Traced) -> Traced:
    """`output` with every term, each span once, and the tags in order."""
    units = _Units(attention, output, part.forced)
    if not units.pieces:
        contents = [
            *(Traced.untraced(t.target) for t in part.terms),
            *(s.content for s in part.spans),
        ]
        return Traced.joined(piece for content in contents for piece in (_SPACE, content))[1:]
    hidden = [span for span in part.spans if span.stand_in]
    # What is already there comes first, so that nothing else takes it for its own translation.
    terms = [term for term in part.terms if not units.claim(term)]
    for span in [span for span in hidden if not units.replace_copy(span)]:
        units.replace(span.start, span.end, span.content)
    for term in terms:
        origins = [part.shown.origins[term.start]] * len(term.target)
        units.replace(term.start, term.end, Traced(term.target, origins))
    units.drop_copies({span.stand_in for span in hidden})
    return units.with_tags([span for span in part.spans if not span.stand_in])


def terms_in_place(terms: Sequence[Term], attention: Attention) -> bool:
    """Whether each term is what translates its source, and not an addition to what does."""
    units = _Units(attention, Traced.untraced(attention.output), "")
    for term in terms:
        found = units.translation(term.start, term.end)
        places = occurrences(term.target, attention.output)
        if not (found and any(set(found) <= set(place) for place in places)):
            return False
    return True


class _Units:
    """An output's words and marks, each with the space before it."""

    def __init__(self, attention: Attention, output: Traced, forced: str) -> None:
        self._attention, places = attention, attention.units
        self.pieces = [output[start:end] for start, end in places]
        ends = [0, *(end for _, end in places)]
        self.gaps = [output[end:start] for end, (start, _) in zip(ends, places, strict=False)]
        self.free = np.array([start >= len(forced) for start, _ in places], bool)
        """Whether a unit may be replaced."""
        self.inner = np.append(~self.free, False)
        """Whether the boundary before a unit is inside a term or the forced prefix."""
        self._claimed = np.zeros(len(places), bool)

    def claim(self, term: Term) -> bool:
        shares = self._shares(term.start, term.end)
        places = occurrences(term.target, self._attention.output)
        if not (places := [p for p in places if not self._claimed[p].any()]):
            return False
        best = max(places, key=lambda place: shares[place].mean())
        self.free[best], self._claimed[best], self.inner[best[1:]] = False, True, True
        return True

    def replace_copy(self, span: Span) -> bool:
        copies = self.free & [span.stand_in in piece.text for piece in self.pieces]
        if copies.any():
            unit = int(np.where(copies, self._shares(span.start, span.end), -1).argmax())
            self.pieces[unit], self.free[unit] = span.content, False
        return bool(copies.any())

    def translation(self, start: int, end: int) -> range:
        """The free units that translate this stretch of the source, if any do."""
        words = [piece.text[:1].isalnum() for piece in self.pieces]
        shares = np.append(self._shares(start, end) * self.free * words, 0)
        first = last = int(shares.argmax())
        if shares[first] < REPLACE_SHARE:
            return range(0)
        spare = len(self._attention.source[start:end].split()) - 1
        while True:
            unit = max(first - 1, last + 1, key=shares.__getitem__)
            if shares[unit] < EXTEND_SHARE:
                break
            spare -= bool(self.gaps[max(unit, first)].text)  # A script with no spaces has no count.
            if spare < 0:
                break
            first, last = min(first, unit), max(last, unit)
        return range(first, last + 1)

    def replace(self, start: int, end: int, content: Traced) -> None:
        """Put `content` in place of a stretch's translation, or where that would have been."""
        if found := self.translation(start, end):
            self.pieces[found[0]], self.free[found[0]] = content, False
            for unit in found[1:]:
                self._drop(unit)
            return
        shares = np.append(self._shares(start, end), -0.5)
        unit = int(np.where(self.inner, -1, shares).argmax())
        if unit == len(self.pieces):
            self.pieces[-1] = Traced.joined([self.pieces[-1], _SPACE, content])
        else:  # Before a word, or else before a full stop or the like.
            before = [] if self.gaps[unit].text or not unit else [_SPACE]
            spaced = self.gaps[unit].text or not unit or self.pieces[unit].text[:1].isalnum()
            after = [_SPACE] if spaced else []
            self.pieces[unit] = Traced.joined([*before, content, *after, self.pieces[unit]])
        self.free[min(unit, len(self.pieces) - 1)] = False

    def drop_copies(self, stand_ins: set[str]) -> None:
        for unit, piece in enumerate(self.pieces):
            if self.free[unit] and piece.text in stand_ins and piece.text.isalnum():
                self._drop(unit)

    def with_tags(self, tags: Sequence[Span]) -> Traced:
        gaps, boundaries = [*self.gaps, _EMPTY], tag_boundaries(tags, self._attention, self.inner)
        for unit in set(boundaries):
            here = [tag for tag, at in zip(tags, boundaries, strict=True) if at == unit]
            gaps[unit] = gap_with(here, gaps[unit], at_edge=unit in (0, len(self.pieces)))
        between = (piece for pair in zip(gaps, self.pieces, strict=False) for piece in pair)
        return Traced.joined([*between, gaps[-1]]).stripped()

    def _shares(self, start: int, end: int) -> np.ndarray:
        return self._attention.shares([start, end])[:, 0]

    def _drop(self, unit: int) -> None:
        self.pieces[unit] = self.gaps[unit] = _EMPTY
        self.free[unit] = False
