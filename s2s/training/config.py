"""What decides a run's course, and how long it may take."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from s2s.audio.settings import Augmentation
from s2s.errors import S2SError, unknown_name
from s2s.store.settings import Listed

OPTIMIZERS = {
    "muon": ("momentum", "beta1", "beta2"),
    "adamw": ("beta1", "beta2"),
    "adam": ("beta1", "beta2"),
    "sgd": ("momentum",),
    "adagrad": (),
    "rmsprop": ("momentum", "beta2"),
    "novograd": ("beta1", "beta2"),
}
"""The settings that each one reads."""
SCHEDULES = {
    "linear": ("cooldown", "final_rate"),
    "fixed": (),
    "piecewise": ("milestones", "decay"),
    "exponential": ("decay_steps", "decay"),
    "polynomial": ("decay_steps", "power", "final_rate"),
    "cosine": ("decay_steps", "final_rate"),
    "inverse_sqrt": (),
}


TOKENS_A_SECOND = 25
"""Audio is counted in tokens of 40 ms, whatever the model."""


class TrainConfig(Augmentation):
    """With the data and the model, these make up a run's identity.

    `defaults.py` fits several of them to the data and the model, unless the user has set them.
    """

    seed: int = Field(1, ge=0, lt=1 << 63)
    """Fixes the first weights, the order of the data and the dropout masks."""
    precision: str = "auto"
    """What the operands of matrix products are rounded to."""
    loss_scale: float = Field(0, ge=0)
    """For fp16. With 0, it halves on overflow, and doubles after 2,000 steps without one."""
    optimizer: str = "muon"
    """One of OPTIMIZERS. Muon takes the hidden matrices and leaves the rest to AdamW."""
    larc: float = Field(0, ge=0)
    """LARC's trust coefficient, usually 0.001, or 0 for no LARC."""
    learning_rate: float = Field(5e-3, gt=0)
    """The peak rate."""
    embedding_rate: float = Field(2.0, gt=0)
    """The embedding's rate, as a multiple of the learning rate."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """That of Muon, SGD and RMSProp."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """The decay of the mean gradient, in Adam, AdamW and NovoGrad."""
    beta2: float = Field(0.98, ge=0, lt=1)
    """The decay of the mean squared gradient, in those and RMSProp."""
    weight_decay: float = Field(0.1, ge=0)
    """Of the matrices: decoupled in Muon, AdamW and NovoGrad, and an L2 penalty in the others."""
    embedding_penalty: float = Field(0, ge=0)
    """An L2 penalty on the embeddings, in place of their decay. It holds rare tokens back most."""
    clip_norm: float = Field(1.0, ge=0)
    """The largest gradient norm, or 0 for no limit."""
    freeze: Annotated[list[str], Listed] = Field([])
    """Shell patterns for the names of weights that are not trained, such as `encoder.*`."""
    schedule: str = "linear"
    """One of SCHEDULES: how the rate falls after the warm-up."""
    warmup_steps: int = Field(100, ge=0)
    """Steps over which the rate rises. It is at its peak by a tenth of the budget at the latest."""
    cooldown: float = Field(0.7, ge=0, le=1)
    """The last share of the budget, over which the rate falls linearly."""
    final_rate: float = Field(0, ge=0, le=1)
    """Where the rate ends, as a share of its peak."""
    decay_steps: int | None = Field(None, ge=1)
    """The steps that a fall takes, if not the whole budget."""
    decay: float = Field(0.1, gt=0, le=1)
    """What the rate is multiplied by at each milestone, or over `decay_steps`."""
    power: float = Field(2, gt=0)
    """Of the polynomial."""
    milestones: Annotated[list[PositiveInt], Listed] = Field([])
    """The steps after which the rate drops."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The dropout rate, once it has risen."""
    dropout_epochs: float = Field(15, ge=0)
    """Epochs over which dropout rises from zero: until data repeats, there is no overfitting."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The probability spread evenly over the vocabulary."""
    softmax_samples: int = Field(0, ge=0)
    """For a language model: how many tokens each target is told from, or 0 for all."""
    batch_tokens: int = Field(2048, ge=1)
    """The most target tokens in an update, or of audio."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """The most source and target tokens in one pass. It changes only memory and dropout masks."""
    recompute: bool = False
    """Work each layer's activations out again in the backward pass, which saves their memory."""
    mix: dict[str, NonNegativeFloat] = Field({})
    """For each corpus, a weight in proportion to its share of the rows. With none, its size."""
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
    valid_share: float = Field(1, gt=0, le=1)
    """On a GPU, a validation is put off if validating and saving would pass this share of time."""
    valid_rows: int = Field(2000, ge=1)
    """Validation uses at most this many rows of each language pair, evenly spaced."""
    patience: int = Field(4, ge=1)
    """With no budget, the rate cools down after this many validations without progress."""
    keep_best: int = Field(5, ge=1)
    """How many of the best checkpoints are kept."""
    keep_last: int = Field(3, ge=1)
    """How many of the newest checkpoints are kept."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what, table in [("optimizer", OPTIMIZERS), ("schedule", SCHEDULES)]:
            if (chosen := getattr(self, what)) not in table:
                raise unknown_name(what, chosen, table)
            for name in self.changed(*chain(*table.values())):
                if name not in table[chosen]:
                    users = " or ".join(each for each, names in table.items() if name in names)
                    raise ValueError(f"{name} does nothing with {what}={chosen}; try {users}")
        if self.window and (names := self.changed("sort_by_length", "max_length")):
            raise ValueError(f"{names[0]} does nothing on running text; try --set window=0")
        if self.schedule == "piecewise" and not self.milestones:
            raise ValueError("schedule=piecewise needs steps, as in --set milestones=4000,6000")
        # Until the defaults are fitted, a smoothing that the user has not set means nothing.
        smoothed = self.label_smoothing and "label_smoothing" in self.model_fields_set
        if self.softmax_samples and smoothed:
            raise ValueError("label_smoothing needs every token; add --set softmax_samples=0")
        if self.loss_scale and self.precision != "fp16":
            raise ValueError("loss_scale does nothing without --precision fp16")
        return self

    def changed(self, *names: str) -> list[str]:
        return [n for n in names if getattr(self, n) != type(self).model_fields[n].default]

    @property
    def streams(self) -> int:
        """How many places of a running text are read side by side."""
        return max(self.batch_tokens // self.window, 1)


PLACEMENT = ("micro_batch_tokens", "recompute")
"""Settings outside a run's identity, so that it can resume in less memory."""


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
