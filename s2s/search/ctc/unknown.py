"""How likely a spelling is, for a word that the language model lacks."""

from collections.abc import Sequence

import numpy as np

from s2s.search.ngram.estimate import Counter, estimate
from s2s.search.ngram.model import NgramModel

UNKNOWN_SHARE = 0.05
"""Unknown words, taken together, are at least this likely."""
ORDER = 5

_START = 256
_MAX_WORDS = 50_000


def spelling_model(words: Sequence[bytes]) -> tuple[NgramModel, int]:
    """A model of the bytes of a word and the space after it, and its first state.

    Each word counts once, as unknown words are spelt like rare ones.
    """
    words = words[:: len(words) // _MAX_WORDS + 1]
    counter = Counter(ORDER, _START)
    text = np.frombuffer(b" ".join(words) + b" ", np.uint8).astype(np.int32)
    counter.add(text, np.array([len(word) + 1 for word in words]))
    model = NgramModel.build(estimate(counter.drain(_START + 1), [_START], warn=False).orders)
    return model, model.after([_START])
