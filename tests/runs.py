"""Starting training as a user does, watching it, and reading what it leaves."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from s2s.store.model import checkpoints


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def log_of(run):
    return [json.loads(line) for line in (Path(run) / "log.jsonl").read_text().splitlines()]


def last_weights(run):
    return (checkpoints(Path(run))[-1].path / "model.safetensors").read_bytes()


def steps_in(run):
    log = Path(run) / "log.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


@contextmanager
def started(*arguments, before=(), env=None):
    """`s2s train`, which is killed if it outlives the block."""
    command = [*before, sys.executable, "-m", "s2s", "train", *arguments]
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_step(process, run, step):
    while steps_in(run) < step:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def ended(process, code, within=300):
    """Its stdout and stderr. They close only when every process that it started has ended."""
    out, errors = process.communicate(timeout=within)
    assert process.returncode == code, errors
    assert all(line.startswith("s2s train: ") for line in errors.splitlines()), errors
    return out, errors


def with_fault(code):
    """An environment in which each process runs `code` before each pass over `rows`."""
    folder = Path("fault").resolve()
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import os, torch\n"
        "from s2s.tasks.translate import Translation\n"
        "loss = Translation.loss\n"
        "def faulty(self, rows, *others):\n"
        f"    if self.network.training: {code}\n"
        "    return loss(self, rows, *others)\n"
        "Translation.loss = faulty\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
