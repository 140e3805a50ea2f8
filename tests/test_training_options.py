"""Schedules, loss scales, mixing, recomputing, and resuming them all."""

import itertools
import math
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from runs import last_weights, log_of
from torch.optim import lr_scheduler

import s2s as api
from s2s import ops
from s2s.models.network import Block
from s2s.store.shards import read_table
from s2s.tasks.translate import Translation
from s2s.training import mixing, schedule
from s2s.training.config import Budget, TrainConfig
from s2s.training.loop import Trainer
from s2s.training.schedule import Schedule, State


@pytest.mark.parametrize(
    ("settings", "theirs"),
    [
        ({"schedule": "fixed"}, lambda o: lr_scheduler.ConstantLR(o, 1.0)),
        (
            {"schedule": "piecewise", "milestones": "10,25", "decay": 0.5},
            lambda o: lr_scheduler.MultiStepLR(o, [10, 25], 0.5),
        ),
        (
            {"schedule": "exponential", "decay": 0.5, "decay_steps": 10},
            lambda o: lr_scheduler.ExponentialLR(o, 0.5**0.1),
        ),
        ({"schedule": "polynomial", "power": 3}, lambda o: lr_scheduler.PolynomialLR(o, 40, 3)),
        (
            {"schedule": "cosine", "final_rate": 0.1},
            lambda o: lr_scheduler.CosineAnnealingLR(o, 40, 0.1),
        ),
    ],
)
def test_each_schedule_is_that_of_torch(settings, theirs):
    config = TrainConfig.parse({"learning_rate": 1, "warmup_steps": 0} | settings)
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    plain = theirs(optimizer)
    for step in range(40):
        rate = Schedule(config, Budget(steps=40)).rate(State(step=step))
        assert rate == pytest.approx(plain.get_last_lr()[0])
        optimizer.step()
        plain.step()


def test_the_inverse_square_root_is_that_of_vaswani_et_al():
    config = TrainConfig(schedule="inverse_sqrt", warmup_steps=400, learning_rate=400**-0.5)
    for step in (1, 200, 400, 1600, 90_000):
        rate = Schedule(config, Budget()).rate(State(step=step - 1))
        assert rate == pytest.approx(min(step**-0.5, step * 400**-1.5))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": "cosin"}, "did you mean 'cosine'"),
        ({"schedule": "cosine"}, "needs an end"),
        ({"schedule": "piecewise"}, "needs steps"),
        ({"milestones": 10}, "does nothing with schedule=linear; try piecewise"),
        ({"optimizer": "adamm"}, "did you mean 'adam'"),
        ({"window": 8}, "for language models"),
        ({"mix.digit": 1}, "did you mean 'digits'"),
        ({"mix.digits": 0}, "weight 0"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(digits, settings, message):
    with pytest.raises(api.S2SError, match=message):
        api.train(digits, settings=settings)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "adagrad", "rmsprop", "novograd"])
def test_each_optimizer_learns_with_its_defaults(digits, toy, optimizer):
    settings = toy | {"optimizer": optimizer, "valid_rows": 1, "valid_metric": "loss"}
    log = log_of(api.train(digits, settings=settings, max_steps=60))
    assert log[-1]["loss"] < log[0]["loss"] / 2


@pytest.mark.parametrize(("zero", "later_zero"), [(0, 0), (2, 2), (3, 0), (0, 1)])
def test_the_loss_scale_and_the_moments_resume_at_any_stage(
    digits, toy, zero, later_zero, monkeypatch
):
    monkeypatch.setattr(schedule, "FIRST_LOSS_SCALE", 2.0**22)
    monkeypatch.setattr(schedule, "STEPS_BEFORE_DOUBLING", 4)
    settings = toy | {"precision": "fp16", "optimizer": "adamw", "schedule": "fixed"}
    settings |= {"warmup_steps": 0, "batch_tokens": 40, "valid_rows": 1, "valid_metric": "loss"}
    whole = log_of(api.train(digits, settings=settings, max_steps=20, zero=zero, output="whole"))
    api.train(digits, settings=settings, max_steps=10, zero=zero, output="run")
    parts = log_of(
        api.train(digits, settings=settings, max_steps=20, zero=later_zero, output="run")
    )
    scales = [entry["loss_scale"] for entry in whole]
    assert {after / before for before, after in itertools.pairwise(scales)} == {0.5, 1, 2}
    assert [entry["loss_scale"] for entry in parts] == scales
    assert [e["loss"] for e in parts] == pytest.approx([e["loss"] for e in whole], rel=1e-3)
    assert zero != later_zero or last_weights("run") == last_weights("whole")


