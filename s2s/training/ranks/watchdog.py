"""Ending a process whose run has failed elsewhere, even from inside a collective operation.

Each process counts beats in the store, and watches the count of the next. So a long save or a slow
step is no fault, and a cut link or a frozen machine is one within the timeout.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch.distributed as dist

from s2s.errors import S2SError
from s2s.training.ranks.meeting import first_fault, report
from s2s.training.ranks.placement import RESUMES

BEAT_SECONDS = 0.5
LOST = f"lost contact with another process; {RESUMES}"


class Watchdog:
    """`end` is called from another thread, and must not return."""

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: float,
        end: Callable[[S2SError], object],
    ) -> None:  # fmt: skip
        self._store, self._rank, self._watched = store, rank, (rank + 1) % size
        # Telling the others and ending take a few seconds of the timeout.
        self._patience, self._end = max(timeout - 5, timeout / 2), end
        self._stopped = threading.Event()
        # Counted, and not read off a clock, so that suspending a whole run does not end it.
        self._silent_beats = 0
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._beat, self._judge)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(4 * BEAT_SECONDS)

    def _beat(self) -> None:
        """This waits for the store, perhaps for ever."""
        seen, fault = 0, None
        with suppress(dist.DistError):
            while not (fault := first_fault(self._store)):
                self._store.add(f"beats/{self._rank}", 1)
                if (count := self._store.add(f"beats/{self._watched}", 0)) > seen:
                    seen, self._silent_beats = count, 0
                elif self._silent_beats * BEAT_SECONDS >= self._patience:
                    report(self._store, self._silence(f"process {self._watched}"))
                if self._stopped.wait(BEAT_SECONDS):
                    return
        # The main thread has a moment to end in its own way, as it does if the fault was its own.
        if not self._stopped.wait(2 * BEAT_SECONDS):
            self._end(fault or S2SError(LOST))

    def _judge(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            self._silent_beats += 1
            if (self._silent_beats - 4) * BEAT_SECONDS >= self._patience:
                self._end(self._silence("the first node"))

    def _silence(self, who: str) -> S2SError:
        return S2SError(f"{who} has not answered for {self._patience:g} s; {RESUMES}")
