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

    # Without hardware for it, bf16 is emulated, at a tenth of fp32's speed.
    features = torch.cpu.get_capabilities()
    has_bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    script = Path(__file__).with_name("marian_loop.py")
    peers = {
        f"transformers {precision} {attention}": [
            script, *shared, "--precision", precision, "--attention", attention,
        ]
        for precision in ["fp32", "bf16"][: 1 + has_bf16]
        for attention in ("sdpa", "eager")
    }  # fmt: skip
    trials = {name: speed(*peer, "--steps", options.steps // 3 + 1) for name, peer in peers.items()}
    print("trials:", ", ".join(f"{name} {rate:,.0f}" for name, rate in trials.items()), flush=True)
    peer = max(trials, key=trials.get)

    ours = ["-m", "s2s", "bench", "train", *shared, "--device", "cpu", "--json"]
    ours += ["--set", "dropout=0.1"]
    systems = {peer: peers[peer]} | {
        f"s2s {optimizer} {precision}": [*ours, "--optimizer", optimizer, "--precision", precision]
        for precision in options.precisions
        for optimizer in options.optimizers
    }
    rates = {name: [] for name in systems}
    for _ in range(options.rounds):
        for name, command in systems.items():
            rates[name].append(speed(*command, "--steps", options.steps))
    print("real target tokens a second: median (each round), and median ratio to the peer")
    for name, each in rates.items():
        ratio = statistics.median(a / b for a, b in zip(each, rates[peer], strict=True))
        rounds = ", ".join(f"{rate:,.0f}" for rate in each)
        print(f"{name:28}{statistics.median(each):8,.0f} ({rounds})  {ratio:.2f}x")


if __name__ == "__main__":
    main()
