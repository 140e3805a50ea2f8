"""bin/s2s and bin/setup, on a stand-in project that installs without a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BIN = Path(__file__).parents[1] / "bin"

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import sys, zipfile

FILES = {
    "standin.py": "import sys\\ndef main(): print(sys.stdin.read().strip(), *sys.argv[1:])",
    "standin-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: standin\\nVersion: 1",
    "standin-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true",
    "standin-1.dist-info/entry_points.txt": "[console_scripts]\\ns2s = standin:main",
    "standin-1.dist-info/RECORD": "",
}

def build_editable(folder, *args, **kwargs):
    name = "standin-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for file, text in FILES.items():
            wheel.writestr(file, text)
    return name
"""


@pytest.fixture
def checkout():
    """A checkout with a space in its name, and a link to its bin/s2s in the current folder."""
    folder = Path("a checkout")
    shutil.copytree(BIN, folder / "bin")
    shutil.copy(BIN.with_name(".python-version"), folder)
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "backend.py").write_text(BACKEND)
    Path("s2s").symlink_to(folder / "bin/s2s")
    return folder


def shell(command, python=sys.executable):
    env = os.environ | {"PYTHON": str(python), "PIP_NO_INDEX": "1"}
    return subprocess.run(command, shell=True, env=env, capture_output=True, text=True)


def test_a_pipe_sets_up_once_and_again_when_the_project_changes(checkout):
    done = shell("echo in | ./s2s 1 | ./s2s 2 | ./s2s 3 | ./s2s 4 | ./s2s 5 | ./s2s '6  7'")
    assert done.stdout == "in 1 2 3 4 5 6  7\n", done.stderr
    assert done.stderr.count("s2s: installing") == 1
    assert shell("echo | ./s2s").stderr == ""

    os.utime(checkout / ".venv/installed", (0, 0))
    (checkout / "backend.py").write_text("broken")
    done = shell("echo | ./s2s")
    assert (done.returncode, done.stdout) == (2, "")
    assert "pip could not install" in done.stderr
    assert (checkout / ".venv/installed").stat().st_mtime == 0


def test_an_old_python_is_named(checkout):
    old = Path("old-python").resolve()
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.9.2\n')
    old.chmod(0o755)
    done = shell("./s2s --help", old)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"Python 3.14 or newer is needed, and {old} is Python 3.9.2" in done.stderr
    assert not (checkout / ".venv").exists()

    (checkout / ".venv/bin").mkdir(parents=True)
    (checkout / ".venv/bin/python").symlink_to(old)
    assert "is Python 3.9.2;\nremove .venv" in shell("./s2s --help").stderr


@pytest.mark.parametrize(("works", "chosen"), [(True, "python3.14"), (False, "python3")])
def test_the_version_that_the_project_names_comes_first(checkout, works, chosen):
    """pyenv has a command for each version, which fails unless that version is selected."""
    for name, ending in [("python3", "exit 0"), ("python3.14", f"exit {int(not works)}")]:
        Path(name).write_text(f'#!/bin/sh\n[ "$2" = venv ] && echo made by {name}\n{ending}\n')
        Path(name).chmod(0o755)
    assert f"made by {chosen}\n" in shell('PATH="$PWD:$PATH" ./s2s', python="").stderr
