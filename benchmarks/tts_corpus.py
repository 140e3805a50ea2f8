"""A synthetic corpus in LJ Speech's layout: its transcripts, spoken by a Piper voice.

    python benchmarks/tts_corpus.py metadata.csv FOLDER --hours 3

Needs piper-tts, huggingface_hub and soundfile, and not s2s. The transcripts are shuffled. The first
100 go to FOLDER/test and the next 40 to FOLDER/tune, each with a `sentences.txt`, and neither they
nor their repeats are in FOLDER/train. A folder is a valid corpus at any moment.
"""

import argparse
import json
import lzma
import random
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
from huggingface_hub import hf_hub_download
from piper_tts import PiperConfig, PiperVoice

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
HELD_OUT = {"test": 100, "tune": 40}


def load_piper(threads: int) -> PiperVoice:
    weights, config = (
        hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return PiperVoice(
        onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"]),
        PiperConfig.from_dict(json.loads(Path(config).read_text())),
    )


def spoken(voice: PiperVoice, text: str) -> np.ndarray:
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])


def write_corpus(voice: PiperVoice, rows: list[list[str]], folder: Path, hours: float) -> None:
    (folder / "wavs").mkdir(parents=True)
    rate, seconds = voice.config.sample_rate, 0.0
    with (folder / "metadata.csv").open("w", buffering=1) as metadata:
        for row in rows:
            samples = spoken(voice, row[2])
            soundfile.write(folder / "wavs" / f"{row[0]}.wav", samples, rate, "PCM_16")
            metadata.write("|".join(row) + "\n")
            seconds += len(samples) / rate
            if seconds >= 3600 * hours:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", type=Path, help="LJ Speech's metadata.csv, or that as .xz")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hours", type=float, default=3)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    opener = lzma.open if arguments.metadata.suffix == ".xz" else open
    with opener(arguments.metadata, "rt", encoding="utf-8") as lines:
        by_text = {row[2]: row for row in (line.rstrip("\n").split("|") for line in lines)}
    rows = list(by_text.values())
    random.Random(0).shuffle(rows)
    voice = load_piper(arguments.threads)
    for name, count in HELD_OUT.items():
        held, rows = rows[:count], rows[count:]
        write_corpus(voice, held, arguments.folder / name, float("inf"))
        (arguments.folder / name / "sentences.txt").write_text("".join(f"{r[2]}\n" for r in held))
    write_corpus(voice, rows, arguments.folder / "train", arguments.hours)


if __name__ == "__main__":
    main()
