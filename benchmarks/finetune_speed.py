"""Fine-tuning an encoder on a CPU: `s2s train` and transformers' Trainer, in turn.

    python benchmarks/finetune_speed.py DATASET distilbert/distilbert-base-uncased

DATASET is from `s2s tokenize --like` that model, and the Trainer needs `accelerate`. Each
measurement is a fresh process with the same weights, batch size, dropout, AdamW and clipping.
"""

import argparse
import statistics
from pathlib import Path

from train_speed import has_bf16, speed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("model")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", default=["auto"], help="of s2s")
    options = parser.parse_args()
    steps, size = ["--steps", options.steps], options.batch_size

    peer = [Path(__file__).with_name("trainer_once.py"), options.dataset, "--model", options.model]
    peer += ["--batch-size", size, "--precision"]
    half = [*peer, "bf16", "--order", "sorted"]
    systems = {"Trainer fp32, sorted": [*peer, "fp32", "--order", "sorted", *steps]}
    once = {"Trainer fp32, its own order": [*peer, "fp32", "--order", "random", *steps]}
    if has_bf16():
        systems["Trainer bf16, sorted"] = [*half, *steps]
    else:
        once["Trainer bf16, emulated, one median step"] = [*half, "--steps", 1, "--warm-up", 1]
    ours = ["-m", "s2s", "bench", "train", options.dataset, "--model", f"hf:{options.model}"]
    ours += ["--batch-tokens", size, "--device", "cpu", "--json", *steps, "--precision"]
    systems |= {f"s2s {precision}": [*ours, precision] for precision in options.precisions}

    rates = {name: [] for name in systems | once}
    for number in range(options.rounds):
        for name, command in (systems if number else systems | once).items():
            rates[name].append(speed(*command))
    best = max((rates[name] for name in rates if "s2s" not in name), key=statistics.median)
    print("texts a second: median (each round), and median ratio to the fastest Trainer")
    for name, each in rates.items():
        ratio = statistics.median(a / b for a, b in zip(each, best, strict=False))
        listed = ", ".join(f"{rate:.1f}" for rate in each)
        print(f"{name:42}{statistics.median(each):7.1f} ({listed})  {ratio:.2f}x")


if __name__ == "__main__":
    main()
