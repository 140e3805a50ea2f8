"""The settings that suit a corpus and a model. They never depend on the hardware or the budget,
so the same command resumes a run anywhere, and for longer."""

import math
from dataclasses import dataclass
from statistics import median

import pyarrow as pa

from s2s.training.config import TrainConfig
from s2s.training.task import Trainable


@dataclass(frozen=True)
class Census:
    rows: int
    tokens: int
    too_long: int
    """Rows that are left out, and not counted in the other two."""

    @classmethod
    def of(cls, task: Trainable, table: pa.Table, max_length: int) -> "Census":
        rows = tokens = 0
        for chunk in table.to_batches():
            sizes = task.sizes(chunk)
            kept = sizes.tokens[sizes.longest <= max_length]
            rows, tokens = rows + len(kept), tokens + int(kept.sum())
        return cls(rows, tokens, len(table) - rows)


def default_preset(train_rows: int) -> str:
    if train_rows < 10_000:
        return "transformer-tiny"
    return "transformer-small" if train_rows < 1_000_000 else "transformer-base"


def with_defaults(
    chosen: TrainConfig,
    task: Trainable,
    train: Census,
    valid: Census,
    fine_tuning: bool,
    imported: bool = False,
) -> TrainConfig:
    """`chosen`, with fitted values where the user has set none.

    `imported` says that the weights to fine-tune were first trained by another toolkit.
    """
    given = chosen.model_dump(exclude_unset=True)
    parameters = sum(p.numel() for p in task.network.parameters())
    width = max(min(p.shape) for p in task.network.parameters() if p.ndim == 2)
    muon = given.get("optimizer", "adamw" if imported else chosen.optimizer) == "muon"
    # 2,048 for half a million tokens, and 16,384 for a hundred million.
    batch_tokens = 2 ** min(max(round(11 + 0.4 * math.log2(train.tokens / 5e5)), 9), 15)
    if muon:  # Its cost for each token grows with the width, and falls with the batch.
        batch_tokens = max(batch_tokens, 8 * width if width > 256 else 0)
    batch_tokens = given.get("batch_tokens", batch_tokens)
    rate = (5e-3 if muon else 2e-3) * min(256 / width, 1.5)
    # Weights are a moving average of updates. Decay sets its span, here to about three epochs.
    decay = min(batch_tokens / (3 * train.tokens * rate), 0.3)
    valid_tokens = valid.tokens * min(chosen.valid_rows / max(valid.rows, 1), 1)
    fitted = {
        "batch_tokens": batch_tokens,
        "learning_rate": rate / 10 if fine_tuning else rate,
        "weight_decay": 0.01 if fine_tuning else round(max(decay, 0.01), 2),
        "warmup_steps": 100 if muon or fine_tuning else 1000 * width // 512,
        "dropout": 0.3 if train.tokens < 0.5 * parameters else 0.1,
        "dropout_epochs": 0 if fine_tuning or "dropout" in given else 15,
        "valid_metric": task.schema.metrics[0],
        # Validation then takes about a fortieth of the time.
        "valid_every": max(round(40 * valid_tokens / batch_tokens), 100),
    }
    return TrainConfig.parse(fitted | (_for_imported(task) if imported else {}) | given)


def _for_imported(task: Trainable) -> dict[str, object]:
    """AdamW, as they were trained, with steps that are a thousandth of a typical weight.

    T5's weights are many times the size of BART's, and so are the rates published for it.
    """
    matrices = [p.detach() for p in task.network.parameters() if p.ndim == 2]
    size = median(float(matrix.square().mean()) for matrix in matrices) ** 0.5
    return {
        "optimizer": "adamw",
        "learning_rate": float(f"{size / 1000:.0e}"),
        "embedding_rate": 1.0,
        "dropout": 0.1,
        "label_smoothing": 0.0,
    }
