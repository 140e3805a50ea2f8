"""The training loop. Every process runs it, and the first keeps the clock and writes the run."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.progress import progress
from s2s.training.batches import Update, updates
from s2s.training.candidates import with_candidates
from s2s.training.display import Display
from s2s.training.engine import Sharding
from s2s.training.journal import Journal
from s2s.training.loading import loaded
from s2s.training.mixing import Epochs
from s2s.training.ranks.group import Group
from s2s.training.ranks.placement import RESUMES
from s2s.training.run import Run
from s2s.training.schedule import Schedule, State
from s2s.training.signals import held_signals
from s2s.training.streams import stream_updates
from s2s.training.task import Loading, Trainable
from s2s.training.updater import Updater
from s2s.training.validation import LOSS, Diverged, Validation, Validator

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 600
MAX_SKIPS_IN_A_ROW = 20


class Trainer:
    """Trains from a run's resume point to the end of its budget. Only the first has `run`."""

    def __init__(
        self,
        task: Trainable,
        valid: pa.Table,
        run: Run | None,
        schedule: Schedule,
        hardware: Hardware,
        sharding: Sharding,
        group: Group,
    ) -> None:
        self._task, self._run, self._hardware, self._group = task, run, hardware, group
        self._schedule, self._config = schedule, schedule.config
        shared = State.of(group.gather(run and asdict(run.state))[0])
        self._state = run.state if run else shared
        self._validator = Validator(task, valid, self._config, group)
        self._updater = Updater(task, self._config, hardware, sharding, group)
        if self._state.step:
            self._updater.restore(run.optimizer_arrays if run else {})
        if run:
            run.optimizer_arrays = {}
        self._setup_seconds = hardware.operations().setup_seconds
        self._origin, self._pass_tokens = 0.0, self._updater.pass_tokens
        self._on_gpu, self._rested_at = hardware.device.type == "cuda", 0.0
        self._coming: Update | None = None

    def fit(self, epochs: Epochs, keeps: bool = True) -> None:
        """Unless it `keeps` its work, it never validates or saves."""
        run, state, schedule = self._run, self._state, self._schedule
        planner: Any = stream_updates if self._config.window else updates
        plan = planner(self._task, epochs, self._config, state.position)
        if self._config.softmax_samples:
            plan = with_candidates(plan, epochs(0), self._task.network.vocab_size, self._config)
        with held_signals() as signals, ExitStack() as stack:
            if isinstance(self._task, Loading):
                ahead = loaded(plan, self._task, self._config, state.step, self._group)
                plan = stack.enter_context(closing(ahead))
            if run:
                journal = stack.enter_context(
                    closing(Journal(run.folder, state.step, run.log_bytes))
                )
                show = stack.enter_context(progress("training", 1.0 if schedule.budgeted else None))
            self._origin += self._clock() - state.seconds
            display, saved_at, paused, stopping = Display(), state.seconds, 0.0, False
            while not (schedule.finished(state) or stopping):
                before = schedule.progress(state)
                record, stopping = self._step(plan, signals)
                record |= {"paused": round(paused, 4)} if paused else {}
                due = schedule.validation_due(state, before, state.seconds >= self._rested_at)
                validation = self._validate() if due and keeps else None
                if run:
                    journal.write(state.step, record | (validation.as_log() if validation else {}))
                paused = 0.0
                if keeps and (due or stopping or state.seconds - saved_at > SECONDS_BETWEEN_SAVES):
                    self._save(validation, journal.size if run else 0)
                    saved_at, paused = state.seconds, self._clock() - record["seconds"]
                    if self._on_gpu:
                        rest = self._group.numbers(paused)[0][0] / self._config.valid_share
                        self._rested_at = record["seconds"] + rest
                if run:
                    done = schedule.progress(state)
                    show(done or 0, display.status(state, record["loss"], done))
            if stopping and run:
                log.info("%s: saved at step %d; %s", run.folder, state.step, RESUMES)
        if not schedule.finished(state):  # The signal went elsewhere, or its handler let this live.
            raise S2SError(f"training was interrupted at step {state.step}, and is saved")

    def close(self) -> None:
        self._updater.engine.close()

    def _clock(self) -> float:
        """Seconds of training and validation across resumes. Compiling kernels does not count."""
        return time.perf_counter() - self._setup_seconds() - self._origin

    def _step(self, plan: Iterator[Update], signals: list[int]) -> tuple[dict[str, Any], bool]:
        """Take one update. Returns its entry for the log, and whether any process must stop."""
        state, schedule, group, updater = self._state, self._schedule, self._group, self._updater
        started, exchanged, scale = time.perf_counter(), group.seconds, state.loss_scale
        update, rate = self._coming or next(plan), schedule.rate(state)
        waited = time.perf_counter() - started
        outcome = updater.apply(update, state, rate, schedule.dropout(state))
        if self._on_gpu:  # While it works.
            started, self._coming = time.perf_counter(), next(plan)
            waited += time.perf_counter() - started
        loss, norm = float(outcome.loss), float(outcome.gradient_norm)
        losses, norms, clocks, stops, limits = group.numbers(
            loss, norm, self._clock(), len(signals), updater.pass_tokens
        )
        if min(limits) < self._pass_tokens:
            self._pass_tokens = updater.pass_tokens = int(min(limits))
            log.warning("out of memory; going on with micro_batch_tokens=%d", self._pass_tokens)
        schedule.note_step(state, applied=math.isfinite(norms[0]))
        state.tokens += update.tokens
        state.position, state.seconds = update.after, clocks[0]
        record = {
            "seconds": round(state.seconds, 4),
            "tokens": state.tokens,
            "epoch": round(state.position.epochs, 4),
            "loss": sum(losses) / update.tokens,
            "learning_rate": rate,
            "gradient_norm": norms[0],
            "data_seconds": round(waited, 5),
        }
        if group.size > 1:
            record["exchange_seconds"] = round(group.seconds - exchanged, 5)
        if self._config.precision == "fp16":
            record["loss_scale"] = scale
        if state.skipped_in_a_row:
            record["skipped"] = True
            self._note_skip()
        return record, any(stops)

    def _note_skip(self) -> None:
        state, skips = self._state, self._state.skipped_in_a_row
        if self._schedule.scale_is_dynamic:
            log.info("step %d: skipped; the loss scale falls to %g", state.step, state.loss_scale)
        else:
            log.warning("step %d: skipped, because its gradient is not finite", state.step)
        if skips >= MAX_SKIPS_IN_A_ROW or (skips == state.step and self._schedule.finished(state)):
            setting = "loss_scale" if self._config.loss_scale else "learning_rate"
            raise Diverged(f"the gradient was not finite for {skips} steps in a row", setting)

    def _validate(self) -> Validation:
        state, whole = self._state, self._updater.engine.whole()
        validation = self._validator.run(whole, self._hardware, self._pass_tokens)
        self._schedule.note_validation(state, validation.merit, validation.mean(LOSS))
        log.info("step %d, epoch %.1f: valid %s", state.step, state.position.epochs, validation)
        state.validation_seconds = self._group.numbers(self._clock())[0][0] - state.seconds
        state.seconds += state.validation_seconds
        return validation

    def _save(self, validation: Validation | None, log_bytes: int) -> None:
        whole, arrays = self._updater.engine.whole(), self._updater.arrays()
        if self._run:
            scores = validation.as_json() if validation else None
            self._run.save(whole, arrays, scores, log_bytes, self._config)
        self._group.wait()
