"""Training language models: running text, carried state and the sampled softmax."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import last_weights, log_of

import s2s as api
from s2s.models.seq2seq import Prediction
from s2s.training.batches import Position, Update
from s2s.training.candidates import chances, with_candidates
from s2s.training.config import TrainConfig
from s2s.training.streams import stream_updates

SMALL = {"model.width": 16, "model.hidden": 32, "batch_tokens": 128, "window": 8, "dropout": 0.1}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=40),
    batch=st.integers(1, 100),
    window=st.integers(1, 20),
    chunk=st.integers(1, 9),
)
def test_each_epoch_predicts_every_token_once_after_the_one_before_it(
    lengths, batch, window, chunk
):
    total, numbers = sum(lengths), itertools.count()
    table = pa.table({"ids": [list(itertools.islice(numbers, n)) for n in lengths]})
    table, task = pa.Table.from_batches(table.to_batches(chunk)), SimpleNamespace(columns=["ids"])
    config = TrainConfig(batch_tokens=batch, window=window)
    plan, taken = stream_updates(task, lambda _: table, config, Position()), []
    while not taken or taken[-1].after.epoch < 2:
        taken.append(next(plan))
    ends, predicted = {}, []
    for rows in (update.rows.to_pylist() for update in taken):
        for row in rows:
            ids = row["ids"]
            assert ids[1:] == [(token + 1) % total for token in ids[:-1]]
            assert len(ids) <= window + 1
            assert not row["continues"] or ends.get(row["stream"], ids[0]) == ids[0]
            predicted += ids[1:]
        ends = {row["stream"]: row["ids"][-1] for row in rows}
    assert sorted(predicted[:total]) == sorted(predicted[total:]) == list(range(total))
    resumed = stream_updates(task, lambda _: table, config, taken[0].after)
    assert next(resumed).rows == taken[1].rows


def test_the_best_model_for_the_sampled_softmax_is_the_true_one():
    """Here one context makes a rare token likely. At the truth, the gradient averages to zero."""
    random, size = np.random.default_rng(0), 200
    counts = (5000 / np.arange(1, size + 1)).astype(int)
    assert chances(counts, 20).sum() == pytest.approx(20)
    table = pa.table({"ids": [np.repeat(np.arange(size), counts)]})
    truth = 0.7 * counts / counts.sum() + 0.3 * (np.arange(size) == 150)
    plan = (Update(None, None, Position(batch=step)) for step in range(400))
    logits, gradient = torch.tensor(np.log(truth)).float()[:, None].requires_grad_(), 0
    for update in with_candidates(plan, table, size, TrainConfig(softmax_samples=20)):
        targets = torch.from_numpy(random.choice(size, 200, p=truth))
        loss = Prediction(torch.ones(200, 1), logits).loss(targets, 0.0, update.candidates)[0]
        gradient += torch.autograd.grad(loss, logits)[0] / (200 * 400)
    assert gradient.abs().max() < 0.015


@pytest.mark.parametrize("model", ["lstm", "gru", "rnn"])
def test_a_carried_state_remembers_past_the_window(counting, model):
    """With windows of two tokens, only the state can know the word after the end of a line."""
    settings = SMALL | {"window": 2, "dropout": 0, "learning_rate": 0.02}
    run = api.train(counting, model=model, settings=settings, max_steps=200)
    running, apart = (
        api.score(api.decode(run, context=context))[0]["perplexity"]
        for context in ("running", "line")
    )
    # Only a line's length is left to guess, for which 4 ** (1 / 5.5) = 1.29 is the best possible.
    assert 1.2 < running < 1.45 < apart
    assert log_of(run)[-1]["valid_token_perplexity"] == pytest.approx(running, rel=0.1)


def test_a_transformer_learns_lines_apart_and_the_pipe_gives_perplexity(s2s, counting):
    settings = {"model.decoder_layers": 1, "model.width": 32, "window": 0, "learning_rate": 0.02}
    run = api.train(counting, model="transformer-tiny", settings=settings, max_steps=120)
    assert api.load(run).decode("seven eight").split()[0] == "nine"
    found = json.loads(s2s("score", api.decode(run).path, "--json").stdout)["perplexity"]
    assert 1.8 < found["score"] < 2.3  # A line's first word is now a guess too: 40 ** (1 / 5.5).
    assert "line" in found["signature"]


def test_the_carried_state_and_the_samples_resume(counting):
    settings = SMALL | {"schedule": "fixed", "warmup_steps": 0, "softmax_samples": 20}
    whole = api.train(counting, settings=settings, max_steps=20, output="whole")
    for steps in (10, 20):
        api.train(counting, settings=settings, max_steps=steps, output="run")
    assert last_weights("run") == last_weights(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "rnnsearch"}, "try lstm"),
        ({"settings": {"valid_metric": "bleu"}}, "ranked by their loss"),
        ({"settings": {"softmax_samples": 9, "label_smoothing": 0.1}}, "needs every token"),
        ({"model": "ngram", "settings": {"dropout": 0.1}}, "only model.order"),
    ],
)
def test_what_suits_no_language_model_is_refused(counting, options, message):
    with pytest.raises(api.S2SError, match=message):
        api.train(counting, **options)
