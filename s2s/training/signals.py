"""Putting off Ctrl-C and SIGTERM until training has saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Yield the signals that have come, and deliver the first on leaving.

    A second Ctrl-C acts at once. A signal that the process ignores stays ignored.
    """
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = {
        number: handler
        for number in (numbers if threading.current_thread() is threading.main_thread() else ())
        if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None)
    }

    def hold(number: int, frame: object) -> None:
        held.append(number)
        if signal.SIGINT in handlers:
            signal.signal(signal.SIGINT, handlers[signal.SIGINT])

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
