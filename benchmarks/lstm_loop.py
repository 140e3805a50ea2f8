"""The peer for language models: a plain PyTorch loop over `nn.LSTM`, of the size of `--model lstm`.

It prints its tokens a second as JSON. Run it through lm_speed.py.
"""

import argparse
import json
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from s2s.models.rnn.language import RecurrentLm
from s2s.ops import Hardware
from s2s.store.artifact import Artifact
from s2s.store.shards import read_table

WARMUP_STEPS = 3


class Model(nn.Module):
    def __init__(self, vocab_size: int, width: int, hidden: int, layers: int, **_: object) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(vocab_size, width), nn.Dropout(0.3)
        self.lstm, self.readout = nn.LSTM(width, hidden, layers), nn.Linear(hidden, width)
        nn.init.normal_(self.embedding.weight, std=0.05)

    def forward(self, tokens: torch.Tensor, state: tuple | None) -> tuple[torch.Tensor, tuple]:
        x, state = self.lstm(self.dropout(self.embedding(tokens)), state)
        logits = F.linear(self.readout(self.dropout(x)), self.embedding.weight)
        return logits, tuple(part.detach() for part in state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--precision", choices=["fp32", "autocast", "bf16"], default="fp32")
    parser.add_argument("--streams", type=int, required=True)
    parser.add_argument("--window", type=int, required=True)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    Hardware.choose("cpu")  # It gets the same tuned malloc.
    data = Artifact.open(options.dataset, "dataset")
    ids = read_table(data, "train")["text_ids"].combine_chunks().flatten().to_numpy()
    text = torch.from_numpy(ids[: len(ids) // options.streams * options.streams].astype(np.int64))
    text = text.view(options.streams, -1).T.contiguous()
    model = Model(data.manifest.details["tokenizer"]["vocab_size"], **RecurrentLm.presets["lstm"])
    model.to(torch.bfloat16 if options.precision == "bf16" else torch.float32)
    optimizer, state = torch.optim.AdamW(model.parameters(), 2e-3, fused=True), None
    for step in range(WARMUP_STEPS + options.steps):
        if step == WARMUP_STEPS:
            started = time.perf_counter()
        window = text[step * options.window :][: options.window + 1]
        with torch.autocast("cpu", torch.bfloat16, enabled=options.precision == "autocast"):
            logits, state = model(window[:-1], state)
            loss = F.cross_entropy(logits.flatten(0, 1), window[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    tokens = options.steps * options.streams * options.window
    print(json.dumps({"tokens_per_second": tokens / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
