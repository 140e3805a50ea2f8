"""What the workers run for s2s, and for the card itself. Each imports only what it needs."""

import os
import platform
import time
from importlib import metadata
from pathlib import Path

import s2s

PACKAGES = ["torch", "triton", "deepspeed", "transformers", "eole", "ctranslate2", "sacrebleu"]


def machine(device: str) -> dict:
    import torch

    found = {each.name.lower(): each.version for each in reversed([*metadata.distributions()])}
    return {
        "card": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "s2s": s2s.__version__,
    } | {name: found.get(name) for name in PACKAGES}


def now(device: str) -> float:
    """The clock, once the device has done all that it was given."""
    import torch

    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def ceiling(device: str, size: int, products: int = 50) -> dict:
    """The best window counts. A card may slow down as it reaches its power limit."""
    import torch

    a, b = torch.randn(2, size, size, device=device, dtype=torch.bfloat16)
    result, windows = a @ b, []
    for _ in range(10):
        started = now(device)
        for _ in range(products):
            torch.mm(a, b, out=result)
        windows.append(products * 2 * size**3 / (now(device) - started) / 1e12)
    return {"size": size, "tflops": max(windows), "windows": windows}


def tokenized(task: str, langs: str | None, files: dict, tokenizer: dict) -> str:
    return str(s2s.tokenize(s2s.prepare(task, langs=langs, **files), **tokenizer).path)


def training_speed(dataset: str, words: list[str], settings: dict, **options) -> dict:
    import torch

    from s2s.bench.train import bench_train
    from s2s.store.settings import read_settings

    speed = bench_train(dataset, settings=read_settings(None, words) | settings, **options)
    names = "tokens_per_second", "windows", "tokens_per_step", "parameters"
    result = {name: getattr(speed, name) for name in names}
    if torch.cuda.is_initialized():
        result["peak_gpu_mb"] = torch.cuda.max_memory_reserved() / 2**20
        torch.cuda.reset_peak_memory_stats()
    return result


def operations_per_token(dataset: str, preset: str) -> float:
    """Floating-point operations of training for each target token, over the training split.

    With width d, feed-forward size f, vocabulary V, E encoder and D decoder layers, a pair of S
    source and T target tokens takes this many multiply-adds on the way forward:

        S (E (4dd + 2df) + D 2dd) + T (D (6dd + 2df) + dV) + 2d (E SS + D (T (T + 1) / 2 + ST))

    Each is 2 operations, and the way back takes twice as many. Padding, anything worked out
    twice and the optimizer count for nothing.
    """
    import numpy as np

    from s2s.models.transformer import Transformer
    from s2s.store.artifact import Artifact
    from s2s.store.shards import read_table
    from s2s.text.tokenizer import Tokenizer
    from s2s.training.config import TrainConfig

    rows, shape = read_table(Artifact.open(dataset), "train"), Transformer.presets[preset]
    columns = (rows[name].combine_chunks() for name in ("source_ids", "target_ids"))
    lengths = np.array([column.value_lengths().to_numpy() for column in columns], dtype=float)
    s, t = lengths[:, lengths.max(0) <= TrainConfig().max_length]
    d, f, v = shape["width"], shape["feed_forward"], Tokenizer.load(Path(dataset)).vocab_size
    encoders, decoders = shape["encoder_layers"], shape["decoder_layers"]
    source = s * (encoders * (4 * d * d + 2 * d * f) + decoders * 2 * d * d)
    target = t * (decoders * (6 * d * d + 2 * d * f) + d * v)
    attention = 2 * d * (encoders * s * s + decoders * (t * (t + 1) / 2 + s * t))
    return float(6 * (source + target + attention).sum() / t.sum())


def averaged(run: str) -> str:
    return str(s2s.average(run).path)


def scored(model: str, dataset: str, split: str, metric: str, device: str) -> float:
    hypotheses = s2s.decode(model, data=dataset, split=split, device=device)
    [report] = s2s.score([hypotheses], metrics=[metric])
    return report[metric]


def exported(model: str) -> str:
    return str(s2s.convert(model, to="ctranslate2").path)


def untrained_export(preset: str, folder: str, size: int) -> None:
    from s2s.convert.ctranslate2 import write
    from s2s.convert.portable import Vocabulary
    from s2s.models.transformer import Transformer

    network = Transformer(Transformer.Config(**Transformer.presets[preset]), size)
    Path(folder).mkdir()
    write(network, Vocabulary(list(map(str, range(size))), 1, 2, []), Path(folder))


def warm_ctranslate2(folder: str, device: str, compute_type: str) -> list[str]:
    """Have the driver compile the kernels that the wheel lacks for this card.

    Returns the cuBLAS files that were really loaded.
    """
    import ctranslate2

    translator = ctranslate2.Translator(folder, device=device, compute_type=compute_type)
    translator.translate_batch([["3"] * 9, ["4"] * 5] * 32, beam_size=4, max_decoding_length=8)
    maps = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line.split()[-1] for line in maps if "libcublas" in line})
