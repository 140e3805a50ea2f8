"""The settings that suit a corpus and a model. They never depend on the hardware or the budget,
so the same command resumes a run anywhere, and for longer."""

import math
from statistics import median

import pyarrow as pa

from s2s.audio.settings import Augmentation
from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.training.config import TrainConfig
from s2s.training.task import Census, Decoding, Loading, Running, Trainable
from s2s.training.validation import LOSS


def census(task: Trainable, table: pa.Table, config: TrainConfig) -> Census:
    rows = tokens = 0
    for chunk in table.to_batches():
        sizes = task.sizes(chunk)
        kept = sizes.tokens[(sizes.longest <= config.max_length) | bool(config.window)]
        rows, tokens = rows + len(kept), tokens + int(kept.sum())
    return Census(rows, tokens, len(table) - rows)


# At a width of 256. Of these, only Muon's has been tuned on a real corpus.
_RATES = {
    "muon": 5e-3, "adamw": 2e-3, "adam": 2e-3, "sgd": 0.2, "adagrad": 0.02, "rmsprop": 2e-4,
    "novograd": 0.01,
}  # fmt: skip
SOFTMAX_SAMPLES = 2000


def with_window(chosen: TrainConfig, task: Trainable) -> TrainConfig:
    """`chosen`, with the defaults that decide which rows there are to train on."""
    given = chosen.model_dump(exclude_unset=True)
    # A run's own config.yaml lists them all, at their defaults.
    if not isinstance(task, Loading) and (unused := chosen.changed(*Augmentation.model_fields)):
        raise S2SError(f"{min(unused)} is for audio, and this task is {task.name}")
    if not isinstance(task, Running):
        for name in ("window", "softmax_samples"):
            if getattr(chosen, name):
                raise S2SError(f"{name} is for language models, and this task is {task.name}")
        return TrainConfig.parse({"max_length": task.max_length} | given)
    chosen = TrainConfig.parse({"window": task.window} | given)
    if chosen.window > (limit := task.network.longest_output(1) or chosen.window):
        raise S2SError(f"window={chosen.window}: the model has only {limit} positions")
    return chosen


def with_defaults(
    chosen: TrainConfig,
    task: Trainable,
    train: Census,
    valid: Census,
    fine_tuning: bool,
    imported: bool = False,
    whole_tensors: bool = True,
) -> TrainConfig:
    """`chosen`, with fitted values where the user has set none.

    `imported` says that the weights to fine-tune were first trained by another toolkit.
    `whole_tensors` says that the optimizer will see them, as Muon must.
    """
    given = chosen.model_dump(exclude_unset=True)
    parameters = sum(p.numel() for p in task.network.parameters())
    width = max(min(p.shape) for p in task.network.parameters() if p.ndim == 2)
    optimizer = given.get("optimizer", "muon" if whole_tensors and not imported else "adamw")
    muon, recurrent = optimizer == "muon", task.network.state_size > 0
    own = task.defaults(train, fine_tuning, imported)
    # 2,048 for half a million tokens, and 16,384 for a hundred million.
    batch_tokens = 2 ** min(max(round(11 + 0.4 * math.log2(train.tokens / 5e5)), 9), 15)
    if muon:  # Its cost for each token grows with the width, and falls with the batch.
        wide = min(12 * width, train.tokens // 150) if recurrent else 8 * width
        batch_tokens = max(batch_tokens, wide if width > 256 else 0)
    batch_tokens = (own | given).get("batch_tokens", batch_tokens)
    # A recurrent language model's gates are squashed, and so bear larger steps.
    rate = _RATES[optimizer] * min(256 / width, 1.5) * (3 if recurrent else task.network.rate_share)
    # Weights are a moving average of updates. Decay sets its span, here to about three epochs.
    decay = min(batch_tokens / (3 * train.tokens * rate), 0.3)
    valid_tokens = valid.tokens * min(chosen.valid_rows / max(valid.rows, 1), 1)
    fitted = {
        "optimizer": optimizer,
        "batch_tokens": batch_tokens,
        "learning_rate": rate / 10 if fine_tuning else rate,
        "weight_decay": 0.01 if fine_tuning else round(max(decay, 0.01), 2),
        "warmup_steps": 100 if muon or fine_tuning else 1000 * width // 512,
        "dropout": 0.3 if train.tokens < 0.5 * parameters else 0.1,
        "dropout_epochs": 0 if fine_tuning else 4 if recurrent else 15,
        "valid_metric": task.schema.metrics[0] if isinstance(task, Decoding) else LOSS,
        # Validation then takes about a fortieth of the time.
        "valid_every": max(round(40 * valid_tokens / batch_tokens), 100),
        "valid_share": 1 if "valid_every" in given else 0.1,
    }
    if isinstance(task, Running):  # Smoothing would raise the perplexity.
        fitted |= {"label_smoothing": 0.0}
    if recurrent:
        fitted |= _for_recurrent(
            task, train, fine_tuning, smoothed=bool(given.get("label_smoothing"))
        )
    if imported:
        fitted |= _for_imported(task)
    fitted |= own
    if "dropout" in given:
        fitted |= {"dropout_epochs": 0}
    if optimizer not in ("muon", "adamw"):  # The fitted decay is for a step of AdamW's size.
        fitted |= {"weight_decay": 0.0} | ({"beta1": 0.95} if optimizer == "novograd" else {})
    config = TrainConfig.parse(fitted | given)
    _check_metric(config.valid_metric, task)
    return config


def _for_recurrent(
    task: Trainable, train: Census, fine_tuning: bool, smoothed: bool
) -> dict[str, object]:
    size = task.network.vocab_size
    sampled = size >= 4 * SOFTMAX_SAMPLES and not (fine_tuning or smoothed)
    return {
        "embedding_rate": 0.75,
        # A fixed prior on the embeddings, against a loss that is a mean over tokens.
        "embedding_penalty": 0 if fine_tuning else float(f"{min(90 / train.tokens, 4e-4):.0e}"),
        # The output layer would otherwise be most of the work.
        "softmax_samples": max(SOFTMAX_SAMPLES, size // 16) if sampled else 0,
    }


def _check_metric(name: str, task: Trainable) -> None:
    if name != LOSS and not isinstance(task, Decoding):
        raise S2SError(f"valid_metric={name}: this task's checkpoints are ranked by their loss")
    if name != LOSS:
        corpus_score(name, ["a"], ["a"], None)  # Refuses an unknown name before any training.


def _for_imported(task: Trainable) -> dict[str, object]:
    """AdamW, as they were trained, with steps that are a thousandth of a typical weight.

    T5's weights are many times the size of BART's, and so are the rates published for it.
    """
    matrices = [p.detach() for p in task.network.parameters() if p.ndim == 2]
    size = median(float(matrix.square().mean()) for matrix in matrices) ** 0.5
    return {
        "learning_rate": float(f"{size / 1000:.0e}"),
        "embedding_rate": 1.0,
        "dropout": 0.1,
        "label_smoothing": 0.0,
    }
