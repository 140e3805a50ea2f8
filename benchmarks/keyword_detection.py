"""How well a classifier of words finds them in long recordings, and how often it fires on others.

    python benchmarks/keyword_detection.py MODEL DATASET --split test --speech LibriSpeech/

The split's clips are shuffled into one recording, with pauses and pink noise. Every label is looked
for. A hit is the first occurrence of the right label whose middle is within a clip; any other
occurrence is a false alarm, and so is each in `--speech`, even where the word was really said.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import s2s
from s2s.audio.read import read_audio
from s2s.audio.resample import resample
from s2s.store.artifact import Artifact
from s2s.store.shards import read_table

THRESHOLDS = (0.7, 0.8, 0.85, 0.9, 0.95)
RATE = 16_000


def samples_of(source) -> np.ndarray:
    samples, rate = read_audio(source)
    return resample(torch.from_numpy(samples), rate, RATE).numpy()


def clips_of(dataset: str, split: str) -> list[tuple[np.ndarray, str]]:
    rows = read_table(Artifact.open(dataset, "dataset"), split).to_pylist()
    return [(samples_of(row["audio"]), row["label"]) for row in rows]


def speech_of(folder: str, minutes: float) -> np.ndarray:
    """Files from all over the folder, end to end."""
    paths, parts = sorted(Path(folder).rglob("*.flac")), []
    for place in np.random.default_rng(0).permutation(len(paths)):
        if sum(map(len, parts)) < 60 * minutes * RATE:
            parts.append(samples_of(paths[place]))
    return np.concatenate(parts)


def pink_noise(count: int, random: np.random.Generator) -> np.ndarray:
    size = 1 << (count - 1).bit_length()
    frequencies = np.fft.rfftfreq(size, 1 / RATE).clip(50)
    noise = np.fft.irfft(np.fft.rfft(random.standard_normal(size)) / frequencies**0.5)[:count]
    return (noise / noise.std()).astype(np.float32)


def long_recording(clips, pauses: tuple[float, float], snr: float):
    """Its samples, and each clip's label, start and end. Clips vary by 6 dB around the SNR."""
    random, parts, truth, done = np.random.default_rng(0), [], [], 0
    for place in random.permutation(len(clips)):
        samples, label = clips[place]
        pause = np.zeros(int(random.uniform(*pauses) * RATE), np.float32)
        parts += [pause, samples * (0.03 * 10 ** random.uniform(-0.15, 0.15) / samples.std())]
        start, done = done + len(pause), done + len(pause) + len(samples)
        truth.append((label, start / RATE, done / RATE))
    whole = np.concatenate([*parts, np.zeros(RATE, np.float32)])
    return whole + pink_noise(len(whole), random) * 0.03 * 10 ** (-snr / 20), truth


def detection(model, name: str, samples: np.ndarray, truth=()) -> None:
    labels, hours = model.task.tokenizer.names, len(samples) / RATE / 3600
    found = model.search((samples, RATE), detect=labels, threshold=min(THRESHOLDS)).words
    print(f"{name}: {len(truth)} words in {60 * hours:.1f} minutes")
    for threshold in THRESHOLDS:
        words, errors = [word for word in found if word.confidence >= threshold], []
        for label, start, end in truth:
            own = (w for w in words if w.text == label and start <= (w.start + w.end) / 2 <= end)
            if word := next(own, None):
                errors.append((abs(word.start - start), abs(word.end - end)))
        false = len(words) - len(errors)
        line = f"  {threshold:.2f}: {false} false alarms, {false / hours / len(labels):.1f} an hour"
        line += " for each label"
        if errors:
            starts, ends = 1000 * np.median(errors, axis=0)
            line += f"; {len(errors)} hits, {len(truth) - len(errors)} misses"
            line += f"; median error of start {starts:.0f} ms, and of end {ends:.0f} ms"
        print(line)


def accuracy(model, name: str, clips, silence: float = 0, snr: float = np.inf) -> None:
    random, inputs = np.random.default_rng(0), []
    for samples, _ in clips:
        padded = np.pad(samples, (random.random(2) * silence * RATE).astype(int))
        noise = pink_noise(len(padded), random) * samples.std() * 10 ** (-snr / 20)
        inputs.append((padded + noise, RATE))
    outputs = model.decode(inputs)
    wrong = sum(output != label for output, (_, label) in zip(outputs, clips, strict=True))
    print(f"{name}: {wrong} of {len(clips)} wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--split", default="valid")
    parser.add_argument("--speech", help="A folder of FLAC files of other speech.")
    parser.add_argument("--minutes", type=float, default=10, help="How much of it to use.")
    options = parser.parse_args()
    model, clips = s2s.load(options.model), clips_of(options.dataset, options.split)
    accuracy(model, "Clips as they are", clips)
    accuracy(model, "With up to 2 s of digital silence on each side", clips, 2)
    accuracy(model, "The same, in noise at 20 dB", clips, 2, snr=20)
    for pauses, snr in [((0.3, 1.5), 20), ((0.3, 1.5), 10), ((0.1, 0.3), 20)]:
        name = f"Pauses of {pauses[0]} to {pauses[1]} s, noise at {snr} dB"
        detection(model, name, *long_recording(clips, pauses, snr))
    detection(model, "Noise alone", 0.03 * pink_noise(120 * RATE, np.random.default_rng(1)))
    if options.speech:
        detection(model, "Other speech", speech_of(options.speech, options.minutes))


if __name__ == "__main__":
    main()
