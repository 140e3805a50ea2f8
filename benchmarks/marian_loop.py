"""The peer of `train_speed.py` and `gpu/run.py`: transformers' Marian model in a tuned loop.

Batches are sorted by length, Adam is fused, and glibc keeps its freed memory. It prints JSON.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import MarianConfig, MarianMTModel

from s2s.bench.train import WARMUP_STEPS
from s2s.models.transformer import Transformer
from s2s.store.artifact import Artifact
from s2s.store.shards import read_table
from s2s.text.tokenizer import Tokenizer
from s2s.training.config import TrainConfig

PAD = 0


def sorted_batches(dataset: Artifact, batch_tokens: int) -> list[list[list[list[int]]]]:
    """[sources, targets] in a random order, under whichever sort leaves the least padding."""
    table = read_table(dataset, "train")
    sides = [table[name].to_pylist() for name in ("source_ids", "target_ids")]
    source, target = (np.array([len(ids) for ids in side]) for side in sides)
    longest = np.maximum(source, target)

    def cut(order: np.ndarray) -> list[np.ndarray]:
        order = order[longest[order] <= TrainConfig().max_length]
        numbers = target[order].cumsum() // batch_tokens
        return np.split(order, np.nonzero(np.diff(numbers))[0] + 1)

    def cells(batches: list[np.ndarray]) -> int:
        return sum(len(rows) * (source[rows].max() + target[rows].max()) for rows in batches)

    zigzag = np.where(target % 2, source, -source)
    keys = [(source, target), (target, source), (zigzag, target), (source - target, longest)]
    keys += [(np.where(target // n % 2, source, -source), target // n) for n in (2, 3, 4)]
    batches = min((cut(np.lexsort(key)) for key in keys), key=cells)
    order = np.random.default_rng(0).permutation(len(batches))
    return [[[side[row] for row in batches[i]] for side in sides] for i in order]


def build(preset: str, tokenizer: Tokenizer, attention: str) -> MarianMTModel:
    shape = Transformer.presets[preset]
    config = MarianConfig(
        vocab_size=tokenizer.vocab_size,
        d_model=shape["width"],
        encoder_layers=shape["encoder_layers"],
        decoder_layers=shape["decoder_layers"],
        encoder_attention_heads=shape["heads"],
        decoder_attention_heads=shape["heads"],
        encoder_ffn_dim=shape["feed_forward"],
        decoder_ffn_dim=shape["feed_forward"],
        activation_function="relu",
        dropout=0.1,
        scale_embedding=True,
        pad_token_id=PAD,
        eos_token_id=tokenizer.eos_id,
        decoder_start_token_id=tokenizer.bos_id,
        use_cache=False,
        attn_implementation=attention,
    )
    return MarianMTModel(config).train()


def padded(rows: list[list[int]]) -> Tensor:
    return pad_sequence([torch.tensor(ids) for ids in rows], batch_first=True, padding_value=PAD)


def smoothed_loss(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(
        logits.flatten(0, 1), target.flatten(), ignore_index=PAD, label_smoothing=0.1
    )


def updater(
    model: MarianMTModel, device: str, precision: str, compiled: bool = False
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that takes one update, and returns its loss without waiting for the device.

    `precision` is fp32, bf16 (by autocast), or masters: bf16 weights that follow an fp32 copy.
    """
    trained = [p for p in model.to(device).parameters() if p.requires_grad]
    masters, find_loss = trained, smoothed_loss
    if precision == "masters":
        masters = [parameter.detach().clone() for parameter in trained]
        for master in masters:
            master.grad = torch.zeros_like(master)
        model.bfloat16()
    if compiled:
        find_loss = torch.compile(smoothed_loss, dynamic=True)
        for layer in [*model.model.encoder.layers, *model.model.decoder.layers]:
            layer.compile(dynamic=True)
    optimizer = torch.optim.AdamW(masters, lr=1e-4, betas=(0.9, 0.98), fused=True)

    def update(source: Tensor, target: Tensor) -> Tensor:
        source, target = (side.to(device, non_blocking=True) for side in (source, target))
        previous = F.pad(target[:, :-1], (1, 0), value=model.config.decoder_start_token_id)
        mask = source != PAD
        if source.is_cuda:  # transformers reads a mask of two dimensions on the host.
            dtype = torch.float32 if precision == "fp32" else torch.bfloat16
            mask = mask[:, None, None].to(dtype).log()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            logits = model(source, attention_mask=mask, decoder_input_ids=previous).logits
            loss = find_loss(logits, target)
        loss.backward()
        if masters is not trained:
            torch._foreach_copy_([m.grad for m in masters], [p.grad for p in trained])
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        with torch.no_grad():
            if masters is not trained:
                torch._foreach_copy_(trained, masters)
            for parameter in trained:
                parameter.grad = None
        return loss.detach()

    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--model", required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-tokens", type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--attention", choices=["sdpa", "eager"], required=True)
    options = parser.parse_args()
    for threshold in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(threshold, 1 << 30)

    dataset = Artifact.open(options.dataset)
    model = build(options.model, Tokenizer.load(dataset.path), options.attention)
    update = updater(model, "cpu", options.precision)
    batches = sorted_batches(dataset, options.batch_tokens)
    tokens, seconds = 0, 0.0
    for step in range(WARMUP_STEPS + options.steps):
        source, target = map(padded, batches[step % len(batches)])
        started = time.perf_counter()
        update(source, target)
        if step >= WARMUP_STEPS:
            seconds += time.perf_counter() - started
            tokens += int((target != PAD).sum())
    print(json.dumps({"tokens_per_second": tokens / seconds}))


if __name__ == "__main__":
    main()
