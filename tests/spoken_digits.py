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


def dataset(data: Path, folder: Path):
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
            soundfile.write(folder / f"{split}{number}.wav", samples, RATE)
            rows.append(f"{split}{number}.wav,{text}")
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
    tables = {split: folder / f"{split}.csv" for split in SPLITS}
    return s2s.tokenize(s2s.prepare("tts", **tables, output=folder / "raw"), output=folder / "ids")
