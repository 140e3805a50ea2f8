"""The Penn Treebank 5-gram against KenLM: `make kenlm`, and `lmplz` on the PATH."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kenlm_peer import kenlm_scores

import s2s
from s2s.search.ngram.artifact import TextModel
from s2s.stages.train_ngram import train_ngram
from s2s.store.lines import read_lines


def lines_of(data, split, unknown="<unk>"):
    lines = read_lines(data / "ptb" / f"ptb.{split}.txt.xz")
    return [line.replace("<unk>", unknown) for line in lines]


def trained(lines, shape):
    Path("train.txt").write_text("".join(f"{line}\n" for line in lines))
    Path("valid.txt").write_text("nothing\n")
    dataset = s2s.prepare("lm", train="train.txt", valid="valid.txt", test="valid.txt")
    return train_ngram(dataset, shape)


def log10s(model, lines):
    loaded = TextModel.load(model)
    return np.concatenate(loaded.read(loaded.tokenizer.encode_target(lines))[0]) / math.log(10)


def test_kenlm_reads_the_export_to_the_same_scores(data):
    model = trained(lines_of(data, "train"), {})
    arpa = s2s.convert(model, to="arpa").path / "model.arpa"
    lines = [*lines_of(data, "test"), "the zebroid <unk> of <UNK>\u00a0the  end"]
    expected = np.concatenate(kenlm_scores(arpa, lines))
    assert np.abs(log10s(model, lines) - expected).max() < 1e-5


@pytest.mark.skipif(not shutil.which("lmplz"), reason="lmplz is not on the PATH")
@pytest.mark.parametrize(("order", "prune"), [(5, "0"), (4, "0 1 1 2")])
def test_lmplz_estimates_the_same_model(data, order, prune):
    # It refuses a text that holds <unk>.
    model = trained(lines_of(data, "train", "_unk_"), {"order": order, "prune": prune})
    command = f"lmplz -o {order} --prune {prune} -S 500M -T . --text train.txt --arpa peer.arpa"
    subprocess.run(command.split(), check=True, capture_output=True)
    peer = s2s.convert("peer.arpa", output="peer")
    assert peer.manifest.details["ngrams"] == model.manifest.details["ngrams"]
    lines = [*lines_of(data, "test", "_unk_"), "the zebroid"]
    assert np.abs(log10s(model, lines) - log10s(peer, lines)).max() < 1e-3
