"""What `s2s decode` costs apart from its arithmetic: time from cold, and memory on a long input.

    python benchmarks/decode_footprint.py MODEL [--lines 100000 1000000 --text FILE] [-- OPTION...]

The options go to `s2s decode`. Its kernels are compiled before anything is timed.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds_to_answer(*arguments):
    """Until the first line of output, which leaves out the interpreter's exit."""
    started, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe) as process:
        process.stdin.write(b"Two dogs play in the snow.\n")
        process.stdin.close()
        if not process.stdout.readline():
            sys.exit("there was no answer")
        return time.perf_counter() - started


def peak_memory_mb(command, text, count):
    with tempfile.NamedTemporaryFile("wb") as file:
        file.writelines(itertools.islice(itertools.cycle(text.splitlines(keepends=True)), count))
        file.flush()
        arguments = [sys.executable, *command, file.name]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
            answers = sum(1 for _ in process.stdout)
            usage = os.wait4(process.pid, 0)[2]
    if answers != count:
        sys.exit(f"{answers} answers to {count} lines")
    return usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lines", type=int, nargs="+", default=[])
    parser.add_argument("--text", type=Path, help="repeated to make that many lines")
    options = parser.parse_intermixed_args()
    decode = ["-m", "s2s", "decode", options.model, *options.options]
    commands = {"import torch": ["-c", "import torch; print(flush=True)"], "s2s decode": decode}
    seconds_to_answer(*decode)
    rounds = [[seconds_to_answer(*c) for c in commands.values()] for _ in range(options.rounds)]
    for name, each in zip(commands, zip(*rounds, strict=True), strict=bool(rounds)):
        print(f"{name}: {statistics.median(each):.2f} s ({min(each):.2f} to {max(each):.2f})")
    for count in options.lines:
        started = time.perf_counter()
        peak = peak_memory_mb(decode, options.text.read_bytes(), count)
        print(f"{count:,} lines: {peak:,.0f} MB at peak, {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
