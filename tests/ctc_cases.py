"""Tiny CTC problems, and their exact answers by listing every alignment."""

import math
from collections import defaultdict
from itertools import groupby, pairwise, product
from pathlib import Path

import numpy as np

from s2s.search.ctc import read_lm

LETTERS = [b"", b" ", *(bytes([letter]) for letter in b"abcdefghijklmnopqrstuvwxyz'")]
UNPRUNED = {"beam": 10_000, "beam_threshold": 1e9, "lattice_beam": 1e9}


def noise(seed, frames, labels, sharpness=2.0):
    return normalized(np.random.default_rng(seed).normal(size=(frames, labels)) * sharpness)


def normalized(logits):
    return (logits - np.log(np.exp(logits).sum(1, keepdims=True))).astype(np.float32)


def said(text, spellings=LETTERS, doubts=None, seed=None):
    """Two frames of each character and a blank. `doubts` gives places a rival and its lead."""
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in text]
    logits = np.zeros((3 * len(pieces), len(spellings)))
    if seed is not None:
        logits += np.random.default_rng(seed).normal(size=logits.shape) * 3
    for place, piece in enumerate(pieces):
        logits[3 * place : 3 * place + 2, spellings.index(piece)] = 12
        logits[3 * place + 2, 0] = 12
    for place, (rival, lead) in (doubts or {}).items():
        logits[3 * place : 3 * place + 2, spellings.index(rival.encode())] = 12 + lead / 2
    return normalized(logits)


def exhaustive(log_probs, spellings, blank=0):
    """The log-probability of each sequence of words."""
    totals, rows = defaultdict(float), log_probs.tolist()
    for path in product(range(len(spellings)), repeat=len(rows)):
        text = b"".join(spellings[label] for label, _ in groupby(path) if label != blank)
        total = sum(row[label] for row, label in zip(rows, path, strict=True))
        totals[tuple(text.decode(errors="replace").split())] += math.exp(total)
    return {words: math.log(total) for words, total in totals.items()}


class Bigrams:
    """A random back-off model, as an ARPA file and as plain tables."""

    def __init__(self, words, seed=0, likely=(), path="lm.arpa"):
        draw = np.random.default_rng(seed)
        self.words = list(words)
        self.single = {w: (-draw.uniform(0.5, 2), -draw.random()) for w in [*words, "<s>", "</s>"]}
        self.single["<unk>"] = (-1.0, 0.0)
        pairs = product(["<s>", *words], [*words, "</s>"])
        self.pairs = {pair: -draw.uniform(0.5, 2) for pair in pairs if draw.random() < 0.5}
        self.pairs |= dict.fromkeys(likely, -0.01)
        lines = [
            f"\\data\\\nngram 1={len(self.single)}\nngram 2={len(self.pairs)}\n\n\\1-grams:",
            *(f"{own}\t{word}\t{backoff}" for word, (own, backoff) in self.single.items()),
            "\n\\2-grams:",
            *(f"{own}\t{first} {second}" for (first, second), own in self.pairs.items()),
            "\n\\end\\\n",
        ]
        Path(path).write_text("\n".join(lines), encoding="utf-8")
        self.model = read_lm(path)

    def log_prob(self, words):
        known = ["<s>", *(w if w in self.words else "<unk>" for w in words), "</s>"]
        return math.log(10) * sum(
            self.pairs.get((a, b), self.single[a][1] + self.single[b][0])
            for a, b in pairwise(known)
        )
