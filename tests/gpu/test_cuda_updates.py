"""Updates on a GPU against a plain float32 loop on the CPU."""

import pytest
import torch
from exactness import assert_exact, case
from runs import log_of

import s2s
from s2s.training.captured import CapturedPasses
from s2s.training.updater import Updater


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
def test_every_stage(digits, precision):
    cases = [
        case(digits, optimizer, precision, zero, device="cuda")
        for optimizer in ("sgd", "adamw")
        for zero in range(4)
    ]
    cases += [case(digits, name, precision, device="cuda") for name in ("muon", "novograd")]
    print(assert_exact(cases))


def test_other_families_and_settings(digits, counting):
    cases = [case(digits, "muon", model=name, device="cuda") for name in ("rnnsearch", "convs2s")]
    cases += [
        case(counting, "muon", model="lstm", device="cuda", embedding_penalty=1e-3),
        case(counting, "sgd", model="lstm", zero=3, device="cuda", softmax_samples=8),
        case(digits, "adamw", device="cuda", recompute=True),
        case(digits, "muon", device="cuda", freeze="encoder.*"),
        case(digits, "adamw", device="cuda", larc=0.001),
    ]
    assert_exact(cases)


@pytest.mark.parametrize(("optimizer", "zero"), [("muon", 0), *(("adamw", n) for n in range(4))])
def test_fp16_overflows_and_recovers(digits, toy, optimizer, zero, monkeypatch):
    monkeypatch.setattr("s2s.training.schedule.FIRST_LOSS_SCALE", 2.0**32)
    settings = toy | {"precision": "fp16", "optimizer": optimizer, "valid_metric": "loss"}
    log = log_of(s2s.train(digits, settings=settings, max_steps=60, zero=zero).path)
    skipped = [record for record in log if record.get("skipped")]
    assert log[0] in skipped and 3 < len(skipped) < 20
    assert log[-1]["loss_scale"] == 2.0**32 / 2 ** len(skipped)
    assert log[-1]["loss"] < 0.8 * log[0]["loss"]


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_step_never_waits_for_the_gpu(digits, toy, optimizer, monkeypatch):
    apply, graphs = Updater.apply, []

    def strictly(self, update, state, *others):
        torch.cuda.set_sync_debug_mode("error" if state.step > 3 else "default")
        try:
            return apply(self, update, state, *others)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            graphs.append(len(self._captured._graphs))

    monkeypatch.setattr(Updater, "apply", strictly)
    s2s.train(digits, settings=toy | {"optimizer": optimizer}, max_steps=40, rehearsal=True)
    assert 1 <= graphs[-1] <= 8


def test_each_replay_draws_its_own_dropout_and_a_resumed_run_draws_the_same(digits, toy):
    settings = toy | {"dropout": 0.3, "schedule": "fixed", "warmup_steps": 0, "precision": "fp32"}
    settings |= {"valid_metric": "loss"}
    whole = s2s.train(digits, settings=settings, max_steps=8, output="whole")
    for steps in (4, 8):
        resumed = s2s.train(digits, settings=settings, max_steps=steps, output="resumed")
    plain = s2s.train(digits, settings=settings | {"dropout": 0.0}, max_steps=8, output="plain")
    ours, again, without = (
        [r["loss"] for r in log_of(run.path)] for run in (whole, resumed, plain)
    )
    assert ours == pytest.approx(again, rel=1e-3) and ours != pytest.approx(without, rel=1e-2)


def test_a_pass_that_runs_out_of_memory_is_halved(digits, toy, monkeypatch):
    run, calls = CapturedPasses._pass, []

    def hungry(self, inputs, shape):
        calls.append(shape)
        if len(calls) == 2:  # Which is being captured.
            torch.empty(1 << 40, device="cuda")
        run(self, inputs, shape)

    settings = toy | {"dropout": 0.0, "precision": "fp32", "optimizer": "adamw"}
    plain = s2s.train(digits, settings=settings, max_steps=4, rehearsal=True, output="plain")
    monkeypatch.setattr(CapturedPasses, "_pass", hungry)
    halved = s2s.train(digits, settings=settings, max_steps=4, rehearsal=True, output="halved")
    assert calls[-1][1] < calls[0][1]
    assert log_of(halved.path)[-1]["loss"] == pytest.approx(
        log_of(plain.path)[-1]["loss"], rel=1e-3
    )
