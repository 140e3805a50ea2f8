"""The Penn Treebank recipe on the real corpus, with the real commands."""

import subprocess
import sys
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "pipelines/ptb/Makefile"


def perplexity(stage):
    table = [line.split() for line in Path(f"work/{stage}.out").read_text().splitlines()]
    return next(float(row[1].replace(",", "")) for row in table if row[0] == "perplexity")


def test_both_models_reach_a_perplexity(data):
    settings = [f"DATA={data / 'ptb'}", f"S2S={sys.executable} -m s2s", "MINUTES="]
    settings.append("TRAIN_OPTIONS=--max-steps 10")
    subprocess.run(["make", "-f", RECIPE, *settings, "all", "ngram"], check=True)
    assert perplexity("ngram-score") == pytest.approx(141, rel=0.02)
    assert perplexity("score") < 10_000  # Better than a uniform guess.
