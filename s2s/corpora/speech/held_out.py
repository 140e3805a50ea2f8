"""Which training utterances go to a missing split: whole speakers, if there are enough of them."""

from collections.abc import Mapping, Sequence

import numpy as np

from s2s.corpora.hashes import HashSet, wanted_rows

OVERSHOOT = 1.6
"""A split may be this many times the size that was aimed at, so that it ends with a whole unit."""


def hold_out_units(
    units: np.ndarray, splits: Sequence[str], size: int | None, strict: bool = True
) -> Mapping[str, HashSet] | None:
    """Whole units for each split, in the order of their hashes. `units` has each row's hash.

    If `strict`, None says that they are too large to make splits of about the right size.
    """
    distinct, counts = np.unique(units, return_counts=True)
    wanted = wanted_rows(size, len(units))
    wanted = min(wanted, len(units) // (len(splits) + 1))
    free, held = dict(zip(distinct.tolist(), counts.tolist(), strict=True)), {}
    for split in splits:
        taken, rows = [], 0
        for unit, count in free.items():
            if rows >= wanted:
                break
            if rows + count <= OVERSHOOT * wanted:
                taken.append(unit)
                rows += count
        if strict and rows * OVERSHOOT < wanted:
            return None
        for unit in taken:
            del free[unit]
        held[split] = HashSet([np.array(taken, np.uint64)])
    return held
