"""A run's record of itself: `log.jsonl`, and the same numbers as TensorBoard events."""

import json
import math
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

LOG = "log.jsonl"
EVENTS = "tensorboard"


class Journal:
    """Opening it at a step forgets the later ones, which a resumed run is about to do again."""

    def __init__(self, run: Path, step: int, log_bytes: int) -> None:
        self._log = (run / LOG).open("ab")
        self._log.truncate(min(log_bytes, self.size))
        (run / EVENTS).mkdir(exist_ok=True)
        events = run / EVENTS / f"events.out.tfevents.{time.time_ns()}"
        self._events = RecordWriter(events.open("wb", buffering=0))
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    @property
    def size(self) -> int:
        return self._log.seek(0, 2)

    def write(self, step: int, values: dict[str, Any]) -> None:
        # JSON has no NaN.
        values = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in values.items()
        }
        self._log.write(json.dumps({"step": step} | values).encode() + b"\n")
        self._log.flush()
        numbers = [
            Summary.Value(tag=k, simple_value=v) for k, v in values.items() if type(v) is float
        ]
        self._event(step=step, summary=Summary(value=numbers))

    def close(self) -> None:
        self._log.close()
        self._events.close()

    def _event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
