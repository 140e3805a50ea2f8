"""The beam search, on decoders whose probabilities are a seeded function of source and prefix."""

import itertools

import numpy as np
import pytest
import torch

from s2s.models.seq2seq import Prediction
from s2s.search import beam as beam_module
from s2s.search.beam import BeamSearch

START, END, SIZE = 0, 1, 5


def log_probs(source, prefix, end_bias=0.0):
    logits = np.random.default_rng([*source, 99, *prefix]).normal(size=SIZE) * 2
    logits[END] += end_bias
    return logits - np.logaddexp.reduce(logits)


class Decoder:
    def __init__(self, end_bias=0.0):
        self.rows, self.end_bias, self.most_rows = [], end_bias, 0

    def admit(self, sources):
        self.rows += [
            (part.tolist(), []) for part in sources.values.split(sources.lengths.tolist())
        ]

    def step(self, tokens):
        self.rows = [(s, [*p, t]) for (s, p), t in zip(self.rows, tokens.tolist(), strict=True)]
        self.most_rows = max(self.most_rows, len(self.rows))
        table = np.stack([log_probs(source, prefix, self.end_bias) for source, prefix in self.rows])
        return Prediction(torch.tensor(table).float(), torch.eye(SIZE))

    def select(self, rows):
        self.rows = [self.rows[row] for row in rows]


def search(sources, beam, limit, batch_rows=64, decoder=None):
    searcher = BeamSearch(beam, START, END, [START], batch_rows)
    return list(searcher.run(decoder or Decoder(), sources, [limit] * len(sources)))


def log_prob_of(source, tokens):
    return sum(log_probs(source, [START, *tokens[:i]])[token] for i, token in enumerate(tokens))


SOURCES = [[n] * (1 + n % 4) for n in range(30)]


def test_a_beam_that_holds_everything_is_exhaustive_search():
    outputs = [[*body, END] for n in (1, 2, 3) for body in itertools.product([2, 3, 4], repeat=n)]
    for source, found in zip(SOURCES, search(SOURCES, beam=120, limit=4), strict=True):
        best = max(outputs, key=lambda tokens: log_prob_of(source, tokens) / len(tokens))
        assert [*found.tokens, END] == best
        assert found.log_prob == pytest.approx(log_prob_of(source, best))


def test_a_beam_of_one_is_greedy_and_never_empty():
    for source, found in zip(SOURCES, search(SOURCES, beam=1, limit=100), strict=True):
        tokens = [2 + int(log_probs(source, [START])[2:].argmax())]
        while tokens[-1] != END:
            tokens.append(1 + int(log_probs(source, [START, *tokens])[1:].argmax()))
        assert found.tokens == tokens[:-1]


@pytest.mark.parametrize("batch_rows", [1, 7, 12, 40])
def test_results_and_their_order_do_not_depend_on_the_batch(batch_rows):
    decoder = Decoder()
    assert search(SOURCES, 3, 30, batch_rows, decoder) == search(SOURCES, 3, 30, batch_rows=1000)
    assert decoder.most_rows <= max(batch_rows, 3)


def test_long_sources_go_in_smaller_batches(monkeypatch):
    expected, decoder = search(SOURCES, 2, 30), Decoder()
    monkeypatch.setattr(beam_module, "MAX_SOURCE_TOKENS", 3)
    assert search(SOURCES, 2, 30, decoder=decoder) == expected
    assert decoder.most_rows <= 4


def test_an_output_that_never_ends_is_marked_as_cut():
    [found] = search([[7]], beam=2, limit=9, decoder=Decoder(end_bias=-100))
    assert (len(found.tokens), found.cut) == (9, True)
