"""A model as an automaton in one [rows, 3] int32 array, and the kernels over it.

A state is a context that matters to what follows, and its number is the row of its header:

    header   -2 - slots   log10 back-off      the state of its longest suffix
    slots    word or -1   log10 probability   the state after that word

The slots follow their header, so the usual context, with a word or two, is one cache line. A few
slots hold words from the highest down. More are a hash table in which higher words come first
along each probe (Amble and Knuth 1974), so that a miss ends as soon as a hit would. State 0 is the
empty context, with a slot for each word by id. Shorter contexts come first, and a header is last.
"""

import math

import numpy as np

from s2s.search.ngram.jit import Array, inlined, kernel

WORD, WEIGHT, NEXT = 0, 1, 2
ROOT, EMPTY, HEADER = 0, -1, -2
SCANNED = 4
"""A state with no more words than this has no hash table."""

_LN_10 = math.log(10)


def slots_for(words: np.ndarray) -> np.ndarray:
    return np.where(words > SCANNED, words + words // 2, words)


@inlined
def advance(table: Array, state: int, word: int) -> tuple[float, int]:
    """The natural log of the word's probability in a state, and the state after it.

    For kernels to call. Equal states have equal futures, so a search may merge them.
    """
    log10, state = _follow(table, state, word)
    return log10 * _LN_10, state


@inlined
def _follow(table: Array, state: int, word: int) -> tuple[float, int]:
    at, total = np.uint64(state), 0.0
    while at != ROOT:
        row = _place(table, at, word)
        if table[row, WORD] == word:
            return total + _weight(table, row), table[row, NEXT]
        total += _weight(table, at)
        at = np.uint64(table[at, NEXT])
    row = np.uint64(word + 1)
    return total + _weight(table, row), table[row, NEXT]


@inlined
def _place(table: Array, state: int, word: int) -> np.uint64:
    """The row where the word is or would go. Rows are unsigned, which Numba indexes faster."""
    one = np.uint64(1)
    slots = np.uint64(HEADER - table[state, WORD])
    first = row = np.uint64(state) + one
    if slots <= SCANNED:
        while table[row, WORD] > word:
            row += one
        return row
    row += np.uint64(np.uint32(word * 0x9E3779B1)) * slots >> np.uint64(32)
    while table[row, WORD] > word:
        row = row + one if row + one < first + slots else first
    return row


@inlined
def _weight(table: Array, row: int) -> np.float32:
    return np.int32(table[row, WEIGHT]).view(np.float32)


@kernel
def link(table: Array, states: Array, words: Array, log_probs: Array, targets: Array) -> None:
    """Add one order's n-grams, each to the state of its context, once lower orders are in.

    An n-gram's target is its own state, whose header gets its suffix here, or else -1.
    """
    for i in range(len(words)):
        state, word, log_prob, target = states[i], words[i], log_probs[i], targets[i]
        lower, suffix = _follow(table, table[state, NEXT], word)
        if np.isnan(log_prob):
            log_prob = np.float32(lower + _weight(table, state))
        if target < 0:
            target = suffix
        else:
            table[target, NEXT] = suffix
        weight = np.float32(log_prob).view(np.int32)
        while word != EMPTY:  # Each word that is pushed out goes in again.
            row = _place(table, state, word)
            table[row, WORD], word = word, table[row, WORD]
            table[row, WEIGHT], weight = weight, table[row, WEIGHT]
            table[row, NEXT], target = target, table[row, NEXT]


@kernel
def walk(table: Array, states: Array, offsets: Array, words: Array, log_probs: Array) -> None:
    """Advance each state, in place, over its own run of words."""
    for i in range(len(states)):
        state = states[i]
        for at in range(offsets[i], offsets[i + 1]):
            log_probs[at], state = advance(table, state, words[at])
        states[i] = state


@kernel
def spread(table: Array, states: Array, log_probs: Array) -> None:
    """Fill [states, vocabulary] with each word's log-probability, from the longest context down."""
    for i in range(len(states)):
        state, total, out = states[i], 0.0, log_probs[i]
        for column in range(len(out)):
            out[column] = np.nan
        while True:
            for row in range(state + 1, state + 1 + HEADER - table[state, WORD]):
                word = table[row, WORD]
                if word != EMPTY and np.isnan(out[word]):
                    out[word] = (total + _weight(table, row)) * _LN_10
            if state == ROOT:
                break
            total += _weight(table, state)
            state = table[state, NEXT]


@kernel
def is_sound(table: Array, vocab_size: int) -> bool:
    """Whether every query stays inside the table, and ends."""
    last, state = len(table) - 1, 0
    if last <= vocab_size or table[ROOT, WORD] != HEADER - vocab_size:
        return False
    while state < last:
        slots, spare = HEADER - table[state, WORD], 0
        if slots < 0 or state + slots >= last or table[state, NEXT] >= max(state, 1):
            return False
        for row in range(state, state + slots + 1):
            word, target = table[row, WORD], table[row, NEXT]
            if word == EMPTY and state != ROOT:
                spare += 1
                continue
            if not 0 <= target < last or table[target, WORD] > HEADER:
                return False
            if row > state and not 0 <= word < vocab_size:
                return False
        if state != ROOT and slots > SCANNED and not spare:
            return False
        state += slots + 1
    return table[last, WORD] == HEADER
