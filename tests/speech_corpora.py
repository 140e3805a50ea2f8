"""Tiny corpora of tones, in which each clip has a pitch of its own."""

import tarfile

from sound_files import put, tone

from s2s.audio.read import read_audio
from s2s.store.shards import read_table


def clip(number, seconds=0.125, rate=16_000):
    return tone(seconds, 200 + 7 * number, rate)


def stored(dataset, split="test", *columns):
    """Its rows, or some of their columns. Audio comes as a list of samples."""
    rows = read_table(dataset, split).to_pylist()
    for row in rows:
        row["samples"] = read_audio(row["audio"])[0].tolist() if row["audio"] else []
    if len(columns) == 1:
        return [row[columns[0]] for row in rows]
    return [tuple(row[name] for name in columns) for row in rows] if columns else rows


def table(name, references, speakers=None, column="text", first=0):
    """A TSV, and a clip for each of its rows."""
    lines = [f"audio\t{column}\tspeaker"]
    for number, reference in enumerate(references, first):
        put(f"clips/{number}.wav", clip(number))
        speaker = speakers[(number - first) % len(speakers)] if speakers else ""
        lines.append(f"clips/{number}.wav\t{reference}\t{speaker}")
    return put(name, "\n".join(lines) + "\n")


def packed(name, *paths):
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as tar:
        for path in paths:
            tar.add(path)
    return name
