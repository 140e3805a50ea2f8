"""The kernel that takes a beam through frames: prefix beam search (Hannun et al. 2014)."""

import math

import numpy as np

from s2s.search.ctc.hypotheses import Tables, end_run, extend, mix
from s2s.search.ctc.jit import Record, kernel
from s2s.search.ctc.recombination import HORIZON, INTERVAL, cleared, commit, find, recombine
from s2s.search.ctc.trie import SPACE
from s2s.search.ngram.jit import Array, inlined

LINKS_PER_FRAME = 2
"""The most that a frame adds, for each place in the beam."""

_HALF = math.log(0.5)
_FLOOR = -1e4  # For the blank, so that some hypothesis always lives.


@kernel
def search_frames(
    log_probs: Array,
    ending: bool,
    all_rules: Array,
    tables: Tables,
    state: tuple[Array, ...],
    scratch: tuple[Array, ...],
) -> int:
    """Returns how many frames there was room for. With `ending`, a frame ends the utterance."""
    all_counts, beam, links, folds = state
    candidates, slots, keys, values, labels, scores = scratch
    rules, counts = all_rules[0], all_counts[0]
    for frame in range(len(log_probs)):
        if counts.links + LINKS_PER_FRAME * rules.beam > len(
            links
        ) or counts.folds + rules.beam > len(folds):
            return frame
        if ending:
            tried, labels[0], scores[0] = 1, len(tables[1]) - 2, 0.0
        else:
            tried = _likeliest(log_probs[frame], rules, labels, scores)
        live = beam[: counts.hypotheses]
        if ending or tried > 1 or not _wait(live, rules, scores[0]):
            made = _expand(
                live, labels[:tried], scores, ending, counts.frames, rules, tables,
                candidates, slots, keys,
            )  # fmt: skip
            kept = _prune(candidates[:made], rules, values)
            for i in range(kept):
                one, source = candidates[i], beam[candidates[i].source]
                if one.label != source.label:
                    one.link = end_run(source, rules, counts, links)
            for i in range(kept):
                beam[i] = candidates[i]
            counts.hypotheses = kept
        counts.frames += 1
        if counts.frames % INTERVAL == 0 and counts.hypotheses > 1 and not ending:
            recombine(beam, rules, counts, links, folds, slots, keys)
        if counts.frames % HORIZON == 0 and not ending:
            commit(beam, counts)
    return len(log_probs)


@inlined
def _likeliest(row: Array, rules: Record, labels: Array, scores: Array) -> int:
    """The labels to try, from the best. The blank is always among them."""
    count, top = 0, row[rules.blank]
    if top < _HALF:  # Or no other label can be likelier.
        for label in range(len(row)):
            top = max(top, row[label])
    least = max(top - rules.threshold, _FLOOR)
    for label in range(len(row)):
        if row[label] > least and label != rules.blank:
            _insert(labels, scores, count, label, row[label])
            count = min(count + 1, rules.token_beam)
            if count == rules.token_beam:
                least = scores[count - 1]
    _insert(labels, scores, count, rules.blank, max(row[rules.blank], np.float32(_FLOOR)))
    return count + 1


@inlined
def _wait(beam: Array, rules: Record, log_prob: float) -> bool:
    """Take a frame that holds only a blank, if it changes nothing but the scores."""
    for i in range(len(beam)):
        if beam[i].label != rules.blank:
            return False
    for i in range(len(beam)):
        beam[i].acoustic += log_prob
        beam[i].score += log_prob
    return True


@inlined
def _insert(labels: Array, scores: Array, at: int, label: int, score: float) -> None:
    while at and scores[at - 1] < score:
        labels[at], scores[at] = labels[at - 1], scores[at - 1]
        at -= 1
    labels[at], scores[at] = label, score


@inlined
def _expand(
    beam: Array,
    labels: Array,
    scores: Array,
    ending: bool,
    frame: int,
    rules: Record,
    tables: Tables,
    candidates: Array,
    slots: Array,
    keys: Array,
) -> int:
    """Follow each hypothesis by each label, and sum those that come to the same."""
    spelt, offsets = tables[0], tables[1]
    mask, made, cutoff = cleared(slots, len(beam) * len(labels)), 0, -np.inf
    for j in range(len(labels)):
        label, log_prob, slack = labels[j], scores[j], rules.slack
        for at in range(offsets[label], offsets[label + 1]):
            if spelt[at] == SPACE:  # A word's end may repay much of its look-ahead.
                slack = np.inf
        for i in range(len(beam)):
            source = beam[i]
            if source.score + log_prob + slack < cutoff:
                continue
            candidates[made] = source
            one = candidates[made]
            one.acoustic += log_prob
            one.score += log_prob
            if label == source.label:
                one.peak = max(one.peak, log_prob)
            else:
                one.label, one.start, one.peak = label, frame, log_prob
                if label != rules.blank and not extend(one, label, ending, rules, tables):
                    continue
            if one.score < cutoff:
                continue
            cutoff = max(cutoff, one.score - rules.threshold)
            one.source, one.ended, one.strongest = i, -1, one.score
            same = find(slots, keys, mask, mix(mix(one.history, one.word), label), made)
            if same == made:
                made += 1
                continue
            other = candidates[same]
            total = max(one.score, other.score) + math.log1p(
                math.exp(-abs(one.score - other.score))
            )
            if one.strongest > other.strongest:
                candidates[same] = one
            other.acoustic += total - other.score
            other.score = total
    return made


@inlined
def _prune(candidates: Array, rules: Record, values: Array) -> int:
    """Move those that stay to the front."""
    best = 0
    for i in range(len(candidates)):
        values[i] = candidates[i].score
        if values[i] > values[best]:
            best = i
    cutoff, ties = values[best] - rules.threshold, rules.beam
    if len(candidates) > rules.beam:
        cutoff = max(cutoff, _select(values[: len(candidates)], rules.beam - 1))
        for i in range(rules.beam):
            ties -= values[i] > cutoff
    kept = 0
    for i in range(len(candidates)):
        score = candidates[i].score
        if score > cutoff or (score == cutoff and ties > 0):
            ties -= score == cutoff
            candidates[kept] = candidates[i]
            kept += 1
    return kept


@inlined
def _select(values: Array, rank: int) -> float:
    """The value of this rank from the top, with none lower left before it (Hoare 1961)."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]
