"""Putting hidden spans into an output, where the model's attention says that they belong."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from s2s.tasks.translate.alignment import Attention, Traced
from s2s.tasks.translate.spans import Span

REPLACE_SHARE = 0.3
"""With no copy of a stand-in, the word that attends to it most is taken for its translation, if
it attends this much."""
EXTEND_SHARE = 0.5
"""So are the words beside that one which attend this much."""

_SPACE = Traced.untraced(" ")


def restore(
    source: str, spans: Sequence[Span], attention: Attention, output: Traced, fixed: Sequence[str]
) -> Traced:
    """`output` with each span once, and the tags in order. The texts in `fixed` stay in it."""
    units = _Units(attention, output, fixed)
    hidden = [span for span in spans if span.stand_in]
    if not units.pieces:
        return Traced.joined(piece for span in spans for piece in (_SPACE, span.content))[1:]
    # Copies first, so that no other span takes one for its own translation.
    for span in [span for span in hidden if not units.replace_copy(span)]:
        units.replace_translation(span)
    units.drop_copies({span.stand_in for span in hidden})
    tags = [span for span in spans if not span.stand_in]
    return units.with_tags(tags, _boundaries(source, tags, attention, units.inner))


class _Units:
    """An output's words and marks, each with the space before it."""

    def __init__(self, attention: Attention, output: Traced, fixed: Sequence[str]) -> None:
        self._attention, places = attention, attention.units
        self.pieces = [output[start:end] for start, end in places]
        ends = [0, *(end for _, end in places)]
        self.gaps = [output[end:start] for end, (start, _) in zip(ends, places, strict=False)]
        self.free = np.ones(len(places), bool)
        self.inner = np.zeros(len(places) + 1, bool)
        """Whether the boundary before each unit lies inside a fixed text."""
        for text in filter(None, fixed):
            for match in re.finditer(re.escape(text), output.text):
                for unit, (start, end) in enumerate(places):
                    self.free[unit] &= end <= match.start() or match.end() <= start
                    self.inner[unit] |= match.start() < start < match.end()

    def replace_copy(self, span: Span) -> bool:
        copies = self.free & [span.stand_in in piece.text for piece in self.pieces]
        if copies.any():
            unit = int(np.where(copies, self._shares(span), -1).argmax())
            self.pieces[unit], self.free[unit] = span.content, False
        return bool(copies.any())

    def replace_translation(self, span: Span) -> None:
        shares = self._shares(span)
        open_shares = shares * self.free * [piece.text[:1].isalnum() for piece in self.pieces]
        unit = int(open_shares.argmax())
        if open_shares[unit] < REPLACE_SHARE:
            unit = int(np.where(self.inner[:-1], -1, shares).argmax())
            if not self.pieces[unit].text[:1].isalnum() and unit and not self.gaps[unit].text:
                added = [_SPACE, span.content, self.pieces[unit]]  # Before a full stop or the like.
            else:
                added = [span.content, _SPACE, self.pieces[unit]]
            self.pieces[unit], self.free[unit] = Traced.joined(added), False
            return
        first = last = unit
        while first and open_shares[first - 1] >= EXTEND_SHARE:
            first -= 1
        while last + 1 < len(shares) and open_shares[last + 1] >= EXTEND_SHARE:
            last += 1
        self.pieces[first], self.free[first] = span.content, False
        for unit in range(first + 1, last + 1):
            self._drop(unit)

    def drop_copies(self, stand_ins: set[str]) -> None:
        for unit in np.flatnonzero(self.free & [piece.text in stand_ins for piece in self.pieces]):
            self._drop(int(unit))

    def with_tags(self, tags: Sequence[Span], boundaries: Sequence[int]) -> Traced:
        gaps = [*self.gaps, _SPACE[:0]]
        for unit, pairs in groupby(zip(boundaries, tags, strict=True), lambda pair: pair[0]):
            at_edge = unit in (0, len(self.pieces))
            gaps[unit] = _gap_with([tag for _, tag in pairs], gaps[unit], at_edge)
        between = (piece for pair in zip(gaps, self.pieces, strict=False) for piece in pair)
        return Traced.joined([*between, gaps[-1]]).stripped()

    def _shares(self, span: Span) -> np.ndarray:
        return self._attention.shares([span.start, span.start + len(span.stand_in)])[:, 0]

    def _drop(self, unit: int) -> None:
        self.pieces[unit] = self.gaps[unit] = _SPACE[:0]
        self.free[unit] = False


def _gap_with(tags: Sequence[Span], gap: Traced, at_edge: bool) -> Traced:
    """Tags that come between two units. Any space goes where the source has it."""
    spaced = [tag.spaced[0] for tag in tags] + [tags[-1].spaced[1]]
    if not (gap.text or at_edge):
        spaced = [False] * len(spaced)
    elif gap.text and not any(spaced) and all(_is_paired(tag) for tag in tags):
        spaced[next((n for n, tag in enumerate(tags) if not tag.closes), len(tags))] = True
    pieces = []
    for space, tag in zip(spaced, tags, strict=False):
        pieces += [_SPACE] * space + [tag.content]
    return Traced.joined(pieces + [_SPACE] * spaced[-1])


def _is_paired(tag: Span) -> bool:
    return not re.search(r"/>$|^<(br|hr)\b", tag.content.text, re.IGNORECASE)


def _boundaries(
    source: str, tags: Sequence[Span], attention: Attention, inner: np.ndarray
) -> list[int]:
    """The unit that each tag goes before.

    The tags cut the source into stretches. This cuts the output into as many, in the same order,
    so that each holds the most of the attention that its stretch of the source gets.
    """
    if not tags:
        return []
    bounds = np.clip([0, *(tag.start for tag in tags), len(source)], 0, len(source))
    shares = attention.shares(bounds)
    # A unit counts for more in a short stretch, which a reordering would otherwise leave empty.
    gains = shares**2 / np.sqrt(shares.sum(0) + 1e-9) + 1e-6
    blank = [not source[start:end].strip() for start, end in pairwise(bounds)]
    gains[:, blank] = -len(gains)
    sums = np.vstack([np.zeros(len(blank)), gains.cumsum(0)])
    # best[stretch][boundary]: the most that the stretches up to this one gain, if it ends there.
    best = [sums[:, 0] - inner * len(gains)]
    for stretch in range(1, len(tags)):
        reach = np.maximum.accumulate(best[-1] - sums[:, stretch])
        best.append(reach + sums[:, stretch] - inner * len(gains))
    boundaries = [len(gains)]
    for stretch in range(len(tags), 0, -1):
        boundaries.append(
            int((best[stretch - 1] - sums[:, stretch])[: boundaries[-1] + 1].argmax())
        )
    return boundaries[:0:-1]
