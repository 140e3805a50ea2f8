"""Decoding on a CPU: s2s and CTranslate2 in turn, both in int8, on the same weights and cores.

    python benchmarks/decode_speed.py MODEL test.en test.de [--prefix TEXT] [--latency 50]

The peer's fastest settings are found first, by trying them on a sample of the same text. s2s gets
no setting but the precision and the beam.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch

import s2s
from s2s.stages.convert import resolve
from s2s.store.lines import read_lines
from s2s.store.model import open_model

CORES = torch.get_num_threads()
RATE = "tokens_per_second"


class Benchmark:
    def __init__(self, options):
        model = open_model(resolve(options.model)).path
        self.models = {"s2s": model, "peer": s2s.convert(model, to="ctranslate2").path}
        self.options = options
        self.pairs = list(zip(read_lines(options.source), read_lines(options.ref), strict=True))

    def run(self, side, settings, lines=None, precision="int8", singly=False, environment=None):
        """The results for each of `settings`, on that many evenly spaced lines."""
        count = min(lines or self.options.lines or len(self.pairs), len(self.pairs))
        sample = [self.pairs[n * len(self.pairs) // count] for n in range(count)]
        sources, references = zip(*sample, strict=True)
        job = {
            "side": side, "model": str(self.models[side]), "settings": settings, "singly": singly,
            "lines": sources, "references": references, "prefix": self.options.prefix,
            "precision": precision, "passes": 1 if precision == "fp32" else self.options.passes,
            "device": "cpu", "warm_lines": 8,
        }  # fmt: skip
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("decode_once.py")],
            input=json.dumps(job), capture_output=True, text=True,
            env=os.environ | (environment or {}),
        )  # fmt: skip
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    def fastest_peer(self, beam, singly):
        layouts = [(1, CORES, 4096), (1, 1, 4096)]
        if not singly:
            sizes = [512, 1024, 2048, 4096] if beam == 1 else [192, 384, 768, 1536]
            layouts = [(CORES, 1, size) for size in sizes] + [(1, CORES, sizes[2])]
        choices = [
            {"beam": beam, "workers": workers, "threads": threads, "batch_tokens": size}
            for workers, threads, size in layouts
        ]
        environments = [{}]
        if torch.cpu.get_capabilities().get("avx512_f"):  # Which it does not pick by itself.
            environments.append({"CT2_FORCE_CPU_ISA": "AVX512"})
        lines, trials = 8 if singly else self.options.trial_lines // min(beam, 2), []
        for environment in environments:
            results = self.run("peer", choices, lines, singly=singly, environment=environment)
            for choice, result in zip(choices, results, strict=True):
                print(f"  trial of {choice | environment}: {result[RATE]:,.0f}", flush=True)
                trials.append((result[RATE], choice, environment))
        return max(trials, key=lambda trial: trial[0])[1:]

    def compare(self, beam, singly):
        print(f"beam {beam}, {'a line at a time' if singly else 'all lines at once'}", flush=True)
        choice, environment = self.fastest_peer(beam, singly)
        sides = {"peer": choice, "s2s": {"beam": beam}}
        how = {"singly": singly, "environment": environment}
        how["lines"] = self.options.latency if singly else None
        rounds = [
            {side: self.run(side, [settings], **how)[0] for side, settings in sides.items()}
            for _ in range(self.options.rounds)
        ]
        figure, unit = ("milliseconds", "ms, the median line") if singly else (RATE, "tokens/s")
        for side, settings in sides.items():
            each = [results[side][figure] for results in rounds]
            text = f"  {side:5}{statistics.median(each):9,.0f} {unit}"
            text += f" ({', '.join(f'{value:,.0f}' for value in each)})"
            if not singly:
                text += f", BLEU {rounds[0][side]['bleu']:.2f}"
            if side in self.options.fp32 and not singly:
                [exact] = self.run(side, [settings], precision="fp32", **how)
                text += f"; in fp32 {exact[RATE]:,.0f}, BLEU {exact['bleu']:.2f}"
            print(text, flush=True)
        ratio = statistics.median(each["s2s"][figure] / each["peer"][figure] for each in rounds)
        print(f"  s2s / peer: {ratio:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source")
    parser.add_argument("ref")
    parser.add_argument("--prefix", default="", help="put before each source")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--lines", type=int, help="take this many, evenly spaced")
    parser.add_argument("--trial-lines", type=int, default=1000, help="to tune the peer on")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--passes", type=int, default=1, help="in each round; the median counts")
    parser.add_argument(
        "--fp32", nargs="+", choices=["s2s", "peer"], default=[], help="also run once in fp32"
    )
    parser.add_argument("--latency", type=int, metavar="N", help="time N lines one by one instead")
    options = parser.parse_args()
    benchmark = Benchmark(options)
    for beam in options.beams:
        benchmark.compare(beam, singly=bool(options.latency))


if __name__ == "__main__":
    main()
