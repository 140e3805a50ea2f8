"""Keeping a beam varied and its memory bounded, however long the utterance."""

from s2s.search.ctc.hypotheses import end_run, mix
from s2s.search.ctc.jit import Record, kernel
from s2s.search.ngram.jit import Array, inlined

INTERVAL = 2
"""Frames between recombinations."""
HORIZON = 1024
"""Rivals that have not recombined after this many frames, or at most twice as many, are dropped."""


@inlined
def cleared(slots: Array, entries: int) -> int:
    """Empty a hash table for this many entries, and return its mask. It needs 4 slots for each."""
    size = 2
    while size < 2 * entries:
        size *= 2
    for slot in range(size):
        slots[slot] = -1
    return size - 1


@inlined
def find(slots: Array, keys: Array, mask: int, key: int, new: int) -> int:
    """The entry with this key. If there is none, it is `new`, which is added unless it is -1."""
    slot = key & mask
    while slots[slot] >= 0:
        if keys[slots[slot]] == key:
            return slots[slot]
        slot = slot + 1 & mask
    if new >= 0:
        slots[slot], keys[new] = new, key
    return new


@inlined
def recombine(
    beam: Array,
    rules: Record,
    counts: Record,
    links: Array,
    folds: Array,
    slots: Array,
    keys: Array,
) -> None:
    """Of histories whose leading hypotheses have the same future, keep the best alone.

    A history waits until the one before it has left the beam, as its sum may grow until then.
    So a beam that prunes nothing recombines nothing, and is exact.
    """
    size = counts.hypotheses
    groups, leaders, active = slots[-size:], slots[-2 * size : -size], slots[-3 * size : -2 * size]
    mask = cleared(slots, size)
    for i in range(size):
        group = groups[i] = find(slots, keys, mask, beam[i].history, i)
        if group == i or beam[i].score > beam[leaders[group]].score:
            leaders[group] = i
    for i in range(size):
        active[i] = groups[i] == i and find(slots, keys, mask, beam[i].before, -1) < 0
    mask = cleared(slots, size)
    for i in range(size):
        if not active[i]:
            continue
        one = beam[leaders[i]]
        future = mix(mix(mix(mix(one.word, 0), one.state), one.hot), one.label)
        first = find(slots, keys, mask, future, i)
        if first == i:
            continue
        # `active` now holds the group that leads among those with this future, plus 2.
        ahead = first if active[first] == 1 else active[first] - 2
        behind = i
        if one.score > beam[leaders[ahead]].score:
            ahead, behind, active[first] = i, ahead, i + 2
        winner, loser = beam[leaders[ahead]], beam[leaders[behind]]
        leaders[behind] = -1
        if winner.score - loser.score <= rules.fold_beam:
            fold = folds[counts.folds]
            counts.folds += 1
            fold.winner = end_run(winner, rules, counts, links)
            fold.loser = end_run(loser, rules, counts, links)
            fold.acoustic, fold.lm = loser.acoustic - winner.acoustic, loser.lm - winner.lm
            fold.bonus = loser.bonus - winner.bonus
    counts.hypotheses = 0
    for i in range(size):
        if leaders[groups[i]] >= 0:
            beam[counts.hypotheses] = beam[i]
            counts.hypotheses += 1


@inlined
def commit(beam: Array, counts: Record) -> None:
    """Keep only the hypotheses that were one with the best at the last horizon."""
    size, best = counts.hypotheses, 0
    for i in range(size):
        if beam[i].score > beam[best].score:
            best = i
    anchor, counts.hypotheses = beam[best].anchor, 0
    for i in range(size):
        if beam[i].anchor == anchor:
            beam[counts.hypotheses] = beam[i]
            beam[counts.hypotheses].anchor = i
            counts.hypotheses += 1


@kernel
def collect(
    beam: Array, links: Array, folds: Array, settle: bool, places: Array, settled: Array
) -> tuple[int, int]:
    """Drop the links that nothing needs. With `settle`, move out those that all hypotheses share.

    `places` is zeros, with one more than there are links. Returns how many stay and how many moved.
    """
    for i in range(len(beam)):
        places[beam[i].link + 1] += 1
    for i in range(len(folds)):
        places[folds[i].winner + 1] += 1
        places[folds[i].loser + 1] += 1
    for i in range(len(links) - 1, -1, -1):
        places[links[i].previous + 1] += places[i + 1]
    kept, moved, places[0] = 0, 0, -1
    for i in range(len(links)):
        users, places[i + 1] = places[i + 1], -1
        if settle and users == len(beam):
            settled[moved] = links[i]
            moved += 1
        elif users:
            links[kept] = links[i]
            links[kept].previous = places[links[kept].previous + 1]
            places[i + 1] = kept
            kept += 1
    for i in range(len(beam)):
        beam[i].link, beam[i].ended = places[beam[i].link + 1], -1
    for i in range(len(folds)):
        fold = folds[i]
        fold.winner, fold.loser = places[fold.winner + 1], places[fold.loser + 1]
    return kept, moved
