"""Speech recognition on a CPU: s2s in int8 and a peer in turn, on the same files and cores.

    python benchmarks/asr_speed.py --ljspeech LJSpeech-1.1 --librispeech LibriSpeech/dev-clean

Whisper is compared with faster-whisper in int8, on each corpus as clips and as one long file, and
wav2vec2 with transformers. The peer's fastest settings are found first, by trying them on some of
the same audio. Each side is timed warm, from paths to texts. RTFx is seconds of audio a second.
Each round has other clips, and WER is over them all: under Whisper's English normaliser, and in
brackets under the basic one, for which "3" is not "three".
"""

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import asr_once
import jiwer
import numpy as np
import soundfile

from s2s.metrics.normalizers import NORMALIZERS

# As s2s does for itself. Without it, a peer loses much of its time to page faults.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
KEEP_MEMORY |= {"MALLOC_ARENA_MAX": "1"}


class Clip(NamedTuple):
    path: str
    text: str
    seconds: float

    @classmethod
    def of(cls, path, text):
        return cls(str(path), text, soundfile.info(path).duration)


class Result(NamedTuple):
    rtfx: float
    cpu_rtfx: float
    texts: dict[Clip, str]


@functools.cache
def english_normalizer():
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
    return EnglishTextNormalizer(json.loads(spellings.read_text()))


def error_rates(*results):
    texts = {clip: text for result in results for clip, text in result.texts.items()}
    english, basic = (
        100 * jiwer.wer([plain(clip.text) for clip in texts], list(map(plain, texts.values())))
        for plain in (english_normalizer(), NORMALIZERS["basic"])
    )
    return f"WER {english:.2f} ({basic:.2f})"


def ljspeech(folder):
    for line in (folder / "metadata.csv").read_text().splitlines():
        name, _, text = line.split("|")
        # What is in brackets is read aloud, but a normaliser would drop it.
        text = text.replace("(", "").replace(")", "")
        yield Clip.of(next((folder / "wavs").glob(f"{name}.*")), text)


def librispeech(folder):
    for table in sorted(folder.rglob("*.trans.txt")):
        for name, text in (line.split(" ", 1) for line in table.read_text().splitlines()):
            yield Clip.of(next(table.parent.glob(f"{name}.*")), text)


