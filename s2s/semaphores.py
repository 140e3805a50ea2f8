"""Keeping `multiprocessing`'s resource tracker out of the processes that s2s owns."""

import multiprocessing


def untrack_semaphores() -> None:
    """Numba and thread pools make locks of the default start method, though they start no process.

    Under any method but "fork", which was the default before Python 3.14, the first lock starts
    another interpreter to watch it, and that reports a leak on stderr after any abrupt exit.
    """
    multiprocessing.set_start_method("fork", force=True)
