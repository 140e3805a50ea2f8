"""`s2s score` against `sacrebleu --paired-bs` as whole commands, and its memory on a long input.

    python benchmarks/score_speed.py WMT22_FOLDER [--rounds 7] [--lines 100000 1000000]

Both compare three systems with 1,000 resamples. They run in turn, after a round that is not timed.
"""

import argparse
import itertools
import lzma
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = ["ref.A", "hyp.JDExploreAcademy", "hyp.Online-B", "hyp.OpenNMT"]


def run(folder, *arguments):
    """Seconds, CPU seconds and peak megabytes. Both keep bytecode, as installed packages do."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryFile() as printed:
        started = time.perf_counter()
        command = [sys.executable, "-m", *arguments]
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        printed.seek(0)
        if os.waitstatus_to_exitcode(status) not in (0, int(arguments[0] == "s2s")):
            sys.exit(printed.read().decode())
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(folder, metrics, rounds):
    reference, baseline, *others = FILES
    commands = [
        ["s2s", "score", *others, "--ref", reference, "--baseline", baseline, "--metric", *metrics],
        [
            "sacrebleu",
            reference,
            "-i",
            baseline,
            *others,
            "--paired-bs",
            "-f",
            "text",
            "-m",
            *metrics,
        ],
    ]
    found = [[run(folder, *command) for command in commands] for _ in range(rounds + 1)][1:]
    for place, clock in enumerate(["wall", "CPU"]):
        ours, theirs = (statistics.median(r[side][place] for r in found) for side in (0, 1))
        print(
            f"{' '.join(metrics)}, {clock}: s2s {ours:.2f} s, sacrebleu {theirs:.2f} s, "
            f"ratio {ours / theirs:.2f}"
        )


def long_input(folder, count, metrics, kaldi):
    for name in FILES[:3]:
        lines = Path(folder, name).read_bytes().splitlines(keepends=True)
        with Path(folder, f"long.{name}").open("wb") as file:
            for number, line in zip(range(count), itertools.cycle(lines)):
                # A word of its own keeps every line out of every cache.
                file.write(b"utt-%d " % number * kaldi + b"n%d; " % number + line)
    reference, baseline, system = (f"long.{name}" for name in FILES[:3])
    options = ["--baseline", baseline, "--format", "kaldi" if kaldi else "lines"]
    seconds, _, peak = run(
        folder, "s2s", "score", system, "--ref", reference, *options, "--metric", *metrics
    )
    print(f"{count:,} lines, {' '.join(metrics)}: {peak:,.0f} MB at peak, {seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wmt22", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--lines", type=int, nargs="+", default=[])
    parser.add_argument("--metric", nargs="+", default=["bleu", "chrf"], help="for --lines")
    parser.add_argument("--kaldi", action="store_true", help="give those lines ids to join by")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            packed = options.wmt22 / f"generaltest2022.en-de.{name}.de.xz"
            Path(folder, name).write_bytes(lzma.decompress(packed.read_bytes()))
        for metrics in (["bleu"], ["bleu", "chrf"]) if options.rounds else ():
            compare(folder, metrics, options.rounds)
        for count in options.lines:
            long_input(folder, count, options.metric, options.kaldi)


if __name__ == "__main__":
    main()
