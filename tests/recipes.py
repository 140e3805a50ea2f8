"""Running a recipe of `pipelines/`, and reading what it leaves."""

import gzip
import os
import random
import subprocess
import sys
from pathlib import Path

from s2s.stages.inspect import rows

PIPELINES = Path(__file__).parents[1] / "pipelines"
STAGES = ["prepare", "tokenize", "train", "average", "decode", "score"]
BRIEF = ["MINUTES=", "TRAIN_OPTIONS=--max-steps 2 --set valid_metric=loss", "BEAM=1"]


def make(*settings, code=0, recipe="multi30k"):
    """The stages that ran, and stderr."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    programs = [f"S2S={sys.executable} -m s2s", f"PYTHON={sys.executable}"]
    done = subprocess.run(
        ["make", "-f", PIPELINES / recipe / "Makefile", *programs, *settings],
        env=env | {"no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    lines = done.stdout.splitlines()
    return [line.split()[1] for line in lines if line.startswith("s2s ")], done.stderr


def write_corpus():
    """Returns the setting that names it."""
    rng = random.Random(0)
    words = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
    Path("corpus").mkdir()
    for name, count in [("train", 200), ("val", 8), ("test_2016_flickr", 8)]:
        rows = [rng.choices(list(words), k=5) for _ in range(count)]
        for lang, spell in [("en", str), ("de", words.get)]:
            text = "".join(" ".join(map(spell, row)) + "\n" for row in rows)
            Path(f"corpus/{name}.{lang}.gz").write_bytes(gzip.compress(text.encode()))
    return "DATA=corpus"


def printed(stage):
    return Path(f"work/{stage}.out").read_text().strip()


def pairs(stage, split, target="target"):
    return [(row["source"], row[target]) for row in rows(printed(stage), split)]