def spread(clips, seconds):
    """Evenly spaced ones, which last about that long together."""
    count = round(len(clips) * min(seconds / sum(clip.seconds for clip in clips), 1)) or 1
    return [clips[n * len(clips) // count] for n in range(count)]


def joined(clips, seconds, path):
    """The first ones as one file, of about that length."""
    clips = clips[: np.cumsum([clip.seconds for clip in clips]).searchsorted(seconds) + 1]
    parts, rates = zip(*(soundfile.read(clip.path, dtype="int16") for clip in clips), strict=True)
    soundfile.write(path, np.concatenate(parts), rates[0])
    return [Clip.of(path, " ".join(clip.text for clip in clips))]


class Side(NamedTuple):
    process: object
    function: object
    fixed: dict
    settings: dict

    def run(self, clips):
        job = self.function, [clip.path for clip in clips], self.fixed | self.settings
        texts, *times = self.process.apply(asr_once.measure, job)
        seconds = sum(clip.seconds for clip in clips)
        return Result(*(seconds / each for each in times), dict(zip(clips, texts, strict=True)))


class Benchmark:
    def __init__(self, options, stack):
        import torch  # Here, so that the sides' processes do not import it.

        self.options, self.stack, self.cores = options, stack, options.cores
        self.has = torch.cpu.get_capabilities()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.layouts = [{"workers": 1, "threads": self.cores}]
        self.layouts += [{"workers": self.cores, "threads": 1}] * (self.cores > 1)
        corpora = {"LJ Speech": (ljspeech, options.ljspeech)}
        corpora["LibriSpeech"] = librispeech, options.librispeech
        self.corpora = {name: list(read(path)) for name, (read, path) in corpora.items() if path}
        self.first = next(iter(self.corpora.values()))
        self.shortest = [min(self.first, key=lambda clip: clip.seconds)]

    def process(self, environment):
        with mock.patch.dict(os.environ, environment):
            return self.stack.enter_context(multiprocessing.get_context("spawn").Pool(1))

    def ours(self, model, **options):
        fixed = {"model": model, "precision": self.options.precision, "threads": self.cores}
        return Side(self.process({}), asr_once.ours, fixed, options)

    def fastest(self, sides, sample):
        trials = []
        for side in sides:
            side.run(self.shortest)
            trials.append((result := side.run(sample), side))
            print(f"  trial of {side.settings}: {result.rtfx:.1f}, {error_rates(result)}")
        return max(trials, key=lambda trial: trial[0].rtfx)[1]

    def compare(self, title, ours, peers, clips):
        seconds, words = sum(c.seconds for c in clips), sum(len(c.text.split()) for c in clips)
        print(f"{title}: {len(clips)} files, {seconds:.0f} s, {words} words", flush=True)
        sides = {"s2s": ours} | peers
        shares = [clips[n :: self.options.rounds] or clips for n in range(self.options.rounds)]
        ours.run(shares[0])  # The trials have warmed the peers. This compiles or loads the kernels.
        rounds = [{name: side.run(share) for name, side in sides.items()} for share in shares]
        for name, side in sides.items():
            each = [results[name].rtfx for results in rounds]
            text = f"  {name:14} RTFx {statistics.median(each):6.1f}"
            text += f" ({', '.join(f'{x:.1f}' for x in each)})"
            text += f", {error_rates(*(results[name] for results in rounds))}"
            text += f", {statistics.median(r[name].cpu_rtfx for r in rounds):.1f} a CPU second"
            if side is not ours:
                ratios = np.median([np.divide(r["s2s"][:2], r[name][:2]) for r in rounds], axis=0)
                text += f"; s2s / peer {ratios[0]:.2f}, by CPU time {ratios[1]:.2f}"
            print(text, flush=True)

    def compare_on_clips(self, model, ours, peers, seconds):
        for corpus, clips in self.corpora.items():
            self.compare(f"{model}, {corpus}", ours, peers, spread(clips, seconds))

    def whisper(self):
        from ctranslate2.converters import TransformersConverter

        options, model = self.options, self.options.whisper
        copied = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(model, copy_files=copied)
        fixed = {"model": converter.convert(str(self.folder / "whisper"), quantization="int8")}
        ours = self.ours(model, beam=1, language="en")
        environments = [{}]
        if self.has.get("avx512_f"):  # Which it does not pick by itself.
            environments.append({"CT2_FORCE_CPU_ISA": "AVX512"})
        processes = [self.process(KEEP_MEMORY | each) for each in environments]

        def peers(layouts, stamps):
            each = [
                o | {"batch": n, "timestamps": t} for o in layouts for n in (0, 8) for t in stamps
            ]
            return [Side(p, asr_once.faster_whisper, fixed, o) for p in processes for o in each]

        if options.whisper_seconds:
            sample = spread(self.first, options.trial_seconds)
            peer = {"faster-whisper": self.fastest(peers(self.layouts, [False]), sample)}
            self.compare_on_clips(model, ours, peer, options.whisper_seconds)
        if options.long_seconds:
            sample = joined(self.first, 4 * options.trial_seconds, self.folder / "sample.flac")
            peer = {"faster-whisper": self.fastest(peers(self.layouts[:1], [False, True]), sample)}
            for corpus, clips in self.corpora.items():
                whole = joined(clips, options.long_seconds, self.folder / "long.flac")
                self.compare(f"{model}, {corpus} as one long file", ours, peer, whole)

    def wav2vec2(self):
        options, model, process = self.options, self.options.wav2vec2, self.process(KEEP_MEMORY)
        native, peers = self.has.get("avx512_bf16") or self.has.get("amx_bf16"), {}
        choices = [layout | {"batch": 1} for layout in self.layouts]
        choices.append(self.layouts[0] | {"batch": 4})
        for dtype in ("bfloat16", "float32"):
            fixed = {"model": model}
            sides = [
                Side(process, asr_once.transformers, fixed, {"dtype": dtype} | c) for c in choices
            ]
            if dtype == "bfloat16" and not native:
                print("bfloat16 is emulated here, so it runs on the shortest clip alone")
                self.fastest(sides[:1], self.shortest)
            elif dtype == "bfloat16" or not native:
                peers[dtype] = self.fastest(sides, spread(self.first, options.trial_seconds))
        self.compare_on_clips(model, self.ours(model), peers, options.wav2vec2_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ljspeech", type=Path, help="a folder with metadata.csv")
    parser.add_argument("--librispeech", type=Path, help="a folder with *.trans.txt under it")
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--wav2vec2", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--precision", default="int8", help="of s2s")
    for name, default, what in [
        ("whisper", 480, "of each corpus's clips; 0 for none"),
        ("long", 660, "of each corpus's long file; 0 for none"),
        ("wav2vec2", 260, "of each corpus's clips; 0 for none"),
        ("trial", 26, "of clips to tune a peer on, and a quarter of a long file for that"),
    ]:
        parser.add_argument(f"--{name}-seconds", type=float, default=default, help=what)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if not (options.ljspeech or options.librispeech):
        parser.error("give --ljspeech, --librispeech or both")
    with ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        if options.whisper_seconds or options.long_seconds:
            benchmark.whisper()
        if options.wav2vec2_seconds:
            benchmark.wav2vec2()


if __name__ == "__main__":
    main()
