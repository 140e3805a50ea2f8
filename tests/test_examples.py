"""The examples, and the code in the docs, at a small size."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, env=os.environ | env | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def corpus():
    numbers = range(100, 220)
    Path("train.en").write_text("".join(f"number {n} is here\n" for n in numbers))
    Path("train.de").write_text("".join(f"Nummer {n} ist hier\n" for n in numbers))
    Path("test.tsv").write_text("number 7 is here\tNummer 7 ist hier\n")


def test_the_demo_prints_error_rates_and_a_command_to_try():
    printed = run(ROOT / "examples/demo.sh", MINUTES="0.02")
    assert re.search(r"^wer +\d+\.\d+", printed, re.MULTILINE | re.IGNORECASE)
    [command] = re.findall(r"echo .*", printed)
    assert run("sh", "-c", command.replace("bin/s2s", "s2s")).count("\n") == 1


def test_the_python_example(corpus):
    printed = run("python", ROOT / "examples/translate.py", "train.en", "train.de", "0.01")
    assert re.fullmatch(r"BLEU \d+\.\d\n.+\n", printed, re.DOTALL)


def test_the_code_in_the_python_manual(corpus):
    manual = (ROOT / "docs/python.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    names = {}
    exec(code, names)
    assert 0 <= names["report"]["bleu"] <= 100
    assert names["translator"].artifact.path == Path("my-model")
