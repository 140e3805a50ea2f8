"""Sharing the cores among several searches, each in a thread with its own batch.

Kernels let go of Python's lock, so one search's bookkeeping overlaps another's arithmetic, and no
core waits for another at the end of each operation.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Generator, Iterator

import torch

from s2s import ops

MAX_WORKERS = 4
"""With more, they would queue for Python's lock. Further cores work within each operation."""
MIN_ROWS = 48
"""Each worker reads all the weights at each step, which fewer hypotheses do not repay."""


def worker_count(rows: int) -> int:
    """How many searches suit this many hypotheses. It divides the number of threads."""
    threads = torch.get_num_threads()
    fitting = [n for n in range(2, MAX_WORKERS + 1) if threads % n == 0 and rows >= n * MIN_ROWS]
    return fitting[-1] if fitting and ops.active().suits_threads() else 1


def together[T](
    work: Callable[[], Iterator[T]], workers: int, stop: Callable[[], None]
) -> Generator[T, None, None]:
    """All that `work` yields, when it is run that many times at once. `stop` makes it end soon."""
    if workers == 1:
        yield from work()
        return
    threads, running, ready = torch.get_num_threads(), workers, threading.Semaphore(0)
    results: queue.SimpleQueue[list[T] | BaseException] = queue.SimpleQueue()

    def serve() -> None:
        torch.get_num_threads()  # torch sets up a new thread at first use, over any setting.
        torch.set_num_threads(threads // workers)
        ready.release()
        try:
            with torch.no_grad():
                for result in work():
                    results.put([result])
                    if running == 1 and torch.get_num_threads() < threads:
                        torch.set_num_threads(threads)
            results.put([])
        except BaseException as error:
            results.put(error)

    pool = [
        threading.Thread(target=contextvars.copy_context().run, args=[serve], daemon=True)
        for _ in range(workers)
    ]
    try:
        for thread in pool:
            thread.start()
            ready.acquire()
            torch.set_num_threads(threads)  # A worker's number would be that of every new thread.
        while running:
            if isinstance(found := results.get(), BaseException):
                raise found
            running -= not found
            yield from found
    finally:
        stop()
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join()
