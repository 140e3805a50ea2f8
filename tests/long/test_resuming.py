"""A run that is stopped in any way resumes to the weights of one that was not."""

import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from runs import as_options, last_weights, log_of

import s2s as api
from s2s.store.model import checkpoints
from s2s.tasks.translate import Translation
from s2s.training import run as run_module


class TestResuming:
    STEPS = 240

    @pytest.fixture
    def settings(self, toy):
        return toy | {"dropout": 0.2, "dropout_epochs": 1, "valid_every": 25, "valid_rows": 5}

    @pytest.fixture
    def unbroken(self, digits, settings):
        return api.train(digits, settings=settings, max_steps=self.STEPS, output="unbroken")

    def assert_resumes(self, digits, settings, unbroken):
        api.train(digits, settings=settings, max_steps=self.STEPS, output="run")
        assert last_weights("run") == last_weights(unbroken)
        assert [e["loss"] for e in log_of("run")] == [e["loss"] for e in log_of(unbroken)]

    @pytest.mark.parametrize(
        ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
    )
    def test_after_a_signal(self, digits, settings, unbroken, number, code):
        command = ["train", digits, *as_options(settings), "--max-steps", self.STEPS, "-o", "run"]
        process = subprocess.Popen(
            [sys.executable, "-m", "s2s", *map(str, command)], stdout=subprocess.PIPE
        )
        log = Path("run/log.jsonl")
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 60):
            time.sleep(0.005)
        process.send_signal(number)
        assert (process.communicate()[0], process.returncode) == (b"", code)
        assert not Path("run/manifest.json").exists()
        if number != signal.SIGKILL:
            assert (
                checkpoints(Path("run"))[-1].manifest.details["step"] == log_of("run")[-1]["step"]
            )
        assert api.load("run").decode("1 2.")
        self.assert_resumes(digits, settings, unbroken)

    @pytest.mark.parametrize(
        "place", [(run_module, "write_tensors"), (Translation, "save"), (shutil, "rmtree")]
    )
    def test_after_a_full_disk(self, digits, settings, unbroken, place, monkeypatch):
        real = getattr(*place)

        def fill_up(*arguments, **options):
            if not options and Path("run/log.jsonl").exists() and len(log_of("run")) > 150:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(*arguments, **options)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(*place, fill_up)
            api.train(digits, settings=settings, max_steps=self.STEPS, output="run")
        assert api.load("run").decode("1 2.")
        self.assert_resumes(digits, settings, unbroken)
