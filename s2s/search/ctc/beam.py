"""A stream of the beam search: its arrays, and the results that are read from them."""

import math
import threading
from functools import cached_property

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.frames import LINKS_PER_FRAME, search_frames
from s2s.search.ctc.histories import lattice_of, runs_in, trace
from s2s.search.ctc.hypotheses import COUNTS, FOLD, HYPOTHESIS, LINK, NO_WORDS, RULES
from s2s.search.ctc.labels import Settled
from s2s.search.ctc.lattice import with_alternatives
from s2s.search.ctc.options import DEFAULT_BEAM, CtcOptions
from s2s.search.ctc.recombination import collect
from s2s.search.ctc.results import Result
from s2s.search.ctc.trie import hotword_trie
from s2s.search.ctc.unknown import UNKNOWN_SHARE
from s2s.search.ctc.vocabulary import Vocabulary

MAX_FRAMES = 2**31 - 2

_END = np.zeros((1, 1), np.float32)
_FIRST_COUNTS = np.array([(0, 1, 0, 0)], COUNTS)


class Plan:
    """What the streams of one search share."""

    def __init__(self, vocabulary: Vocabulary, options: CtcOptions) -> None:
        self.vocabulary, self.options, self.labels = vocabulary, options, vocabulary.labels
        self.beam = options.beam or max(DEFAULT_BEAM, options.n_best)
        self.token_beam = min(options.token_beam, self.labels.size)
        spellings = [*self.labels.spaced(), b" "]  # One more label ends the utterance.
        default = options.hotword_weight
        phrases = {p: default if w is None else w for p, w in vocabulary.phrases.items()}
        self.tables = (
            np.frombuffer(b"".join(spellings), np.uint8).copy(),
            np.cumsum([0, *map(len, spellings)]),
            vocabulary.trie,
            hotword_trie(phrases),
            vocabulary.table,
            vocabulary.letters,
        )
        self.rules = self._rules(max(phrases.values(), default=0.0))
        self.first = np.zeros(self.beam, HYPOTHESIS)
        start = {"history": NO_WORDS, "state": vocabulary.start, "label": self.labels.blank}
        start |= {"letters": vocabulary.first_letters, "hot": 1, "link": -1, "ended": -1}
        for name, value in start.items():
            self.first[name] = value
        self._local = threading.local()

    def _rules(self, top_hotword: float) -> np.ndarray:
        vocabulary, options = self.vocabulary, self.options
        own = float(vocabulary.unigrams[vocabulary.unknown])
        unknown = max(own, math.log(UNKNOWN_SHARE)) - options.unknown_penalty * vocabulary.has_lm
        word_bonus = options.word_bonus * vocabulary.has_lm
        fold_beam = math.inf if options.n_best > 1 else options.lattice_beam
        values = {
            "threshold": options.beam_threshold,
            "lm_weight": options.lm_weight,
            "word_bonus": word_bonus,
            "unknown_shift": unknown - own,
            "unknown_ahead": unknown,
            "slack": max(word_bonus, 0) + max(top_hotword, 0),
            "fold_beam": fold_beam if options.alternatives else -1,
            "blank": self.labels.blank,
            "beam": self.beam,
            "token_beam": self.token_beam,
            "unknown": vocabulary.unknown,
            "end": vocabulary.end,
            "first_letters": vocabulary.first_letters,
            "closed": vocabulary.closed,
        }
        return np.array([tuple(values[name] for name in RULES.names or ())], RULES)

    @cached_property
    def best_alone(self) -> "Plan":
        """The same beam, with no record of what it recombines."""
        changes = {"beam": self.beam, "n_best": 1, "lattice": False}
        return Plan(self.vocabulary, self.options.model_copy(update=changes))

    def scratch(self) -> tuple[np.ndarray, ...]:
        """The arrays that a frame works in. Each thread has its own, so streams need none."""
        if not hasattr(self._local, "arrays"):
            most = self.beam * (self.token_beam + 1) + 1
            self._local.arrays = (
                np.empty(most, HYPOTHESIS),
                np.empty(4 * most, np.int32),
                np.empty(most, np.int64),
                np.empty(most, np.float64),
                np.empty(self.token_beam + 2, np.int64),
                np.empty(self.token_beam + 2, np.float32),
            )
        return self._local.arrays


