"""How far a run has come, and what follows from that: the rate, dropout, validation and the end."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from s2s.errors import S2SError
from s2s.training.batches import Position
from s2s.training.config import SCHEDULES, Budget, TrainConfig

# Checkpoints to average. The end of the cooldown gains so much that earlier ones do harm.
CLOSING_VALIDATIONS = (0.96, 0.98, 1.0)
LATEST_PEAK = 0.1
LARGEST_RESERVE = 0.05
# With no budget, cooling down takes this many steps for each one before it.
COOLDOWN_STEPS = 0.25
# A fall in the validation loss counts as progress if it is by this share.
LOSS_PROGRESS = 0.01
FIRST_LOSS_SCALE = 2.0**16
STEPS_BEFORE_DOUBLING = 2000


@dataclass
class State:
    """All that resuming needs, beside the weights and the optimizer's state."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    position: Position = field(default_factory=Position)
    skipped: int = 0
    """Steps whose gradient was not finite."""
    skipped_in_a_row: int = 0
    loss_scale: float = 1.0
    steps_at_scale: int = 0
    validated_step: int = 0
    validation_seconds: float = 0.0
    """What the last validation took, and so what a time budget keeps back for the closing one."""
    best_merit: float | None = None
    """The best validation score, negated if lower is better."""
    best_loss: float | None = None
    stalls: int = 0
    """Validations since the last that showed progress."""
    cooling_from: int | None = None
    """The step at which validation stalled, in a run with no budget."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "State":
        """The opposite of `asdict`."""
        return replace(cls(**fields), position=Position(**fields["position"]))


@dataclass(frozen=True)
class Schedule:
    """Warm up, then follow the chosen curve. With no budget, a cooldown ends any of them."""

    config: TrainConfig
    budget: Budget

    def __post_init__(self) -> None:
        name = self.config.schedule
        if "decay_steps" in SCHEDULES[name] and not (self.budgeted or self.config.decay_steps):
            raise S2SError(f"schedule={name} needs an end; give a budget, or --set decay_steps=N")

    def first_state(self) -> State:
        scaled = self.config.precision == "fp16"
        return State(loss_scale=(self.config.loss_scale or FIRST_LOSS_SCALE) if scaled else 1.0)

    @property
    def scale_is_dynamic(self) -> bool:
        return self.config.precision == "fp16" and not self.config.loss_scale

    def note_step(self, state: State, applied: bool) -> None:
        state.step += 1
        state.skipped += not applied
        state.skipped_in_a_row = 0 if applied else state.skipped_in_a_row + 1
        state.steps_at_scale += 1
        if self.scale_is_dynamic and (not applied or state.steps_at_scale == STEPS_BEFORE_DOUBLING):
            state.loss_scale, state.steps_at_scale = state.loss_scale * (2 if applied else 0.5), 0

    def progress(self, state: State) -> float | None:
        """The share of the run that is done, if its end is known."""
        kept_back = min(state.validation_seconds, 60 * (self.budget.minutes or 0) * LARGEST_RESERVE)
        spent = (state.step, state.position.epochs, (state.seconds + kept_back) / 60)
        limits = (self.budget.steps, self.budget.epochs, self.budget.minutes)
        shares = [used / limit for used, limit in zip(spent, limits, strict=True) if limit]
        if not shares and state.cooling_from:
            return state.step / max(
                round(state.cooling_from * (1 + COOLDOWN_STEPS)), state.cooling_from + 1
            )
        return max(shares, default=None)

    def finished(self, state: State) -> bool:
        return (self.progress(state) or 0) >= 1

    def rate(self, state: State) -> float:
        """The learning rate of the next step."""
        progress = self.progress(state) or 0.0
        rising = max((state.step + 1) / max(self.config.warmup_steps, 1), progress / LATEST_PEAK)
        closing = 1.0 if self.budgeted else (1 - progress) * (1 + 1 / COOLDOWN_STEPS)
        falling = self._curve(state.step, progress if self.budgeted else 0.0) * min(closing, 1.0)
        return self.config.learning_rate * min(rising, 1.0, falling)

    def _curve(self, step: int, progress: float) -> float:
        """The rate after `step` steps, as a share of its peak."""
        config = self.config
        done = step / config.decay_steps if config.decay_steps else progress
        match config.schedule:
            case "piecewise":
                return config.decay ** sum(step >= milestone for milestone in config.milestones)
            case "exponential":
                return config.decay**done
            case "inverse_sqrt":
                return math.sqrt(min(max(config.warmup_steps, 1) / (step + 1), 1))
            case "polynomial":
                left = max(1 - done, 0) ** config.power
            case "cosine":
                left = (1 + math.cos(math.pi * min(done, 1))) / 2
            case "linear" if config.cooldown:
                left = min((1 - done) / config.cooldown, 1)
            case _:
                return 1.0
        return config.final_rate + (1 - config.final_rate) * left

    def dropout(self, state: State) -> float:
        epochs = self.config.dropout_epochs
        return self.config.dropout * (min(state.position.epochs / epochs, 1) if epochs else 1)

    def validation_due(
        self, state: State, progress_before: float | None, rested: bool = True
    ) -> bool:
        before, now = progress_before or 0, self.progress(state) or 0
        closing = any(before < mark <= now for mark in CLOSING_VALIDATIONS)
        return closing or (rested and state.step - state.validated_step >= self.config.valid_every)

    def note_validation(self, state: State, merit: float, loss: float) -> None:
        """Count stalls. The loss matters too, because BLEU sits near zero as a run starts."""
        state.validated_step = state.step
        state.stalls += 1
        if state.best_merit is None or merit > state.best_merit:
            state.best_merit, state.stalls = merit, 0
        if state.best_loss is None or loss < state.best_loss - LOSS_PROGRESS * max(
            state.best_loss, 0.1
        ):
            state.best_loss, state.stalls = loss, 0
        if self.budgeted:
            state.cooling_from = None
        elif state.stalls >= self.config.patience and not state.cooling_from:
            state.cooling_from = state.step

    @property
    def budgeted(self) -> bool:
        return self.budget != Budget()
