import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with its artifacts under it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("S2S_WORK", raising=False)


@pytest.fixture(scope="session")
def data():
    """The folder of real corpora."""
    if not os.environ.get("S2S_DATA"):
        pytest.skip("S2S_DATA does not name the folder of real corpora")
    return Path(os.environ["S2S_DATA"])


@pytest.fixture(scope="session")
def s2s():
    """Run the command as a user would, and check its exit code."""

    def run(*arguments, stdin="", code=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "s2s", *map(str, arguments)],
            input=stdin if isinstance(stdin, bytes) else stdin.encode(),
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=600,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
