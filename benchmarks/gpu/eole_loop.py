"""Eole's own model, loss, optimizer and trainer, put together as `eole train` does it.

Its loader counts padding towards an update's size, so it is given the other peer's batches, which
are on the device beforehand.
"""

import tempfile
from functools import cache
from pathlib import Path

import torch
from eole.config.run import TrainConfig
from eole.constants import DefaultTokens
from eole.inputters.inputter import build_vocab
from eole.inputters.text_utils import tensorify
from eole.models.model import get_model_class
from eole.trainer import Trainer, build_trainer
from eole.utils.misc import configure_cuda_backends
from eole.utils.optimizers import Optimizer
from marian_loop import PAD
from peer_loops import Stopwatch, sample

from s2s.models.transformer import Transformer
from s2s.text.tokenizer import Tokenizer


def _config(vocabulary: Path, size: int, preset: str, on_gpu: bool, amp: bool) -> TrainConfig:
    shape = Transformer.presets[preset]
    model = {
        "architecture": "transformer",
        "layers": shape["encoder_layers"],
        "hidden_size": shape["width"],
        "heads": shape["heads"],
        "transformer_ff": shape["feed_forward"],
        "embeddings": {
            "word_vec_size": shape["width"],
            "position_encoding_type": "SinusoidalConcat",
        },
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "generator_bias": False,
    }
    training = {
        "gpu_ranks": [0] * on_gpu,
        "world_size": 1,
        "compute_dtype": "bf16",
        "use_amp": amp,
        "optim": "adam",  # Its adamw updates one tensor at a time.
        "learning_rate": 1e-4,
        "adam_beta2": 0.98,
        "max_grad_norm": 1.0,
        "param_init_method": "xavier_uniform",
        "normalization": "tokens",
        "dropout": [0.1],
        "attention_dropout": [0.0],
        "label_smoothing": 0.1,
        "log_attention_entropy": False,
    }
    return TrainConfig(
        data={}, src_vocab=str(vocabulary), src_vocab_size=size, share_vocab=True,
        vocab_size_multiple=1, report_every=10**6, model=model, training=training,
    )  # fmt: skip


@cache
def _trainer(
    dataset: str, preset: str, device: str, amp: bool, compiled: bool
) -> tuple[Trainer, dict]:
    tokenizer, device_id = Tokenizer.load(Path(dataset)), 0 if device == "cuda" else -1
    names = {
        PAD: DefaultTokens.PAD,
        tokenizer.vocabulary().index("<unk>"): DefaultTokens.UNK,
        tokenizer.bos_id: DefaultTokens.BOS,
        tokenizer.eos_id: DefaultTokens.EOS,
    }
    size = tokenizer.vocab_size
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocabulary")
        path.write_text("".join(f"{names.get(id_, id_)}\n" for id_ in range(size)))
        config = _config(path, size, preset, device == "cuda", amp)
        vocabs = build_vocab(config, {"src": [], "tgt": []})
    if len(vocabs["tgt"]) != size or any(vocabs["tgt"][name] != i for i, name in names.items()):
        raise ValueError("Eole has numbered the vocabulary differently")
    configure_cuda_backends()
    torch.set_autocast_dtype("cuda", torch.bfloat16)  # Eole names no type, which would mean fp16.
    model = get_model_class(config.model).for_training(
        config.model, vocabs, config.training, metadata=None, device_id=device_id
    )
    if compiled:  # Its option torch_compile.
        torch._dynamo.config.cache_size_limit = 16
        model = torch.compile(model, dynamic=True)
    optimizer = Optimizer.from_config(model, config)
    return build_trainer(config, device_id, model, vocabs, optimizer), vocabs


def eole(
    dataset: str, preset: str, device: str, batch_tokens: int, count: int, steps: int,
    amp: bool, compiled: bool = False,
) -> dict:  # fmt: skip
    """Without `amp`, the weights are bf16, and the optimizer makes up for their rounding."""
    trainer, vocabs = _trainer(dataset, preset, device, amp, compiled)
    start, batches = vocabs["tgt"][DefaultTokens.BOS], sample(dataset, batch_tokens, count)

    def example(number: int, source: list[int], target: list[int]) -> tuple[dict, int]:
        sides = {"src": {"src_ids": source}, "tgt": {"tgt_ids": [start, *target]}}
        return sides | {"cid": "train", "cid_line_number": number, "sco": 1.0}, number

    prepared = [
        (tensorify(vocabs, list(map(example, range(len(batch[0])), *batch)), device), 0)
        for batch in batches
    ]
    stopwatch, before = Stopwatch(batches, steps, device), trainer.optim.training_step
    statistics = trainer.train(stopwatch.deal(prepared), train_steps=0)
    if trainer.optim.training_step != before + count + steps:
        raise MemoryError("Eole skipped updates, as it does when it is out of memory")
    parameters = sum(parameter.numel() for parameter in trainer.model.parameters())
    return stopwatch.result(statistics.xent()) | {"parameters": parameters}