class BeamStream:
    def __init__(self, plan: Plan, alternatives_within: float) -> None:
        self.plan, self.settled = plan, Settled(plan.labels)
        self._alternatives_within = alternatives_within
        self.counts = _copy(_FIRST_COUNTS)
        self.beam = _copy(plan.first)
        self.links = np.empty(LINKS_PER_FRAME * plan.beam + 256, LINK)
        self.folds = np.empty(plan.beam, FOLD)

    def feed(self, log_probs: np.ndarray) -> None:
        log_probs = self.plan.labels.checked(log_probs)
        if (frames := self.counts.item()[0] + len(log_probs)) > MAX_FRAMES:
            raise S2SError(f"an utterance may have {MAX_FRAMES:,} frames; start a new stream")
        if frames > self._alternatives_within and self.plan.options.alternatives:
            self.plan, self.counts["folds"] = self.plan.best_alone, 0
        while (done := self._search(log_probs, False, self.counts, self.beam)) < len(log_probs):
            log_probs = log_probs[done:]
            self._make_room()

    def best(self) -> Result:
        frames, size, links, _ = self.counts.item()
        one = self.beam[self.beam["score"][:size].argmax()]
        runs = trace(self.links[:links], int(one["link"]))
        if one["label"] != self.plan.labels.blank:
            runs.append((int(one["label"]), int(one["start"]), frames, float(one["peak"])))
        vocabulary = self.plan.vocabulary
        allowed = not vocabulary.closed or vocabulary.trie["link"][one["node"]] >= 0
        return self.settled.result(runs, *_scores(one), last_word=allowed)

    def finish(self) -> Result:
        # On copies, so that the stream may go on.
        while not self._search(_END, True, counts := _copy(self.counts), beam := _copy(self.beam)):
            self._make_room()
        frames, size, links, folds = counts.item()
        if size:
            finals = beam[:size]
            one = finals[finals["score"].argmax()]
            result = self.settled.result(trace(self.links[:links], int(one["link"])), *_scores(one))
        else:  # Every hypothesis is in the middle of a word of the lexicon.
            result = self.best()
            finals = self.beam[:0]
        options = self.plan.options
        if not options.alternatives:
            return result
        lattice = lattice_of(
            self.plan.labels, self.links[:links], self.folds[:folds], finals, frames - 1,
            options.lm_weight, result,
        )  # fmt: skip
        return with_alternatives(result, lattice, options)

    def _search(
        self, log_probs: np.ndarray, ending: bool, counts: np.ndarray, beam: np.ndarray
    ) -> int:
        plan, state = self.plan, (counts, beam, self.links, self.folds)
        return search_frames(log_probs, ending, plan.rules, plan.tables, state, plan.scratch())

    def _make_room(self) -> None:
        frames, size, links, folds = self.counts.item()
        settled, settle = np.empty(links, LINK), not self.plan.options.alternatives
        arrays = self.beam[:size], self.links[:links], self.folds[:folds]
        links, moved = collect(*arrays, settle, np.zeros(links + 1, np.int64), settled)
        self.settled.extend(runs_in(settled[:moved]))
        self.counts[0] = frames, size, links, folds
        self.links = _with_room(self.links, 2 * links + LINKS_PER_FRAME * self.plan.beam)
        self.folds = _with_room(self.folds, 2 * folds + self.plan.beam)


def _scores(one: np.void) -> tuple[float, float, float]:
    return float(one["score"]), float(one["acoustic"]), float(one["lm"])


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if len(array) >= size:
        return array
    return _copy(array, size + size // 2 - len(array))


def _copy(array: np.ndarray, more: int = 0) -> np.ndarray:
    """As bytes, since NumPy copies records field by field, ten times as slowly."""
    return np.frombuffer(bytearray(array.tobytes() + bytes(more * array.itemsize)), array.dtype)
