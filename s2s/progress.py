"""Progress on stderr: a bar on a terminal, an occasional plain line anywhere else.

Messages go through `logging`, under the name "s2s". Progress shows only when that logger is
enabled for INFO, so the command line has it and a program that imports s2s opts in.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15.0

Update = Callable[[float, str], None]


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Update]:
    """Yield `update(completed, status)`. With no `total` the bar pulses.

    >>> with progress("decode", total=2000) as update:
    ...     update(500, "500 lines")
    """
    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield _plain_lines(label, total)
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (
        TextColumn(label, markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda completed, status: bar.update(task, completed=completed, description=status)


def _plain_lines(label: str, total: float | None) -> Update:
    due = time.monotonic() + SECONDS_BETWEEN_LINES

    def update(completed: float, status: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + SECONDS_BETWEEN_LINES
            share = f"{min(completed / total, 1):.0%}, " if total else ""
            log.info("%s%s%s", label and f"{label}: ", share, status)

    return update
