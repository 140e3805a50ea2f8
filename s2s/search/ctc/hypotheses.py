"""The beam search's records, and how a hypothesis takes one more label.

A hypothesis is a text and the last frame's label, and sums every alignment and every sequence of
labels that gives those two. Texts are told apart by 64-bit hashes.
"""

import numpy as np

from s2s.search.ctc.jit import Record
from s2s.search.ctc.trie import SPACE, child, follow
from s2s.search.ngram.jit import Array, inlined
from s2s.search.ngram.table import advance


def _record(**kinds: str) -> np.dtype:
    return np.dtype([(name, kind) for kind in kinds for name in kinds[kind].split()], align=True)


HYPOTHESIS = np.dtype(
    [
        ("score", "f8"),  # What ranks it: the three below, and what is lent to its open word.
        ("acoustic", "f8"),
        ("lm", "f8"),  # Unweighted, of its whole words.
        ("bonus", "f8"),  # For those words, and for whole hotwords.
        ("strongest", "f8"),  # The score of the largest term in this frame's sum.
        ("history", "i8"),  # The hash of its whole words.
        ("before", "i8"),  # The same before the label that ended the last of them.
        ("word", "i8"),  # The hash of its open word, or 0.
        ("spelling", "f4"),  # The log-probability of those bytes, as an unknown word's.
        ("letters", "i4"),  # The state after them in the model of spellings, if there is one.
        ("node", "i4"),  # Their place among the known words, or -1.
        ("hot", "i4"),  # Its place among the hotwords.
        ("state", "i4"),  # The language model's.
        ("label", "i4"),
        ("start", "i4"),  # The frame in which this run of the label began.
        ("peak", "f4"),  # The label's highest log-probability in the run.
        ("link", "i4"),  # The run before, in the strongest alignment, or -1.
        ("source", "i4"),  # The hypothesis of the last frame that it came from.
        ("ended", "i4"),  # The link that was made for this run in this frame, or -1.
        ("anchor", "i4"),  # Its ancestor's place in the beam at the last horizon.
    ],
    align=True,
)
LINK = _record(f8="acoustic lm bonus", i4="previous label start end", f4="peak")
"""A run of a label that has ended, with its hypothesis's scores then."""
FOLD = _record(f8="acoustic lm bonus", i4="loser winner")
"""The last links of two recombined hypotheses, and the loser's scores less the winner's."""
NO_WORDS = 0x6A09E667F3BCC908
"""The hash of an empty history. It is arbitrary, but no word's hash must lead to it."""
COUNTS = _record(i8="frames hypotheses links folds")
RULES = _record(
    f8="threshold lm_weight word_bonus unknown_shift unknown_ahead slack fold_beam",
    i8="blank beam token_beam unknown end first_letters closed",
)
"""`slack` bounds what a label can gain within a word. Folds within `fold_beam` are recorded."""

Tables = tuple[Array, ...]
"""The labels' bytes and their offsets, the words, the hotwords, and n-grams of words and bytes."""


@inlined
def mix(hash_: int, value: int) -> int:
    hash_ = (hash_ ^ value) * 0x2545F4914F6CDD1D + 0x1B873593
    return hash_ ^ (hash_ >> 32 & 0xFFFFFFFF)


@inlined
def extend(one: Record, label: int, ending: bool, rules: Record, tables: Tables) -> bool:
    """Spell a label and score the result. False if the lexicon forbids it."""
    spelt, offsets, words, hotwords, ngrams, letters = tables
    history = one.history
    for at in range(offsets[label], offsets[label + 1]):
        byte = np.int64(spelt[at])
        if byte == SPACE and one.word == 0:
            continue
        if one.letters >= 0:
            log_prob, one.letters = advance(letters, one.letters, np.int32(byte))
            one.spelling += log_prob
        if byte != SPACE:
            one.word = mix(one.word, byte)
            if one.node >= 0:
                one.node = child(words, one.node, byte)
            if one.node < 0 and rules.closed:
                return False
        elif not _end_word(one, rules, words, ngrams):
            return False
        if len(hotwords) > 3:
            one.hot = follow(hotwords, one.hot, byte)
            one.bonus += hotwords[one.hot].gain
    if one.history != history:
        one.before = history
    if ending:
        one.lm += advance(ngrams, one.state, np.int32(rules.end))[0]
        one.hot = 0
    lm, bonus = one.lm, one.bonus + hotwords[one.hot].ahead
    if one.word != 0:
        lm += words[one.node].ahead if one.node >= 0 else rules.unknown_ahead + one.spelling
        bonus += rules.word_bonus
    one.score = one.acoustic + rules.lm_weight * lm + bonus
    return True


@inlined
def _end_word(one: Record, rules: Record, words: Array, ngrams: Array) -> bool:
    id_, name, extra = rules.unknown, one.word, rules.unknown_shift + one.spelling
    if one.node >= 0 and words[one.node].link >= 0:
        known = words[one.node]
        id_, name, extra = known.link, known.name, known.gain
    elif rules.closed:
        return False
    log_prob, one.state = advance(ngrams, one.state, np.int32(id_))
    one.lm += log_prob + extra
    one.bonus += rules.word_bonus
    one.history = mix(one.history, name)
    one.word, one.node, one.spelling, one.letters = 0, 0, 0.0, rules.first_letters
    return True


@inlined
def end_run(one: Record, rules: Record, counts: Record, links: Array) -> int:
    """The link that holds all of a hypothesis's labels."""
    if one.label == rules.blank:
        return one.link
    if one.ended < 0:
        one.ended, link = counts.links, links[counts.links]
        counts.links += 1
        link.previous, link.label, link.peak = one.link, one.label, one.peak
        link.start, link.end = one.start, counts.frames
        link.acoustic, link.lm, link.bonus = one.acoustic, one.lm, one.bonus
    return one.ended
