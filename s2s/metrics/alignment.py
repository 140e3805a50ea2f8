"""Which units of a hypothesis stand for which of its reference."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.ngrams import words

MAX_PAIRS = {"levenshtein": 10**11, "sclite": 10**8}
"""The most reference units times hypothesis units in one row."""

_SUBSTITUTION, _GAP = 4, 3


class Edit(NamedTuple):
    """A run of units that are `equal`, or each a `substitution`, `deletion` or `insertion`."""

    kind: str
    reference: Sequence[str]
    hypothesis: Sequence[str]


Aligner = Callable[[list[str], list[str]], list[Edit]]

_KINDS = {
    "equal": "equal",
    "substitute": "substitution",
    "delete": "deletion",
    "insert": "insertion",
}


def levenshtein(reference: list[str], hypothesis: list[str]) -> list[Edit]:
    """The fewest edits, by jiwer."""
    import jiwer  # Here, so that BLEU starts sooner.

    _check_size("levenshtein", reference, hypothesis)
    # It takes text, and functions that split it. The units are split already.
    transforms: Any = (lambda _: [reference], lambda _: [hypothesis])
    found = jiwer.process_words("", "", *transforms)
    return [
        Edit(
            _KINDS[chunk.type],
            reference[chunk.ref_start_idx : chunk.ref_end_idx],
            hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx],
        )
        for chunk in found.alignments[0]
    ]


def sclite(reference: list[str], hypothesis: list[str]) -> list[Edit]:
    """The cheapest edits at NIST's costs: 4 to substitute, 3 to insert or delete."""
    _check_size("sclite", reference, hypothesis)
    wanted, given = np.split(words([reference, hypothesis]).codes, [len(reference)])
    # Each cost is less that of deleting and inserting every unit so far, so gaps are free here.
    costs = np.zeros((len(wanted) + 1, len(given) + 1), np.int32)
    matched, substituted = -2 * _GAP, _SUBSTITUTION - 2 * _GAP
    for i, unit in enumerate(wanted):
        paired = costs[i, :-1] + np.where(given == unit, matched, substituted)
        costs[i + 1, 1:] = np.minimum.accumulate(np.minimum(paired, costs[i, 1:]))
    steps, i, j = [], len(wanted), len(given)
    while i or j:  # Ties go as in sclite: to a pair, then to an insertion.
        same = i and j and reference[i - 1] == hypothesis[j - 1]
        if i and j and costs[i, j] == costs[i - 1, j - 1] + (matched if same else substituted):
            kind, down, across = "equal" if same else "substitution", 1, 1
        elif j and costs[i, j] == costs[i, j - 1]:
            kind, down, across = "insertion", 0, 1
        else:
            kind, down, across = "deletion", 1, 0
        steps.append(Edit(kind, reference[i - down : i], hypothesis[j - across : j]))
        i, j = i - down, j - across
    runs = [(kind, list(run)) for kind, run in groupby(reversed(steps), lambda step: step.kind)]
    return [
        Edit(kind, [u for s in run for u in s.reference], [u for s in run for u in s.hypothesis])
        for kind, run in runs
    ]


def _check_size(aligner: str, reference: list[str], hypothesis: list[str]) -> None:
    if len(reference) * len(hypothesis) > MAX_PAIRS[aligner]:
        raise S2SError(
            f"a row of {len(reference):,} against {len(hypothesis):,} units is past the limit of "
            f"{MAX_PAIRS[aligner]:,} pairs for --align {aligner}; split it into shorter rows"
        )


ALIGNERS: dict[str, Aligner] = {"levenshtein": levenshtein, "sclite": sclite}
