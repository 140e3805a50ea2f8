"""KenLM's own reading of an ARPA file, through the program that `make kenlm` builds."""

import subprocess
import sys
from pathlib import Path

import pytest

QUERY = Path(sys.executable).with_name("kenlm-query")


def kenlm_scores(path, lines):
    """For each line, the log10 of each word and of its end."""
    if not QUERY.exists():
        pytest.skip("KenLM is not built; run `make kenlm`")
    text = "".join(f"{line}\n" for line in lines)
    printed = subprocess.check_output([QUERY, "-v", "word", path], input=text.encode())
    # Each word is printed as "WORD=ID ORDER LOG10", and a tab. Nothing marks the end of a line.
    found = iter(float(word.split()[-1]) for word in printed.split(b"\t")[:-1])
    scores = [[next(found) for _ in [*line.encode().split(), "</s>"]] for line in lines]
    assert next(found, None) is None
    return scores
