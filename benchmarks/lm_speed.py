"""Training speed of `--model lstm` on a CPU, and of a plain `nn.LSTM` loop of its size, in turn.

    python benchmarks/lm_speed.py TOKENIZED_LM_DATASET

The peer's fastest precision and batch are found first, by trying them.
"""

import argparse
from pathlib import Path

from train_speed import compare, fastest, has_bf16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    script = [Path(__file__).with_name("lstm_loop.py"), options.dataset, "--window", 32]
    peers = {
        f"nn.LSTM {precision}, {streams} streams": [
            *script, "--precision", precision, "--streams", streams,
        ]
        for precision in (["fp32", "autocast", "bf16"] if has_bf16() else ["fp32"])
        for streams in (32, 64, 128)
    }  # fmt: skip
    ours = ["-m", "s2s", "bench", "train", options.dataset, "--model", "lstm", "--device", "cpu"]
    systems = fastest(peers, options.steps // 3 + 1) | {
        "s2s": [*ours, "--json"],
        "s2s, whole softmax": [*ours, "--json", "--set", "softmax_samples=0"],
    }
    compare(systems, options.steps, options.rounds)


if __name__ == "__main__":
    main()
