"""Where an output's tags go, given where the source has them."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from s2s.tasks.translate.alignment import Attention, Traced
from s2s.tasks.translate.spans import Span

ENCLOSED_TOLL = 0.15
"""How much more a word must attend to an element's text than to its neighbours to go inside.
An article attends to its noun, for one."""

_BREAK = re.compile(r"/>$|^<(br|hr)\b", re.IGNORECASE)


def tag_boundaries(tags: Sequence[Span], attention: Attention, barred: np.ndarray) -> list[int]:
    """The unit of the output that each tag goes before, which is not a `barred` one.

    The tags cut the source into stretches. This cuts the output into as many, in the same order,
    so that each holds the most of the attention that its stretch of the source gets.
    """
    if not tags:
        return []
    source = attention.source
    bounds = np.clip([0, *(tag.start for tag in tags), len(source)], 0, len(source))
    enclosed = [False, *(tag.content.text.startswith("</") for tag in tags[1:]), False]
    gains = attention.shares(bounds) - ENCLOSED_TOLL * np.array(enclosed)
    never = 10.0 * len(gains)
    blank = [not source[start:end].strip() for start, end in pairwise(bounds)]
    gains[:, blank] = -never
    sums = np.vstack([np.zeros(len(blank)), gains.cumsum(0)])
    # The most that the stretches so far can gain if they end at each boundary, and how.
    best, starts = np.r_[0, np.full(len(gains), -np.inf)], []
    for stretch, is_blank in enumerate(blank):
        opened = best - sums[:, stretch]
        peaks = np.maximum.accumulate(opened)
        peak_places = np.maximum.accumulate(np.where(opened == peaks, np.arange(len(best)), 0))
        filled = np.r_[-np.inf, peaks[:-1]] + sums[:, stretch]
        empty = best - (enclosed[stretch] and not is_blank)  # An element should keep some text.
        starts.append(np.where(filled > empty, np.r_[0, peak_places[:-1]], np.arange(len(best))))
        best = np.maximum(filled, empty) - never * barred
    boundaries = [len(gains)]
    for start in starts[:0:-1]:
        boundaries.append(int(start[boundaries[-1]]))
    return boundaries[:0:-1]


def gap_with(tags: Sequence[Span], gap: Traced, at_edge: bool) -> Traced:
    """Tags that come between two units. Any space goes where the source has it."""
    spaced = [tag.spaced[0] for tag in tags] + [tags[-1].spaced[1]]
    if not (gap.text or at_edge):
        spaced = [False] * len(spaced)
    elif gap.text and not any(spaced) and not any(_BREAK.search(t.content.text) for t in tags):
        spaced[next((n for n, tag in enumerate(tags) if not tag.closes), len(tags))] = True
    spaces = [Traced.untraced(" " * space) for space in spaced]
    pairs = zip(spaces, (tag.content for tag in tags), strict=False)
    return Traced.joined([*(piece for pair in pairs for piece in pair), spaces[-1]])