def test_patience_resumes(digits, toy, monkeypatch):
    settings = toy | {"learning_rate": 1e-6, "valid_every": 2, "patience": 3, "valid_rows": 1}
    whole, real = api.train(digits, settings=settings, output="whole"), Trainer._save

    def save_and_die(self, *arguments):
        real(self, *arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save", save_and_die)
    for _ in range(20):
        try:
            api.train(digits, settings=settings, output="run")
        except KeyboardInterrupt:
            continue
        break
    assert (len(log_of("run")), last_weights("run")) == (len(log_of(whole)), last_weights(whole))


@pytest.mark.parametrize("smallest", [0, 20_000])
def test_a_mix_has_its_shares_and_goes_through_each_corpus_before_repeating(smallest, monkeypatch):
    monkeypatch.setattr(mixing, "SMALLEST_CYCLE", smallest)
    names = ["big"] * 900 + ["small"] * 90 + ["unused"] * 10
    table = pa.Table.from_batches(pa.table({"n": range(1000), "corpus": names}).to_batches(64))
    epochs = mixing.mixed(table, ["n"], {"big": 3, "small": 7, "unused": 0}, seed=1)
    drawn = [epochs(epoch)["n"].to_pylist() for epoch in range(3)]
    assert all(Counter(names[n] for n in each) == {"big": 300, "small": 700} for each in drawn)
    counts = Counter(itertools.chain(*drawn))
    assert {counts[n] for n in range(900)} == {1}
    assert {counts[n] for n in range(900, 990)} == {23, 24}
    assert len({n // 100 for n in drawn[0]}) == 10


def test_training_draws_on_merged_datasets_by_weight(toy):
    Path("short.tsv").write_text("a\tb\n" * 90)
    Path("long.tsv").write_text("a a\tb b b b b b b b b\n" * 10)
    parts = [
        api.prepare("translate", train=name, valid=name, held_out=0, langs="en-de")
        for name in ("short.tsv", "long.tsv")
    ]
    data = api.tokenize(api.merge(*parts), type="word")
    run = api.train(data, settings=toy | {"mix": {"short": 1, "long": 3}}, epochs=1)
    assert log_of(run)[-1]["tokens"] == 25 * 2 + 75 * 10
    with pytest.raises(api.S2SError, match=r"add --set mix\.long="):
        api.train(data, settings=toy | {"mix.short": 1})


@pytest.mark.parametrize("preset", ["transformer-tiny", "convs2s"])
def test_recomputing_keeps_less_and_gives_the_same_gradient_under_dropout(digits, preset):
    task, rows = Translation.create(digits, preset, {}), read_table(digits, "train")[:20]
    found = []
    for recomputed in (False, True):
        for module in task.network.modules():
            if isinstance(module, Block):
                module.recomputed = recomputed
        torch.manual_seed(0)
        kept = []
        with (
            ops.using(ops.Hardware.choose("cpu").operations()),
            torch.autograd.graph.saved_tensors_hooks(
                lambda t, kept=kept: kept.append(t.nbytes) or t, lambda t: t
            ),
        ):
            loss = task.loss(rows.to_batches()[0], 0.1, 0.3)[0]
        gradients = torch.autograd.grad(loss, list(task.network.parameters()))
        found.append((sum(kept), torch.cat([each.flatten() for each in gradients])))
    assert found[1][0] < found[0][0] / 2
    assert torch.equal(found[0][1], found[1][1])
    assert math.isfinite(found[0][1].norm())
