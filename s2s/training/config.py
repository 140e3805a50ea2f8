"""What decides a run's course, and how long it may take."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from s2s.errors import S2SError
from s2s.store.settings import Settings


class TrainConfig(Settings):
    """With the data and the model, these make up a run's identity.

    `defaults.py` fits several of them to the data and the model, unless the user has set them.
    """

    seed: int = Field(1, ge=0, lt=1 << 63)
    """Fixes the first weights, the order of the data and the dropout masks."""
    precision: str = "auto"
    """What the operands of matrix products are rounded to."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon takes the hidden matrices and leaves the rest to AdamW."""
    learning_rate: float = Field(5e-3, gt=0)
    """The peak rate."""
    embedding_rate: float = Field(2.0, gt=0)
    """The embedding's rate, as a multiple of the learning rate."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Muon's momentum."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """AdamW's decay of the mean gradient."""
    beta2: float = Field(0.98, ge=0, lt=1)
    """AdamW's decay of the mean squared gradient."""
    weight_decay: float = Field(0.1, ge=0)
    """Decoupled decay of the matrices."""
    clip_norm: float = Field(1.0, ge=0)
    """The largest gradient norm, or 0 for no limit."""
    warmup_steps: int = Field(100, ge=0)
    """Steps over which the rate rises. It is at its peak by a tenth of the budget at the latest."""
    cooldown: float = Field(0.7, ge=0, le=1)
    """The last share of the budget, over which the rate falls linearly to zero."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The dropout rate, once it has risen."""
    dropout_epochs: float = Field(15, ge=0)
    """Epochs over which dropout rises from zero: until data repeats, there is no overfitting."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The probability spread evenly over the vocabulary."""
    batch_tokens: int = Field(2048, ge=1)
    """The most target tokens in an update."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """The most source and target tokens in one pass. It changes only memory and dropout masks."""
    window: int = Field(0, ge=0)
    """Read the rows as one running text, this many tokens at a time. 0 takes each row apart."""
    sort_by_length: bool = False
    """Fill each update with rows of one length, and not only each pass."""
    max_length: int = Field(512, ge=2)
    """Training rows with more tokens than this on either side are dropped and counted."""
    valid_metric: str = "loss"
    """The metric that ranks checkpoints and stops training: one of `score`'s, or `loss`."""
    valid_every: int = Field(100, ge=1)
    """Steps between validations."""
    valid_rows: int = Field(2000, ge=1)
    """Validation uses at most this many rows of each language pair, evenly spaced."""
    patience: int = Field(4, ge=1)
    """With no budget, the rate cools down after this many validations without progress."""
    keep_best: int = Field(5, ge=1)
    """How many of the best checkpoints are kept."""
    keep_last: int = Field(3, ge=1)
    """How many of the newest checkpoints are kept."""


@dataclass(frozen=True)
class Budget:
    """Training ends at the first limit reached. With none, validation decides."""

    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 < limit < math.inf:
                raise S2SError(f"a budget of {limit} {name}: it must be a number above 0")
