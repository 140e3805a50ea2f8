"""How this package's functions are compiled. None of them allocates, or checks bounds."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from s2s.store.kernels import compile_kernel, kernel_folder

Array = Any
SOURCES = Path(__file__).parent
"""A kernel elsewhere that calls these routines names this among the sources of its folder."""

OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)
"""Decorates a function that only kernels call."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that Python calls. It runs on the calling thread."""

    @functools.cache
    def version(signature: tuple[Any, ...]) -> Callable[..., Any]:
        return compile_kernel(function, signature, kernel_folder(SOURCES), **OPTIONS)

    return lambda *arguments: version(tuple(map(numba.typeof, arguments)))(*arguments)
