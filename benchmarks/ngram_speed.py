"""N-gram estimation, ARPA import and queries, side by side with KenLM on the same text.

    python benchmarks/ngram_speed.py train.txt test.txt --kenlm kenlm/build/bin

KenLM's source archive builds the programs: `cmake .. && make lmplz build_binary kenlm_benchmark`.
Commands are timed whole, start-up included, with kernels already compiled. Each figure is the
median of the passes.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import numpy as np

from s2s.search.ngram.artifact import TextModel
from s2s.store.lines import read_lines
from s2s.store.model import open_model

S2S = [sys.executable, "-m", "s2s"]


def run(command, stdin=os.devnull, stdout="out.txt"):
    """Seconds on the clock, seconds of CPU, and the peak memory in MB."""
    shutil.rmtree("out", ignore_errors=True)
    started = time.perf_counter()
    with Path(stdin).open() as source, Path(stdout).open("w") as sink, Path("log").open("w") as log:
        child = subprocess.Popen(list(map(str, command)), stdin=source, stdout=sink, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(Path("log").read_text())
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_commands(options):
    order, tools = options.order, options.kenlm
    train = [*S2S, "train", "data", "--model", "ngram", "--set", f"model.order={order}", "-o"]
    run(
        [
            *S2S,
            "prepare",
            "lm",
            "--train",
            "train",
            "--valid",
            "test",
            "--test",
            "test",
            "-o",
            "data",
        ]
    )
    run([*train, "model"])
    run([*S2S, "convert", "model", "--to", "arpa", "-o", "exported"])
    run([*S2S, "convert", "exported/model.arpa", "-o", "out"])
    lmplz = [tools / "lmplz", "-o", order, "-S", options.memory, "-T", ".", "--discount_fallback"]
    jobs = {
        "text to ARPA: lmplz": (lmplz, "train", "kenlm.arpa"),
        "ARPA to binary: build_binary": ([tools / "build_binary", "kenlm.arpa", "kenlm.bin"],),
        "text to binary: s2s train": ([*train, "out"],),
        "binary to ARPA: s2s convert": ([*S2S, "convert", "model", "--to", "arpa", "-o", "out"],),
        "ARPA to binary: s2s convert": ([*S2S, "convert", "kenlm.arpa", "-o", "out"],),
    }
    print(f"{'':32}{'seconds':>9}{'CPU':>9}{'peak MB':>9}")
    for name, job in jobs.items():
        wall, cpu, memory = np.median([run(*job) for _ in range(options.passes)], axis=0)
        print(f"{name:32}{wall:9.2f}{cpu:9.2f}{memory:9.0f}", flush=True)
    sizes = (Path(name).stat().st_size / 1e6 for name in ("model/model.safetensors", "kenlm.bin"))
    print("MB on disk: s2s {:.1f}, KenLM's probing table {:.1f}".format(*sizes))


def time_queries(options, text):
    """Each side reads word ids on one thread, just after loading its model."""
    benchmark = [options.kenlm / "kenlm_benchmark", "-m", "kenlm.bin"]
    run([*benchmark, "-v"], text, "ids")
    ours, theirs = [], []
    for _ in range(options.passes):
        run([*benchmark, "-q", "-t", 1], "ids")
        report = Path("out.txt").read_text()
        theirs.append(float(re.search(r"per query excluding load, CPU: (\S+)", report)[1]))
        loaded = TextModel.load(open_model("model"))
        rows = loaded.tokenizer.encode_target(list(read_lines(text)))
        words, offsets = np.fromiter(chain(*rows), np.int32), np.cumsum([0, *map(len, rows)])
        states, started = np.full(len(rows), loaded.start), time.process_time()
        log_probs = loaded.model.walk(states, words, offsets)[0]
        ours.append((time.process_time() - started) / len(words))
    log10 = float(re.search(r"Probability sum: (\S+)", Path("log").read_text())[1])
    print(
        f"ns of CPU for a query on {text}: s2s {statistics.median(ours) * 1e9:.0f}, "
        f"KenLM {statistics.median(theirs) * 1e9:.0f}; perplexity "
        f"{np.exp(-log_probs.mean()):.3f} and {10 ** (-log10 / len(words)):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--kenlm", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--memory", default="1G", help="lmplz's -S")
    parser.add_argument("--passes", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("train", "test"):
            with Path(folder, name).open("w", encoding="utf-8") as file:
                # lmplz refuses a text that holds <unk>.
                lines = read_lines(getattr(options, name))
                file.writelines(f"{line.replace('<unk>', '_unk_')}\n" for line in lines)
        os.chdir(folder)
        time_commands(options)
        for text in ("test", "train"):
            time_queries(options, text)


if __name__ == "__main__":
    main()
