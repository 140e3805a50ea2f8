import os
import random
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path

import pytest

import s2s as api

# Toy models gain nothing from threads, and one thread keeps its pace on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("NUMBA_NUM_THREADS", "2")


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


DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """A tokenized dataset from "3 1 4." to "three one four.", which a toy model learns at once."""
    folder, draw = tmp_path_factory.mktemp("digits"), random.Random(0)
    numbers = {tuple(draw.choices(range(10), k=draw.randint(1, 6))) for _ in range(3000)}
    rows = [
        f"{' '.join(map(str, n))}.\t{' '.join(DIGITS[d] for d in n)}.\n" for n in sorted(numbers)
    ]
    (folder / "digits.tsv").write_text("".join(rows))
    prepared = api.prepare(
        "translate", train=folder / "digits.tsv", langs="nb-en", held_out=50, output=folder / "raw"
    )
    return api.tokenize(prepared, output=folder / "tokenized")


@pytest.fixture(scope="session")
def toy():
    """The settings of a model that takes milliseconds for each step."""
    shape = {"encoder_layers": 1, "decoder_layers": 1, "width": 48, "heads": 3, "feed_forward": 96}
    return {f"model.{name}": value for name, value in shape.items()} | {"batch_tokens": 256}


@pytest.fixture(scope="session")
def trained(digits, toy, tmp_path_factory):
    """A run that has learnt `digits`. Tests must not change it."""
    settings = toy | {"learning_rate": 0.01, "dropout": 0.0}
    return api.train(
        digits, settings=settings, max_steps=500, output=tmp_path_factory.mktemp("run")
    )


@pytest.fixture(scope="session")
def counting(tmp_path_factory):
    """A tokenized running text that counts on, so each line starts where the last one ended."""
    folder, draw, words = tmp_path_factory.mktemp("counting"), random.Random(0), cycle(DIGITS)
    for split, lines in [("train", 1500), ("valid", 60), ("test", 60)]:
        text = "".join(f"{' '.join(islice(words, draw.randint(3, 6)))}\n" for _ in range(lines))
        (folder / f"{split}.txt").write_text(text)
    files = {split: folder / f"{split}.txt" for split in ("train", "valid", "test")}
    prepared = api.prepare("lm", **files, output=folder / "raw")
    return api.tokenize(prepared, type="word", output=folder / "tokenized")
