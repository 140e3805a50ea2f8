"""A small corpus for synthesis: strings of digits, joined from one FSDD speaker's recordings."""

import io
import random
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

import s2s

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
RATE, SPEAKER = 8000, "jackson"
SPLITS = {"train": 1000, "valid": 20, "test": 100}


def texts():
    """Of two to six digits, by split. None comes twice."""
    draws, found = random.Random(0), {}
    while len(found) < sum(SPLITS.values()):
        found[" ".join(draws.choices(NAMES, k=draws.randint(2, 6)))] = None
    shuffled = draws.sample(list(found), len(found))
    return {split: [shuffled.pop() for _ in range(count)] for split, count in SPLITS.items()}


def dataset(data: Path, folder: Path, levels=(1,)):
    """The clips take the `levels` in turn."""
    takes, draws = defaultdict(list), random.Random(1)
    with tarfile.open(data / "fsdd/fsdd.tar") as archive:
        for member in sorted(archive, key=lambda member: member.name):
            if f"_{SPEAKER}_" in member.name:
                content = io.BytesIO(archive.extractfile(member).read())
                takes[NAMES[int(Path(member.name).name[0])]].append(soundfile.read(content)[0])
    for split, lines in texts().items():
        rows = ["audio,text"]
        for number, text in enumerate(lines):
            samples = np.concatenate([draws.choice(takes[word]) for word in text.split()])
            samples *= levels[number % len(levels)]
            soundfile.write(folder / f"{split}{number}.wav", samples, RATE)
            rows.append(f"{split}{number}.wav,{text}")
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
    tables = {split: folder / f"{split}.csv" for split in SPLITS}
    return s2s.tokenize(s2s.prepare("tts", **tables, output=folder / "raw"), output=folder / "ids")


def alignment_figures(speeches):
    """Shares of the texts, from the token that each step attends to most."""
    paths = [(each.alignment_matrix.argmax(1), each.alignment_matrix.shape[1]) for each in speeches]
    behind = [(np.maximum.accumulate(path) - path).max() for path, _ in paths]
    return {
        "stopped": np.mean([not each.cut for each in speeches]),
        "never back": np.mean([most == 0 for most in behind]),
        "never back by over a token": np.mean([most <= 1 for most in behind]),
        "first word to last": np.mean([path[0] <= 2 and path[-1] >= n - 3 for path, n in paths]),
        "weight on that token": np.mean([each.alignment_matrix.max(1).mean() for each in speeches]),
    }
