"""Which of an instance's waiting work makes its next batch, and when."""

import math
import time
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

Answer = Callable[[int, Any], None]
"""Gives a ticket its answer, through the front end that sent it."""


class Job:
    due: float = math.inf
    """The earliest goes first."""
    size: int = 0
    """In chunks, lines or files."""
    group: Hashable = None
    """Only jobs of one group share a batch."""


class Scheduler:
    """A batch starts when it is full, or `delay` after work came to an empty queue."""

    def __init__(self, max_batch: int, delay: float) -> None:
        self.max_batch, self._delay = max_batch, delay
        self._waiting: dict[Job, None] = {}
        self._since = 0.0

    def add(self, job: Job) -> None:
        if not self._waiting:
            self._since = time.monotonic()
        self._waiting[job] = None

    def remove(self, job: Job) -> None:
        self._waiting.pop(job, None)

    def patience(self) -> float:
        """Seconds until the next batch."""
        if not self._waiting:
            return math.inf
        left = self._since + self._delay - time.monotonic()
        return left if left > 0 and sum(it.size for it in self._waiting) < self.max_batch else 0

    def take(self) -> list[tuple[Job, int]]:
        """Each job with its share of the batch. One that is left with work must be added again."""
        jobs, room, batch = sorted(self._waiting, key=attrgetter("due")), self.max_batch, []
        for job in jobs:
            if job.group == jobs[0].group:
                del self._waiting[job]
                batch.append((job, min(job.size, room)))
                if (room := room - job.size) <= 0:
                    break
        return batch
