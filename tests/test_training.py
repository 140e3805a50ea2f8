"""The parts of the training loop, each against a plain version of itself."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s import ops
from s2s.ops import Hardware
from s2s.training import batches
from s2s.training.batches import Position, updates
from s2s.training.config import Budget, TrainConfig
from s2s.training.muon import orthogonalize
from s2s.training.schedule import Schedule, State
from s2s.training.task import Sizes


class Numbered:
    columns = ("number", "length")

    def sizes(self, rows):
        lengths = rows["length"].to_numpy()
        return Sizes(lengths, 2 * lengths, lengths)


def numbers_in(update):
    return update.rows["number"].to_pylist()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    lengths=st.lists(st.integers(1, 60), max_size=200).map(lambda drawn: [5, *drawn]),
    budget=st.integers(1, 400),
    chunk=st.integers(1, 50),
    window=st.integers(5, 300),
    sort=st.booleans(),
)
def test_each_epoch_uses_every_row_once_and_any_position_resumes(
    lengths, budget, chunk, window, sort
):
    table = pa.table({"number": range(len(lengths)), "length": lengths})
    table = pa.Table.from_batches(table.to_batches(chunk))
    config = TrainConfig(batch_tokens=budget, max_length=50, sort_by_length=sort)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "WINDOW_ROWS", window)
        plan, taken = updates(Numbered(), lambda _: table, config, Position()), []
        for epoch in (1, 2):
            start = len(taken)
            taken.append(next(plan))
            while taken[-1].after.epochs < epoch:
                taken.append(next(plan))
            used = sorted(number for update in taken[start:] for number in numbers_in(update))
            assert used == [number for number, length in enumerate(lengths) if length <= 50]
        middle = len(taken) // 3
        resumed = updates(Numbered(), lambda _: table, config, taken[middle].after)
        for expected, update in zip(taken[middle + 1 :], resumed, strict=False):
            assert numbers_in(update) == numbers_in(expected)
    for update in taken:
        assert update.tokens == sum(lengths[number] for number in numbers_in(update))
        assert update.tokens <= budget or len(numbers_in(update)) == 1
        passes = [part for rank in range(3) for part in update.passes(150, rank, 3)]
        assert sorted(np.concatenate(passes)) == list(range(len(update.rows)))
        assert all(update.sizes.cost[part].sum() <= 150 for part in passes)


def test_an_update_draws_on_the_whole_corpus_and_epochs_differ(monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 500)
    table = pa.Table.from_batches(
        pa.table({"number": range(4000), "length": [1] * 4000}).to_batches(400)
    )
    config = TrainConfig(batch_tokens=100)
    first, second = (
        numbers_in(next(updates(Numbered(), lambda _: table, config, Position(epoch))))
        for epoch in (0, 1)
    )
    assert len({number // 400 for number in first}) == 10
    assert len(set(first) & set(second)) < 25


@pytest.mark.parametrize("shape", [(32, 32), (24, 96), (96, 24)])
def test_orthogonalize_evens_out_singular_values_and_keeps_their_vectors(shape):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = u.T @ orthogonalize(u * torch.logspace(-6, -4.2, min(shape)) @ v) @ v.T
    assert 0.6 < result.diag().min() < result.diag().max() < 1.4
    assert (result - result.diag().diag()).abs().max() < 1e-3
    assert not orthogonalize(torch.zeros(shape)).any()


@pytest.mark.parametrize("precision", ["bf16", "auto"])
@pytest.mark.parametrize("rank", [1, 2, 7, 64])
def test_orthogonalize_stays_bounded_in_reduced_precision(precision, rank):
    torch.manual_seed(rank)
    with ops.using(Hardware.choose("cpu", precision).operations()):
        for noise in (0, 1e-3, 1e-2, 1e-1):
            matrix = torch.randn(64, rank) @ torch.randn(rank, 256) + noise * torch.randn(64, 256)
            assert 0.6 < torch.linalg.matrix_norm(orthogonalize(matrix), 2) < 1.6


@pytest.mark.parametrize(
    ("budget", "state_at"),
    [
        (Budget(steps=1000), lambda share: State(step=round(1000 * share))),
        (Budget(epochs=4), lambda share: State(step=500, position=Position(share=4 * share))),
        (Budget(steps=10**6, minutes=2), lambda share: State(step=500, seconds=120 * share)),
    ],
)
def test_the_rate_fits_itself_to_any_budget(budget, state_at):
    schedule = Schedule(TrainConfig(learning_rate=1, warmup_steps=50, cooldown=0.5), budget)
    rates = [schedule.rate(state_at(share)) for share in (0.2, 0.5, 0.75, 0.99)]
    assert rates == pytest.approx([1, 1, 0.5, 0.02])
    assert schedule.rate(State()) == pytest.approx(1 / 50)
    assert not schedule.finished(state_at(0.99))
    assert schedule.finished(state_at(1))


def test_with_no_budget_the_rate_holds_until_validation_stalls():
    schedule, state = Schedule(TrainConfig(learning_rate=1, patience=2), Budget()), State()
    # BLEU is flat at first while the loss falls, and later rises while the loss is flat.
    for merit, loss in [(0, 9), (0, 8), (0, 7), (0, 6), (5, 6), (6, 6.1), (5, 6.1), (6, 6)]:
        assert state.cooling_from is None
        state.step += 100
        schedule.note_validation(state, merit, loss)
    assert schedule.rate(state) == pytest.approx(1)
    state.step = 900
    assert schedule.rate(state) == pytest.approx(0.5)
    state.step = 1000
    assert schedule.finished(state)


@pytest.mark.parametrize("size", [1e-3, 1e-11, 1e-13, 1e-15, 1e-25, 0.0])
def test_muon_takes_no_large_step_on_a_vanishing_gradient(size):
    assert torch.linalg.matrix_norm(orthogonalize(torch.randn(16, 24) * size), 2) < 1.4
