"""The CRF against a sum over every path."""

import math
from itertools import pairwise, product

import pytest
import torch

from s2s.ops import Packed
from s2s.search.crf import best_paths, path_log_probs
from s2s.tasks.tag.words import allowed_moves, every_tag
from s2s.text.entities import SCHEMES, entities, tags_of

LENGTHS = [3, 1, 4, 2]


def every_path(scores, transitions):
    edge = scores.shape[1]
    paths = list(product(range(edge), repeat=len(scores)))
    totals = [
        scores[range(len(path)), path].sum()
        + sum(transitions[a, b] for a, b in pairwise([edge, *path, edge]))
        for path in paths
    ]
    return paths, torch.stack(totals).log_softmax(0)


@pytest.mark.parametrize("scheme, spread", [("plain", 1), ("BIO", 3), ("BIOES", 20)])
def test_it_equals_brute_force(scheme, spread):
    torch.manual_seed(0)
    tags = every_tag(["X"], "BIO" if scheme == "plain" else scheme)
    scores = (spread * torch.randn(sum(LENGTHS), len(tags), dtype=torch.double)).requires_grad_()
    learnt = torch.randn(len(tags) + 1, len(tags) + 1, dtype=torch.double, requires_grad=True)
    transitions = learnt.masked_fill(torch.from_numpy(~allowed_moves(tags, scheme)), -math.inf)
    found = [every_path(own, transitions) for own in scores.split(LENGTHS)]
    best = [int(log_probs.argmax()) for _, log_probs in found]
    chosen = [int(log_probs.topk(2).indices[1]) for _, log_probs in found]
    given = Packed.of([paths[n] for (paths, _), n in zip(found, chosen, strict=True)])

    ours = path_log_probs(scores, transitions, given)
    expected = torch.stack([own[n] for (_, own), n in zip(found, chosen, strict=True)])
    torch.testing.assert_close(ours, expected)
    weights = torch.tensor([1.0, -2.0, 0.5, 3.0], dtype=torch.double)
    gradients = [
        torch.autograd.grad(each @ weights, [scores, learnt], retain_graph=True)
        for each in (ours, expected)
    ]
    torch.testing.assert_close(*gradients)

    path, sureness, totals = best_paths(scores, transitions, given.offsets)
    assert path.tolist() == [t for (paths, _), n in zip(found, best, strict=True) for t in paths[n]]
    assert totals == pytest.approx([log_probs.max().item() for _, log_probs in found])
    marginals = [
        sum(p.exp().item() for other, p in zip(paths, own, strict=True) if other[at] == tag)
        for (paths, own), n in zip(found, best, strict=True)
        for at, tag in enumerate(paths[n])
    ]
    assert sureness == pytest.approx(marginals)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_paths_allowed_are_the_well_formed_ones(scheme):
    tags = every_tag(["X", "Y"], scheme)
    allowed, edge = allowed_moves(tags, scheme), len(tags)
    for path in product(range(edge), repeat=3):
        named = [tags[id_] for id_ in path]
        possible = all(allowed[a, b] for a, b in pairwise([edge, *path, edge]))
        assert possible == (tags_of(entities(named), 3, scheme) == named)


def test_extreme_scores_against_the_rules_stay_finite():
    tags = every_tag(["X"], "BIOES")
    transitions = torch.tensor(allowed_moves(tags, "BIOES")).log()
    scores = torch.zeros(3000, 5).index_fill(1, torch.tensor(tags.index("B-X")), 1e4)
    scores.requires_grad_()
    log_prob = path_log_probs(scores, transitions, Packed.of([[0] * 3000]))
    assert log_prob.isfinite() and torch.autograd.grad(log_prob, scores)[0].isfinite().all()
