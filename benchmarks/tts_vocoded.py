"""What Griffin-Lim costs in intelligibility: real clips, made into frames and back into samples.

    python benchmarks/tts_vocoded.py DATASET FOLDER
    s2s prepare tts --test FOLDER/clips.jsonl \\
      | s2s decode hf:openai/whisper-base --data - | s2s score

It takes the test split. A trained vocoder needs no script: `s2s decode VOCODER --data DATASET`.
"""

import argparse
import json
from pathlib import Path

from s2s.audio.mel import MelSettings, mel_of
from s2s.audio.write import save_wav
from s2s.models.voice.voice import GriffinLim
from s2s.ops import Packed
from s2s.store.artifact import Artifact
from s2s.store.shards import read_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()

    vocoder, lines = GriffinLim(MelSettings()), []
    mel = mel_of(vocoder.settings)
    rows = read_table(Artifact.open(arguments.dataset, "dataset"), "test").to_pylist()
    for number, row in enumerate(rows):
        [samples] = vocoder.waveforms(Packed.joining([mel(mel.read(row["audio"]))]))
        clip = samples.clamp(-1, 1).numpy(), mel.settings.sample_rate
        save_wav(arguments.folder / f"{number}.wav", [clip])
        lines.append(json.dumps({"audio": f"{number}.wav", "text": row["text"]}) + "\n")
    (arguments.folder / "clips.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
