"""Compiling kernels with Numba: on first use, with no C compiler, and kept under $S2S_CACHE."""

import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from s2s.errors import S2SError
from s2s.store.kernels import compile_kernel, kernel_folder

log = logging.getLogger(__name__)

# Sums may be reordered and fused, but NaN and infinity keep their meaning: training looks for them.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

Array = Any
ABSENT = np.empty((0, 0), np.float32)
"""A matrix that a kernel does without."""

_compile_seconds = 0.0
_compiling = threading.Lock()
_turn: AbstractContextManager[Any] = nullcontext()
"""What a kernel is called within, for the cases in which Numba would end the process."""
_caller = threading.local()  # Numba keeps a thread count for each calling thread, set to torch's.


def compile_seconds() -> float:
    """The time that this process has spent compiling and loading kernels."""
    return _compile_seconds


# Without Numba's runtime a routine cannot allocate, and it counts no references to its arrays.
_ROUTINE_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

routine = numba.njit(**_ROUTINE_OPTIONS)
"""Decorates a function that only kernels call."""
inlined = numba.njit(forceinline=True, **_ROUTINE_OPTIONS)
"""Decorates a routine for inner loops, whose vectors must stay in registers."""


class Kernel:
    """A function that Python calls, whose `prange` loop runs on every thread.

    Tensors arrive as arrays over the same memory. A matrix may be any slice whose rows are
    contiguous. It is compiled for each choice of its arguments' types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._versions: dict[Hashable, Callable[..., None]] = {}

    def __call__(self, *arguments: Any) -> None:
        arrays = [as_array(a) if isinstance(a, Tensor) else a for a in arguments]
        self.run(_kind_of(arrays), *arrays)

    def run(self, kind: Hashable, *arrays: Any) -> None:
        """Faster, and with no tensors. The caller vouches that one `kind` has one set of types."""
        if (version := self._versions.get(kind)) is None:
            with _compiling:
                version = self._versions[kind] = _compile(self._function, arrays)
        if getattr(_caller, "threads", None) != (threads := torch.get_num_threads()):
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            _caller.threads = threads
        with _turn:
            version(*arrays)


kernel = Kernel


def as_array(tensor: Tensor) -> np.ndarray:
    """Over the same memory, with bfloat16 as uint16."""
    return (tensor.view(torch.uint16) if tensor.dtype is torch.bfloat16 else tensor).numpy(
        force=True
    )


def _kind_of(argument: Any) -> Any:
    """As much as `_type_of` tells apart, and sooner."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim, argument.ndim == 2 or argument.flags.c_contiguous
    return tuple(map(_kind_of, argument)) if isinstance(argument, tuple | list) else type(argument)


def _type_of(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return numba.types.Tuple([_type_of(part) for part in argument])
    found = numba.typeof(argument)
    return found.copy(layout="A") if np.ndim(argument) == 2 else found


def _compile(function: Callable[..., None], arguments: Sequence[Any]) -> Callable[..., None]:
    global _compile_seconds
    started, signature = time.perf_counter(), tuple(map(_type_of, arguments))
    is_thread_safe()
    try:
        folder = kernel_folder(Path(__file__).parent)
        return compile_kernel(function, signature, folder, parallel=True, **_OPTIONS)
    finally:
        _compile_seconds += time.perf_counter() - started


@functools.cache
def is_thread_safe() -> bool:
    """Start Numba's threads. Only with OpenMP or TBB can two kernels run at once."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)  # Numba resets OpenMP's count when it starts its threads.
    if numba.threading_layer() != "workqueue":
        os.register_at_fork(after_in_child=lambda: _take_turns(_AfterFork()))
        return True
    if threads > 1:
        log.warning("Numba finds no OpenMP, which costs speed; on Debian, install libgomp1")
    _take_turns(threading.Lock())
    return False


def _take_turns(turn: AbstractContextManager[Any]) -> None:
    global _turn
    _turn = turn


class _AfterFork(nullcontext[None]):
    def __enter__(self) -> None:
        raise S2SError(
            "a model cannot run in a process forked after one has run; "
            'use multiprocessing.get_context("spawn"), or threads'
        )
