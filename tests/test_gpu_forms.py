"""The search and the optimizer that a GPU uses, run here on the CPU beside the general ones."""

import random
from dataclasses import replace

import pytest
import torch
from exactness import assert_exact, case

from s2s import ops
from s2s.errors import S2SError
from s2s.models.transformer import Transformer
from s2s.search.ensemble import Ensemble
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Request
from s2s.search.run import search
from s2s.training.config import TrainConfig
from s2s.training.flat import FlatOptimizer
from s2s.training.ranks.group import Group

VOCABULARY = Vocabulary(start=2, end=3, banned=[0, 1, 2])


class Replaying(ops.Operations):
    """Its graph of a function is the function."""

    def recorder(self):
        return lambda function: function

    def batch_rows(self, parameters):
        return 200


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    shape = {"encoder_layers": 1, "decoder_layers": 2, "width": 16, "heads": 2, "feed_forward": 16}
    return Transformer(Transformer.Config(**shape, tied_output=False), 9).eval()


@torch.no_grad()
def found(model, operations, requests, **options):
    with ops.using(operations):
        results = search(Ensemble([model]), VOCABULARY, SearchOptions(**options), requests)
        return [best for [best] in results]


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1, "min_length": 0},
        {"beam": 1, "min_length": 3},
        {"beam": 3},
        {"beam": 4, "length_penalty": 0.0, "min_length": 4},
        {"beam": 9, "length_penalty": 2.0},
    ],
)
def test_the_fixed_search_finds_what_the_general_one_does(model, options, monkeypatch):
    draw, replaying = random.Random(0), Replaying(torch.float32)
    requests = [
        Request(draw.choices(range(3, 9), k=draw.randint(1, 9)), limit=draw.randint(1, 12))
        for _ in range(70)
    ]
    expected = found(model, ops.Operations(torch.float32), requests, **options)
    monkeypatch.setattr("s2s.search.run._run", None)
    for part in (slice(1), slice(None), slice(5, 25)):  # It grows, and is then used again.
        for ours, plain in zip(
            found(model, replaying, requests[part], **options), expected[part], strict=True
        ):
            assert replace(ours, log_prob=plain.log_prob, score=plain.score) == plain
            assert (ours.log_prob, ours.score) == pytest.approx(
                (plain.log_prob, plain.score), abs=1e-4
            )
    assert any(best.cut for best in expected)


def test_the_fixed_search_notices_damaged_weights(model):
    damaged = Transformer(model.config, 9).eval()
    damaged.embedding.weight.data[2] = torch.nan
    with pytest.raises(S2SError, match="weights are damaged"):
        found(damaged, Replaying(torch.float32), [Request([4, 3], 5)])


def test_the_flat_optimizer_takes_the_plain_loops_steps(digits, counting, monkeypatch):
    monkeypatch.setattr("s2s.training.engine.FLAT_DEVICES", ("cpu",))
    monkeypatch.setattr("s2s.ops.Hardware.operations", lambda _: ops.Operations(torch.float32))
    lstm = case(counting, "muon", model="lstm", embedding_penalty=1e-3)
    assert_exact([case(digits, "adamw"), case(digits, "muon", freeze="encoder.*"), lstm])


def test_the_flat_optimizer_skips_a_gradient_that_is_not_finite(model):
    network = Transformer(model.config, 9)
    optimizer = FlatOptimizer(network, TrainConfig(), Group())

    def after(number, value):
        for weight in network.parameters():
            weight.grad.normal_()
        network.embedding.weight.grad[0, 0] = value
        optimizer.prepare(0.1, number, 1.0)
        optimizer.step()
        held = [t for p in network.parameters() for t in (p, *optimizer.moments(p).values())]
        return torch.cat([tensor.detach().flatten() for tensor in held])

    first = after(1, 0.0)
    assert torch.equal(after(2, torch.inf), first) and not optimizer.gradient_norm().isfinite()
    assert (after(2, 0.0) != first).float().mean() > 0.99
