"""Which training rows go to a missing split: whole speakers, if there are enough of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from s2s.corpora.hashes import NO_HASHES, HashSet, hash_texts, wanted_rows

OVERSHOOT = 1.6
"""A split may be this many times larger or smaller than was aimed at, to have whole speakers."""
SMALLEST_CLASS = 5
"""One of fewer clips gives none up."""
FEW_TEXTS = 50
"""A corpus of no more, such as the digits, needs each of them in training."""

BY_SPEAKER, BY_RECORDING, BY_CLIP, BY_TEXT = "speaker", "recording", "clip", "text"


class HeldOut(NamedTuple):
    by: str
    units: np.ndarray
    """Each row's hash: that of its speaker, its recording, its text or its audio."""
    splits: Mapping[str, HashSet]


def hold_out(
    rows: pa.Table, recordings: Sequence[str], splits: Sequence[str], size: int | None
) -> HeldOut:
    """`rows` has audio and speakers, and for classes a third column, whose values stay in train."""
    clips, speakers = hash_texts(rows[0].combine_chunks()), rows[1].to_pylist()
    labels = hash_texts(rows[2].combine_chunks()) if rows.num_columns > 2 else None
    _, firsts, places = np.unique(clips, return_index=True, return_inverse=True)
    wanted = wanted_rows(size, len(clips), len(clips) // (len(splits) + 1))
    levels = {}
    if any(speakers):
        levels[BY_SPEAKER] = [own or it for own, it in zip(speakers, recordings, strict=True)]
    if len(set(recordings)) < len(firsts):
        levels[BY_RECORDING] = list(recordings)
    for by, names in levels.items():
        units = hash_texts(pa.array(names))[firsts[places]]  # Copies of a clip stay together.
        taken = _take(units, splits, wanted)
        held = [np.isin(units, it) for it in taken.values()]
        kept = ~np.any(held, axis=0)
        fits = all(OVERSHOOT * it.sum() >= wanted for it in held)
        if fits and (labels is None or np.isin(labels, labels[kept]).all()):
            return HeldOut(by, units, {split: HashSet([it]) for split, it in taken.items()})
    parts = [_take(clips, splits, wanted)]
    if labels is not None and size is None:
        parts = _from_each_class(clips, labels, splits, wanted) or parts
    return HeldOut(BY_CLIP, clips, {it: HashSet(part[it] for part in parts) for it in splits})


def hold_out_texts(rows: pa.Table, splits: Sequence[str], size: int | None) -> HeldOut:
    """For a voice, which must have heard every speaker. `rows` has audio, speakers and texts."""
    clips, speakers, texts = (hash_texts(column.combine_chunks()) for column in rows.columns)
    by, units = (BY_TEXT, texts) if len(set(texts)) > FEW_TEXTS else (BY_CLIP, clips)
    kept = units[np.unique(speakers, return_index=True)[1]]
    wanted = wanted_rows(size, len(units), len(units) // (len(splits) + 1))
    taken = _take(units[~np.isin(units, kept)], splits, wanted)
    return HeldOut(by, units, {split: HashSet([it]) for split, it in taken.items()})


def _take(units: np.ndarray, splits: Sequence[str], wanted: int) -> dict[str, np.ndarray]:
    """For each split, units in the order of their hashes, passing over those too large for it."""
    free = dict(zip(*(it.tolist() for it in np.unique(units, return_counts=True)), strict=True))
    taken = dict.fromkeys(splits, NO_HASHES)
    for split in splits:
        chosen, rows = [], 0
        for unit, count in free.items():
            if rows >= wanted:
                break
            if rows + count <= OVERSHOOT * wanted:
                chosen.append(unit)
                rows += count
        taken[split] = np.array(chosen, np.uint64)
        for unit in chosen:
            del free[unit]
    return taken


def _from_each_class(
    clips: np.ndarray, labels: np.ndarray, splits: Sequence[str], wanted: int
) -> list[dict[str, np.ndarray]]:
    classes = defaultdict(list)
    for clip, label in zip(clips.tolist(), labels.tolist(), strict=True):
        classes[label].append(clip)
    return [
        _take(np.array(own, np.uint64), splits, max(round(wanted * len(own) / len(clips)), 1))
        for own in classes.values()
        if len(own) >= SMALLEST_CLASS
    ]
