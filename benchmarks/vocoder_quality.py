"""How near each vocoder comes to real clips, from their own frames, and how fast.

    python benchmarks/vocoder_quality.py DATASET [MODEL...] [--clips N] [--threads N]

DATASET is from `s2s prepare`, and its test split is read. It needs `pip install pesq`.
"""

import argparse
import math
import time

import numpy as np
import torch
from pesq import pesq

from s2s import ops
from s2s.audio.mel import MelSettings, mel_of
from s2s.audio.resample import resample
from s2s.models.voice.voice import GriffinLim, Vocoder
from s2s.ops import Packed
from s2s.store.artifact import Artifact
from s2s.store.model import open_model
from s2s.store.shards import read_table
from s2s.tasks.tts.vocoding import load_vocoder


class PlainGriffinLim(GriffinLim):
    """torchaudio's, with its defaults: 32 steps from random phases."""

    def waveforms(self, mels, seed=0):
        from torchaudio.transforms import GriffinLim

        mel, hop = mel_of(self.settings), self.settings.hop
        run = GriffinLim(self.settings.window, hop_length=hop, power=1)
        sizes = (mel.magnitudes(mels.values) @ torch.linalg.pinv(mel.filters)).clamp(min=0)
        torch.manual_seed(seed)
        return [run(each.T) for each in mels.split(sizes)]


def spectral_errors(real, copy) -> np.ndarray:
    """Spectral convergence, and the mean error in decibels, on three grids that no vocoder uses."""
    found = []
    for size in (512, 1024, 2048):
        options = {"window": torch.hann_window(size), "return_complex": True}
        a, b = (torch.stft(x, size, size // 4 - 8, **options).abs() for x in (real, copy))
        apart = (a.clamp(min=1e-3) / b.clamp(min=1e-3)).log().abs().mean() * 20 / math.log(10)
        found.append([float((a - b).norm() / a.norm()), float(apart)])
    return np.mean(found, 0)


def measure(vocoder: Vocoder, audio: list[bytes]) -> str:
    mel, rate = mel_of(vocoder.settings), vocoder.settings.sample_rate
    clips = list(map(mel.read, audio))
    mels = Packed.joining(list(map(mel, clips)))
    vocoder.waveforms(Packed.joining([mels.values[:8]]))
    started = time.process_time()
    copies = vocoder.waveforms(mels)
    speed = sum(map(len, clips)) / rate / (time.process_time() - started)
    rows = []
    for real, copy in zip(clips, copies, strict=True):
        pair = real[: len(copy)], copy[: len(real)]
        heard = pesq(16_000, *(resample(x, rate, 16_000).numpy() for x in pair), "wb")
        rows.append([*spectral_errors(*pair), heard])
    convergence, decibels, heard = np.mean(rows, 0)
    return (
        f"convergence {convergence:.3f}, {decibels:.2f} dB, PESQ {heard:.2f}, "
        f"{speed:.1f} s of audio for each CPU second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--clips", type=int, default=20)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    rows = read_table(Artifact.open(arguments.dataset, "dataset"), "test")[: arguments.clips]
    vocoders = {name: load_vocoder(open_model(name)) for name in arguments.models}
    settings = next((each.settings for each in vocoders.values()), MelSettings())
    untrained = {"torchaudio": PlainGriffinLim(settings), "Griffin-Lim": GriffinLim(settings)}
    hardware = ops.Hardware.choose("cpu", threads=arguments.threads)
    for name, vocoder in (untrained | vocoders).items():
        with torch.no_grad(), ops.using(hardware.operations()):
            print(f"{name}: {measure(vocoder, rows['audio'].to_pylist())}", flush=True)


if __name__ == "__main__":
    main()
