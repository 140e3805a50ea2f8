"""Training speed on a CPU: `s2s train` and a tuned transformers loop, in turn.

    python benchmarks/train_speed.py TOKENIZED_DATASET [--model transformer-base]

Each measurement is a fresh process with the same model shape, vocabulary, update size, dropout,
label smoothing and clipping. The peer's fastest settings are found first, by trying them.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import torch


def speed(*command: object) -> float:
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["tokens_per_second"]


def has_bf16() -> bool:
    """Without hardware for it, bf16 is emulated, at a tenth of fp32's speed."""
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def fastest(peers: dict[str, list], steps: int) -> dict[str, list]:
    trials = {name: speed(*peer, "--steps", steps) for name, peer in peers.items()}
    print("trials:", ", ".join(f"{name} {rate:,.0f}" for name, rate in trials.items()), flush=True)
    return {(best := max(trials, key=trials.get)): peers[best]}


def compare(systems: dict[str, list], steps: int, rounds: int) -> None:
    """The first system is the peer."""
    rates = {name: [] for name in systems}
    for _ in range(rounds):
        for name, command in systems.items():
            rates[name].append(speed(*command, "--steps", steps))
    print("real target tokens a second: median (each round), and median ratio to the peer")
    peer = next(iter(rates.values()))
    for name, each in rates.items():
        ratio = statistics.median(a / b for a, b in zip(each, peer, strict=True))
        listed = ", ".join(f"{rate:,.0f}" for rate in each)
        print(f"{name:28}{statistics.median(each):8,.0f} ({listed})  {ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="transformer-small")
    parser.add_argument("--batch-tokens", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--optimizers", nargs="+", default=["adamw", "muon"], help="of s2s")
    parser.add_argument("--precisions", nargs="+", default=["auto"], help="of s2s")
    options = parser.parse_args()
    shared = [options.dataset, "--model", options.model, "--batch-tokens", options.batch_tokens]

    script = Path(__file__).with_name("marian_loop.py")
    peers = {
        f"transformers {precision} {attention}": [
            script, *shared, "--precision", precision, "--attention", attention,
        ]
        for precision in ["fp32", "bf16"][: 1 + has_bf16()]
        for attention in ("sdpa", "eager")
    }  # fmt: skip
    ours = ["-m", "s2s", "bench", "train", *shared, "--device", "cpu", "--json"]
    ours += ["--set", "dropout=0.1"]
    systems = fastest(peers, options.steps // 3 + 1) | {
        f"s2s {optimizer} {precision}": [*ours, "--optimizer", optimizer, "--precision", precision]
        for precision in options.precisions
        for optimizer in options.optimizers
    }
    compare(systems, options.steps, options.rounds)


if __name__ == "__main__":
    main()
