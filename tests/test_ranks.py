"""Training in several processes. `long/test_faults.py` has several machines, and many kills."""

import signal
from pathlib import Path

import psutil
import pytest
import torch
from runs import as_options, ended, log_of, started, wait_for_step, with_fault

import s2s as api
from s2s.training.ranks.placement import Master, Node, Rank, placement


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def test_two_processes_listen_on_loopback_save_on_sigterm_and_resume_as_one(digits, toy):
    settings = toy | {"dropout": 0, "precision": "fp32", "optimizer": "sgd", "valid_rows": 3}
    with started(digits, *as_options(settings), "--procs", 2, "--epochs", 3, "-o", "run") as run:
        wait_for_step(run, "run", 5)
        sockets = [each for process in family(run) for each in process.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
        run.send_signal(signal.SIGTERM)
        assert ended(run, 143)[0] == ""
    saved = len(log_of("run"))
    resumed = log_of(api.train(digits, settings=settings, epochs=3, output="run"))
    alone = log_of(api.train(digits, settings=settings, epochs=3))
    assert "exchange_seconds" in resumed[saved - 1]
    assert [entry["tokens"] for entry in resumed] == [entry["tokens"] for entry in alone]
    losses = [[entry["loss"] for entry in log[: saved + 5]] for log in (resumed, alone)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_three_rows_on_two_processes_in_a_pipe_are_each_used_once(s2s, toy):
    Path("train.tsv").write_text("a b\tc d\nb\td\na a b\tc c d\n")
    Path("valid.tsv").write_text("b a\td c\n")
    data = api.tokenize(api.prepare("translate", train="train.tsv", valid="valid.tsv", held_out=0))
    options = as_options(toy | {"batch_tokens": 1})
    done = s2s("train", *options, "--procs", 2, "--epochs", 2, stdin=f"{data.path}\n")
    log = log_of(done.stdout.removesuffix("\n"))
    tokens = data.manifest.details["splits"]["train"]["target_tokens"]
    assert (len(log), log[-1]["tokens"], "valid_bleu" in log[-1]) == (6, 2 * tokens, True)


def test_when_one_process_raises_all_end_and_show_that_cause(digits, toy):
    fault = with_fault("1 / (1 - torch.distributed.get_rank())")
    with started(digits, *as_options(toy), "--procs", 2, env=fault) as run:
        last = ended(run, 2)[1].splitlines()[-1]
    assert "error: process 1: ZeroDivisionError" in last


@pytest.mark.parametrize("zero", [0, 2])
def test_running_out_of_memory_splits_the_passes_and_goes_on(
    digits, toy, zero, monkeypatch, caplog
):
    from s2s.tasks.translate import Translation

    settings = toy | {"optimizer": "sgd", "dropout": 0, "precision": "fp32", "valid_rows": 1}
    roomy, real = api.train(digits, settings=settings, max_steps=4), Translation.loss

    def loss(self, rows, *others):
        objective, plain = real(self, rows, *others)
        if len(rows) > 12 and self.network.training:  # Half way through the backward pass.
            self.network.encoder.norm.weight.register_hook(lambda _: fail.pop()() if fail else None)
            fail.append(lambda: torch.empty(1 << 50))
        return objective, plain

    fail = []
    monkeypatch.setattr(Translation, "loss", loss)
    tight = api.train(digits, settings=settings, max_steps=4, zero=zero, output="tight")
    assert "out of memory" in caplog.text
    for key in ("loss", "gradient_norm"):
        assert [e[key] for e in log_of(tight)] == pytest.approx(
            [e[key] for e in log_of(roomy)], 1e-4
        )


SLURM = {
    "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "3", "SLURM_LOCALID": "1",
    "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NODELIST": "gpu[07-09,11],big1",
}  # fmt: skip
BATCH = {"AWS_BATCH_JOB_NUM_NODES": "3", "AWS_BATCH_JOB_MAIN_NODE_INDEX": "1"}


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        ({}, Node()),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, Node()),
        (SLURM | {"SLURM_STEP_NUM_NODES": "4"}, Node(3, 4, Master("gpu07", 20217))),
        (
            SLURM | {"SLURM_STEP_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "6"},
            Rank(3, 4, 1, Master("gpu07", 20217), one_machine=False, listens=False, threads=6),
        ),
        (BATCH | {"AWS_BATCH_JOB_NODE_INDEX": "1"}, Node(0, 3, Master("0.0.0.0", 29500))),
        (
            BATCH
            | {
                "AWS_BATCH_JOB_NODE_INDEX": "0",
                "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS": "h",
            },
            Node(2, 3, Master("h", 29500)),
        ),
    ],
)
def test_schedulers_variables_place_a_process(environment, place):
    assert placement(environment=environment) == place


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 2}, "all of --nodes"),
        ({"node_rank": 1}, "all of --nodes"),
        ({"master": "host:1"}, "all of --nodes"),
        ({"nodes": 2, "node_rank": 2, "master": "host:1"}, "from 0 to 1"),
        ({"nodes": 2, "node_rank": 0, "master": "host:port"}, "expected HOST:PORT"),
        ({"procs": 0}, "from 1 to"),
        ({"procs": 2, "environment": SLURM | {"SLURM_STEP_NUM_NODES": "1"}}, "leave out --procs"),
        ({"environment": {"WORLD_SIZE": "2"}}, "unset WORLD_SIZE"),
    ],
)
def test_a_placement_that_is_not_whole_is_refused(options, message):
    with pytest.raises(api.S2SError, match=message):
        placement(**{"environment": {}} | options)


def test_force_discards_a_run_once_and_not_when_a_scheduler_restarts_it(digits, toy, monkeypatch):
    options = {"settings": toy | {"valid_rows": 1}, "force": True, "output": "run"}
    first = log_of(api.train(digits, max_steps=2, **options))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert log_of(api.train(digits, max_steps=3, **options))[:2] == first
