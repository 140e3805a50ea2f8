"""`s2s train`: learning, budgets, resuming after any interruption, and refusals."""

import errno
import itertools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from runs import as_options, ended, last_weights, log_of, started, with_fault

import s2s as api
from s2s.store.model import checkpoints
from s2s.tasks.translate import Translation
from s2s.training import run as run_module


def test_a_model_learns_to_spell_digits(trained):
    [report] = api.score(api.decode(api.average(trained)), metrics=["ser"])
    assert report["ser"] <= 4


def test_the_log_has_every_step_and_tensorboard_reads_the_same(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log = log_of(trained)
    assert [entry["step"] for entry in log] == list(range(1, 501))
    for key in ("seconds", "tokens"):
        assert [entry[key] for entry in log] == sorted({entry[key] for entry in log})
    assert log[-1]["loss"] < log[0]["loss"] / 5
    assert log[-1]["valid_bleu"] > 90
    events = EventAccumulator(str(trained.path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([entry["loss"] for entry in log])


def test_the_whole_pipe_needs_no_compiler_and_prints_only_paths(digits, toy, tmp_path):
    s2s = f"{sys.executable} -m s2s"
    command = (
        f"{s2s} prepare translate --train {digits.path.parent}/digits.tsv | {s2s} tokenize"
        f" | {s2s} train {' '.join(as_options(toy))} --epochs 2 | {s2s} average --best 3"
        f" | {s2s} decode --split test | {s2s} score --json"
    )
    done = subprocess.run(
        [shutil.which("bash"), "-o", "pipefail", "-c", command],
        env=os.environ | {"PATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["bleu"]["score"] > 0
    assert all(line.startswith("s2s ") for line in done.stderr.splitlines()), done.stderr


def test_a_run_resumes_exactly_after_a_kill_and_after_a_full_disk(digits, toy, monkeypatch):
    """`long/test_resuming.py` has every signal and every step of a save, on a longer run."""
    settings = toy | {"dropout": 0.2, "dropout_epochs": 1, "valid_every": 5, "valid_rows": 2}
    train = partial(api.train, digits, settings=settings, max_steps=24)
    kill = with_fault("from runs import steps_in; steps_in('run') < 12 or os.kill(os.getpid(), 9)")
    with started(digits, *as_options(settings), "--max-steps", 24, "-o", "run", env=kill) as run:
        ended(run, -9)
    assert checkpoints(Path("run"))[-1].manifest.details["step"] == 10

    def fill_up(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(run_module, "write_tensors", fill_up)
        train(output="run")
    assert api.load("run").search("1 2.", max_length=3)
    resumed, unbroken = train(output="run"), train(output="unbroken")
    assert last_weights(resumed) == last_weights(unbroken)
    assert [e["loss"] for e in log_of(resumed)] == [e["loss"] for e in log_of(unbroken)]


def test_the_same_command_does_nothing_and_a_larger_budget_goes_on(digits, toy):
    run = api.train(digits, settings=toy, max_steps=10)
    log = log_of(run)
    assert (
        api.train(digits, settings=toy, max_steps=10, threads=torch.get_num_threads()).path
        == run.path
    )
    assert log_of(run) == log
    assert (
        api.train(digits, settings=toy | {"micro_batch_tokens": 99}, max_steps=15).path == run.path
    )
    assert log_of(run)[:10] == log
    assert len(log_of(run)) == 15


def test_an_epoch_is_every_token_once(digits, toy):
    run = api.train(digits, settings=toy, epochs=2)
    assert (
        log_of(run)[-1]["tokens"] == 2 * digits.manifest.details["splits"]["train"]["target_tokens"]
    )


def test_minutes_count_across_resumes(digits, toy):
    first = log_of(api.train(digits, settings=toy, max_minutes=0.01))
    both = log_of(api.train(digits, settings=toy, max_minutes=0.05))
    assert both[: len(first)] == first
    assert [entry["seconds"] for entry in both] == sorted(entry["seconds"] for entry in both)
    assert "valid_bleu" in both[-1]


def test_with_no_budget_it_cools_down_and_stops(digits, toy):
    settings = toy | {"learning_rate": 0.01, "valid_every": 40, "patience": 1, "warmup_steps": 10}
    log = log_of(run := api.train(digits, settings=settings))
    assert log[len(log) * 3 // 4]["learning_rate"] == pytest.approx(0.01)
    assert log[-1]["learning_rate"] < 0.001
    assert log_of(api.train(digits, settings=settings)) == log
    assert (run.path / "manifest.json").exists()


@pytest.mark.parametrize(("metric", "kept"), [("bleu", [9, 10, 12]), ("wer", [1, 11, 12])])
def test_the_best_checkpoints_and_the_last_are_kept(digits, toy, metric, kept, monkeypatch):
    scores = iter([1, 3, 3, 3, 3, 3, 3, 3, 6, 4, 2, 3])
    monkeypatch.setattr("s2s.training.validation.corpus_score", lambda *_: float(next(scores)))
    settings = {
        "valid_every": 1,
        "valid_rows": 1,
        "valid_metric": metric,
        "keep_best": 2,
        "keep_last": 1,
    }
    run = api.train(digits, settings=toy | settings, max_steps=12)
    assert [checkpoint.manifest.details["step"] for checkpoint in checkpoints(run.path)] == kept
    assert api.load(run).artifact.path.name == f"step-{kept[0]}"


class TestGradientsThatAreNotFinite:
    def poison(self, monkeypatch, steps):
        real, counter = Translation.loss, itertools.count(1)

        def loss(self, *arguments):
            objective, plain = real(self, *arguments)
            return objective * (
                math.nan if self.network.training and next(counter) in steps else 1
            ), plain

        monkeypatch.setattr(Translation, "loss", loss)

    @pytest.mark.parametrize(
        ("precision", "zero"),
        [("fp32", 0), ("bf16", 0), ("fp16", 0), ("auto", 0), ("fp32", 1), ("fp16", 2), ("auto", 3)],
    )
    def test_are_skipped_and_logged(self, digits, toy, precision, zero, monkeypatch):
        self.poison(monkeypatch, [3])
        settings = toy | {"precision": precision, "valid_every": 1, "valid_rows": 1, "keep_last": 5}
        run = api.train(digits, settings=settings, max_steps=4, zero=zero)
        assert [entry["step"] for entry in log_of(run) if entry.get("skipped")] == [3]
        digests = [checkpoint.manifest.digest for checkpoint in checkpoints(run.path)]
        assert digests[0] != digests[1] == digests[2] != digests[3]

    def test_stop_training_when_they_go_on(self, digits, toy, monkeypatch):
        self.poison(monkeypatch, range(8, 100))
        with pytest.raises(api.S2SError, match="20 steps in a row"):
            api.train(digits, settings=toy | {"valid_every": 5}, max_steps=100, output="run")
        assert all(p.isfinite().all() for p in api.load("run").task.network.parameters())


def test_a_row_of_5000_tokens_is_dropped_and_one_validation_row_is_enough(toy, caplog):
    Path("train.tsv").write_text("a b\tc d\n" * 3 + f"{'a ' * 5000}\t{'c ' * 5000}\n")
    Path("valid.tsv").write_text("b a\td c\n")
    data = api.prepare(
        "translate", train="train.tsv", valid="valid.tsv", held_out=0, max_length=10**5
    )
    run = api.train(api.tokenize(data), settings=toy, epochs=2)
    assert "dropped 1 of 4 training rows" in caplog.text
    assert (run.manifest.details["rows"], run.manifest.details["rows_too_long"]) == (3, 1)


def test_fine_tuning_starts_from_the_model_and_needs_its_tokenizer(digits, trained):
    Path("more.tsv").write_text("1 2.\tone two.\n3 4.\tthree four.\n")
    data = api.prepare("translate", train="more.tsv", valid="more.tsv", held_out=0)
    tuned = api.train(api.tokenize(data, like=trained), model=trained, max_steps=3)
    assert api.load(tuned).decode("7 0 5 9.") == "seven zero five nine."
    with pytest.raises(api.S2SError, match="--like"):
        api.train(api.tokenize(data), model=trained, max_steps=3)
    with pytest.raises(api.S2SError, match="keeps its shape"):
        api.train(digits, model=trained, settings={"model.width": 96}, max_steps=3)


def test_a_run_with_other_settings_is_discarded_only_by_force(digits, toy):
    weights = last_weights(api.train(digits, settings=toy, max_steps=2, output="run"))
    with pytest.raises(api.S2SError, match=r"other settings \(seed=1\).*--force"):
        api.train(digits, settings=toy | {"seed": 2}, max_steps=2, output="run")
    assert last_weights("run") == weights
    api.train(digits, settings=toy | {"seed": 2}, max_steps=2, output="run", force=True)
    assert last_weights("run") != weights


def test_not_even_force_takes_a_folder_that_is_no_run(digits, toy):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    for folder in ("mine", digits):
        with pytest.raises(api.S2SError, match="choose another -o"):
            api.train(digits, settings=toy, max_steps=2, output=folder, force=True)
    assert Path("mine/notes.txt").read_text() == "keep"


def test_force_spares_inputs_and_files_that_are_not_the_runs(digits, toy):
    api.train(digits, settings=toy, max_steps=2, output="run")
    with pytest.raises(api.S2SError, match="holds this command's input"):
        api.train(digits, model="run", max_steps=2, output="run", force=True)
    Path("run/notes.txt").write_text("keep")
    with pytest.raises(api.S2SError, match=r"notes\.txt: is no part of the run"):
        api.train(digits, settings=toy, max_steps=2, output="run", force=True)
    assert Path("run/notes.txt").read_text() == "keep"


def test_a_folder_named_like_a_preset_is_not_fine_tuned(digits, toy):
    for steps in (2, 4):
        run = api.train(digits, settings=toy, max_steps=steps, output="transformer-tiny")
    assert (list(run.manifest.inputs), run.manifest.details["step"]) == (["dataset"], 4)


def test_an_interruption_neither_finishes_a_run_nor_changes_its_mean(digits, toy, monkeypatch):
    real, counter = Translation.loss, itertools.count(1)

    def interrupt(self, *arguments):
        if self.network.training and next(counter) == 97:
            signal.raise_signal(signal.SIGTERM)
        return real(self, *arguments)

    unbroken = api.train(digits, settings=toy, max_steps=100, output="unbroken")
    monkeypatch.setattr(Translation, "loss", interrupt)
    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(api.S2SError, match="interrupted at step 97"):
            api.train(digits, settings=toy, max_steps=100, output="run")
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert not Path("run/manifest.json").exists()
    run = api.train(digits, settings=toy, max_steps=100, output="run")
    assert len({api.average(each, last=3).manifest.digest for each in (run, unbroken)}) == 1


def test_a_run_that_diverges_fails_and_saves_nothing_broken(digits, toy):
    settings = toy | {"learning_rate": 1e20, "valid_metric": "loss"}
    with pytest.raises(api.S2SError, match="lower --set learning_rate"):
        api.train(digits, settings=settings, max_steps=16, output="run")
    assert not checkpoints(Path("run"))


def test_copies_and_damaged_checkpoints_do_not_count_and_moved_data_is_found_again(digits, toy):
    shutil.copytree(digits, "data")
    toy = toy | {"valid_every": 1, "valid_rows": 1, "keep_best": 1, "valid_metric": "loss"}
    api.train("data", settings=toy, max_steps=10, output="run")
    shutil.copytree("run/checkpoints/step-10", "run/checkpoints/step-10-keep")
    Path("run/checkpoints/step-8/model.safetensors").unlink()
    names = [checkpoint.path.name for checkpoint in checkpoints(Path("run"))]
    assert (names[-2:], "step-8" in names) == (["step-9", "step-10"], False)
    api.train(Path("data").rename("moved"), settings=toy, max_steps=10, output="run")
    assert api.decode("run").input_path("dataset") == Path("moved").resolve()
    shutil.rmtree("run/checkpoints/step-10")
    with pytest.raises(api.S2SError, match=r"step-10: missing or damaged.*--model run"):
        api.train("moved", settings=toy, max_steps=20, output="run")


def test_a_runs_config_file_gives_the_same_run_even_with_a_byte_order_mark(digits, toy):
    run = api.train(digits, settings=toy | {"learning_rate": "1e-3"}, max_steps=2)
    Path("config.yaml").write_text((run.path / "config.yaml").read_text(), encoding="utf-8-sig")
    assert api.train(digits, config="config.yaml", max_steps=2).path == run.path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "transformer-smal"}, "did you mean 'transformer-small'"),
        ({"model": "no/such"}, "no/such: no such model"),
        ({"settings": {"learning_rat": 1}}, "did you mean 'learning_rate'"),
        ({"settings": {"model.widht": 8}}, "did you mean 'model.width'"),
        ({"settings": {"width": 8}}, "did you mean 'model.width'"),
        ({"settings": {"model.heads": 7}}, "must divide model.width"),
        ({"settings": {"dropout": "lots"}}, "dropout=lots: "),
        ({"settings": {"learning_rate": "nan"}}, "learning_rate=nan: "),
        ({"settings": {"valid_metric": "blue"}}, "did you mean 'bleu'"),
        ({"settings": {"max_length": 2}}, "every training row is longer"),
        ({"max_minutes": math.nan}, "above 0"),
        ({"max_steps": 0}, "above 0"),
        ({"config": "missing.yaml"}, "missing.yaml: No such file"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(digits, options, message):
    with pytest.raises(api.S2SError, match=message):
        api.train(digits, **options, output="run")
    assert not list(Path().iterdir())


def test_the_command_reports_bad_input_in_one_line(s2s, digits):
    done = s2s("train", digits.path.parent / "raw", code=2)
    assert done.stderr.count("\n") == 1
    assert "s2s tokenize" in done.stderr
    assert "expected KEY=VALUE" in s2s("train", digits, "--set", "seed", code=2).stderr


def test_bench_reports_real_tokens_and_keeps_nothing(s2s, digits, toy):
    speed = json.loads(
        s2s("bench", "train", digits, *as_options(toy), "--steps", 10, "--json").stdout
    )
    assert 240 < speed["tokens_per_step"] <= 256
    assert min(speed["windows"]) <= speed["tokens_per_second"] <= max(speed["windows"])
    assert not list(Path().iterdir())
