"""The training loop."""

import logging
import time
from contextlib import closing
from typing import Any

import pyarrow as pa

from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.progress import progress
from s2s.training.batches import Update, updates
from s2s.training.config import Budget, TrainConfig
from s2s.training.display import Display
from s2s.training.engine import Engine
from s2s.training.journal import Journal
from s2s.training.run import Run
from s2s.training.schedule import Schedule
from s2s.training.signals import held_signals
from s2s.training.task import Trainable
from s2s.training.validation import LOSS, Diverged, Validation, Validator

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 600
MAX_SKIPS_IN_A_ROW = 20
# Source and target tokens in one pass, which bounds the memory that activations take.
PASS_TOKENS = {"cpu": 5000, "cuda": 20000}


class Trainer:
    """Trains from a run's resume point to the end of its budget."""

    def __init__(
        self,
        task: Trainable,
        valid: pa.Table,
        run: Run,
        config: TrainConfig,
        budget: Budget,
        hardware: Hardware,
    ) -> None:
        self._task, self._run, self._config, self._hardware = task, run, config, hardware
        self._state, self._schedule = run.state, Schedule(config, budget)
        self._pass_tokens = config.micro_batch_tokens or PASS_TOKENS[hardware.device.type]
        self._validator = Validator(task, valid, config, self._pass_tokens)
        self._engine = Engine(task, config, hardware)
        if run.optimizer_arrays:
            self._engine.optimizer.restore(run.optimizer_arrays)
            run.optimizer_arrays = {}
        self._setup_seconds = hardware.operations().setup_seconds
        self._origin = 0.0
        self._skips = 0

    def fit(self, train: pa.Table) -> None:
        run, state, schedule = self._run, self._state, self._schedule
        run.begin(self._task)
        plan = updates(self._task, train, self._config, self._pass_tokens, state.position)
        with (
            held_signals() as signals,
            closing(Journal(run.folder, state.step, run.log_bytes)) as journal,
            progress("training", total=1.0 if schedule.budgeted else None) as show,
        ):
            self._origin += self._clock() - state.seconds
            display, saved_at, paused, stopping = Display(), state.seconds, 0.0, False
            while not (schedule.finished(state) or stopping):
                before = schedule.progress(state)
                record = self._step(next(plan)) | ({"paused": round(paused, 4)} if paused else {})
                validation = self._validate() if schedule.validation_due(state, before) else None
                journal.write(state.step, record | (validation.as_log() if validation else {}))
                stopping, paused = bool(signals), 0.0
                if validation or stopping or state.seconds - saved_at > SECONDS_BETWEEN_SAVES:
                    scores = validation.as_json() if validation else None
                    run.save(
                        self._task,
                        self._engine.optimizer.arrays(),
                        scores,
                        journal.size,
                        self._config,
                    )
                    saved_at, paused = state.seconds, self._clock() - record["seconds"]
                done = schedule.progress(state)
                show(done or 0, display.status(state, record["loss"], done))
            if stopping:
                log.info("saved at step %d; the same command resumes %s", state.step, run.folder)
        if not schedule.finished(state):  # The program's own signal handler let it live.
            raise S2SError(f"{run.folder}: training was interrupted at step {state.step}")

    def _clock(self) -> float:
        """Seconds of training and validation across resumes. Compiling kernels does not count."""
        return time.perf_counter() - self._setup_seconds() - self._origin

    def _step(self, update: Update) -> dict[str, Any]:
        """Take one update, and return its entry for the log."""
        state, rate = self._state, self._schedule.rate(self._state)
        outcome = self._engine.update(update, state.step, rate, self._schedule.dropout(state))
        state.step += 1
        state.tokens += update.tokens
        state.position, state.seconds = update.after, self._clock()
        self._skips = 0 if outcome.applied else self._skips + 1
        if self._skips:
            state.skipped += 1
            log.warning("step %d: skipped, because its gradient is not finite", state.step)
        if self._skips >= MAX_SKIPS_IN_A_ROW or (
            self._skips == state.step and self._schedule.finished(state)
        ):
            raise Diverged(f"the gradient was not finite for {self._skips} steps in a row")
        return {
            "seconds": round(state.seconds, 4),
            "tokens": state.tokens,
            "epoch": round(state.position.epochs, 4),
            "loss": outcome.loss,
            "learning_rate": rate,
            "gradient_norm": outcome.gradient_norm,
        } | ({"skipped": True} if self._skips else {})

    def _validate(self) -> Validation:
        state, validation = self._state, self._validator.run(self._hardware)
        self._schedule.note_validation(state, validation.merit, validation.mean(LOSS))
        log.info("step %d, epoch %.1f: valid %s", state.step, state.position.epochs, validation)
        state.validation_seconds = self._clock() - state.seconds
        state.seconds += state.validation_seconds
        return validation
