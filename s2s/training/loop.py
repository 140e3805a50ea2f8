"""The training loop."""

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.progress import progress
from s2s.training.batches import updates
from s2s.training.config import Budget, TrainConfig
from s2s.training.engine import Engine
from s2s.training.journal import Journal
from s2s.training.run import Run
from s2s.training.schedule import Schedule, State
from s2s.training.task import Trainable
from s2s.training.validation import Validator

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 600
MAX_SKIPS_IN_A_ROW = 20
# Tokens in one pass: on a CPU, few enough that its activations mostly stay in cache.
PASS_TOKENS = {"cpu": 5000, "cuda": 20000}


def fit(
    task: Trainable,
    train: pa.Table,
    valid: pa.Table,
    run: Run,
    config: TrainConfig,
    budget: Budget,
    hardware: Hardware,
) -> None:
    """Train from the run's resume point to the end of its budget."""
    state, schedule = run.state, Schedule(config, budget)
    pass_tokens = config.micro_batch_tokens or PASS_TOKENS[hardware.device.type]
    validator = Validator(task, valid, config, pass_tokens)
    engine = Engine(task, config, hardware)
    if run.optimizer_arrays:
        engine.optimizer.restore(run.optimizer_arrays)
        run.optimizer_arrays = {}
    run.begin(task)
    plan = updates(task, train, config, pass_tokens, state.position)
    with (
        _held_signals() as signals,
        closing(Journal(run.folder, state.step, run.log_bytes)) as journal,
        progress("training", total=1.0 if budget != Budget() else None) as show,
    ):
        clock, display = _Clock(hardware, state.seconds), _Display()
        saved_at, skips, paused = state.seconds, 0, 0.0
        while not schedule.finished(state):
            update, before, rate = next(plan), schedule.progress(state), schedule.rate(state)
            outcome = engine.update(update, state.step, rate, schedule.dropout(state))
            state.step += 1
            state.tokens += update.tokens
            state.position, state.seconds = update.after, clock.read()
            record = {
                "seconds": round(state.seconds, 4),
                "tokens": state.tokens,
                "epoch": round(state.position.epochs, 4),
                "loss": outcome.loss,
                "learning_rate": rate,
                "gradient_norm": outcome.gradient_norm,
            }
            if paused:
                record["paused"], paused = round(paused, 4), 0.0
            skips = 0 if outcome.applied else skips + 1
            if skips:
                state.skipped += 1
                record["skipped"] = True
                log.warning("step %d: skipped, because its gradient is not finite", state.step)
            stuck = skips >= MAX_SKIPS_IN_A_ROW or (
                skips == state.step and schedule.finished(state)
            )

            scores = None
            if schedule.validation_due(state, before) and not stuck:
                validation = validator.run(hardware)
                schedule.note_validation(state, validation.merit, validation.mean("loss"))
                log.info("step %d, epoch %.1f: valid %s", state.step, record["epoch"], validation)
                scores = validation.as_json()
                record |= validation.as_log()
                state.validation_seconds = clock.read() - state.seconds
                state.seconds += state.validation_seconds
            journal.write(state.step, record)
            if stuck:
                raise S2SError(
                    f"stopped after {skips} steps in a row whose gradient was not finite; the "
                    f"checkpoints in {run.folder} are kept. Try a lower --set learning_rate=..."
                )
            stopping = bool(signals)
            if scores or stopping or state.seconds - saved_at > SECONDS_BETWEEN_SAVES:
                run.save(task, engine.optimizer.arrays(), scores, journal.size, config)
                saved_at, paused = state.seconds, clock.read() - record["seconds"]
            if stopping:
                log.info("saved at step %d; the same command resumes %s", state.step, run.folder)
                break
            done = schedule.progress(state)
            show(done or 0, display.status(state, outcome.loss, done))


class _Clock:
    """Seconds of training and validation across resumes. Compiling kernels does not count."""

    def __init__(self, hardware: Hardware, seconds: float) -> None:
        self._setup_seconds = hardware.operations().setup_seconds
        self._start = time.perf_counter() - self._setup_seconds() - seconds

    def read(self) -> float:
        return time.perf_counter() - self._setup_seconds() - self._start


class _Display:
    """The progress line, averaged over the last steps."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int, float, float | None]] = deque(maxlen=50)

    def status(self, state: State, loss: float, done: float | None) -> str:
        self._recent.append((state.seconds, state.tokens, loss, done))
        mean_loss = sum(entry[2] for entry in self._recent) / len(self._recent)
        text = f"step {state.step}, epoch {state.position.epochs:.1f}, loss {mean_loss:.3f}"
        then, tokens_then, _, done_then = self._recent[0]
        if state.seconds > then:
            text += f", {(state.tokens - tokens_then) / (state.seconds - then):,.0f} tokens/s"
        if done and done_then and done > done_then:
            left = round(max(1 - done, 0) * (state.seconds - then) / (done - done_then))
            text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        return text


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM, to deliver on leaving. A second Ctrl-C acts at once."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield held
        return

    def hold(number: int, frame: object) -> None:
        held.append(number)
        signal.signal(signal.SIGINT, handlers[signal.SIGINT])

    handlers = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
