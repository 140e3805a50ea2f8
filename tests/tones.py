"""A language whose words are pairs of tones, which a toy model learns to hear in seconds."""

import itertools

import numpy as np
import soundfile

import s2s

RATE = 16_000
WORD_SECONDS = 0.2
WORDS = {
    "ant": (300, 1100),
    "bee": (450, 1500),
    "cat": (650, 2000),
    "dog": (850, 2600),
    "eel": (200, 3200),
}
SHAPE = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 64, "channels": 4, "kernel": 5}
PLAIN = dict.fromkeys(
    ["speed", "stretch", "warp", "frequency_masks", "time_masks", "consistency"], 0
)
"""Tones differ only in pitch, which the usual augmentation would change or hide."""


def sentence(count, seed):
    return " ".join(np.random.default_rng(seed).choice(list(WORDS), count))


def timed(text, rate=RATE, seed=0):
    """The samples, which end as the last word does, and when each word starts."""
    random, parts, starts = np.random.default_rng(seed), [], []
    times = np.arange(round(WORD_SECONDS * rate)) / rate
    for word in text.split():
        parts.append(np.zeros(round(random.uniform(0.12, 0.3) * rate)))
        starts.append(sum(map(len, parts)) / rate)
        tones = sum(np.sin(2 * np.pi * pitch * times) for pitch in WORDS[word])
        parts.append(0.25 * tones * np.hanning(len(times)) ** 0.3)
    samples = np.concatenate(parts)
    return (samples + random.normal(0, 0.003, len(samples))).astype(np.float32), starts


def say(text, rate=RATE, seed=0):
    return timed(text, rate, seed)[0]


def write(path, text, seed=0):
    soundfile.write(path, say(text, seed=seed), RATE)
    return path


def dataset(folder):
    """Tokenized, with a speaker for each row."""
    tables, seeds = {}, itertools.count(1)
    for split, count in [("train", 120), ("valid", 8), ("test", 8)]:
        rows = ["audio,text,speaker"]
        for seed in itertools.islice(seeds, count):
            text = sentence(1 + seed % 5, seed)
            rows.append(f"{write(folder / f'{seed}.wav', text, seed)},{text},{split}{seed % 2}")
        tables[split] = folder / f"{split}.csv"
        tables[split].write_text("\n".join(rows) + "\n")
    raw = s2s.prepare("asr", **tables, output=folder / "raw")
    return s2s.tokenize(raw, output=folder / "tokenized")


def train(data, output, steps=100, **shape):
    settings = {f"model.{name}": value for name, value in (SHAPE | {"bands": 24} | shape).items()}
    settings |= PLAIN | {"noise": 0.5, "dropout": 0}
    settings |= {"batch_tokens": 250, "learning_rate": 0.02, "warmup_steps": 10}
    settings |= {"precision": "fp32"}
    return s2s.train(data, settings=settings, max_steps=steps, output=output)
