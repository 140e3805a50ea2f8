"""How this package's kernels are compiled. None of them allocates, or checks bounds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from s2s.search.ngram.jit import OPTIONS, SOURCES
from s2s.store.kernels import compile_kernel, kernel_folder

Record = Any
"""One element of a structured array."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that Python calls, always with the types of its first call.

    They are not checked again, as that would take longer than searching a chunk of frames.
    """
    compiled: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            signature = tuple(map(numba.typeof, arguments))
            folder = kernel_folder(Path(__file__).parent, SOURCES)
            compiled.append(compile_kernel(function, signature, folder, **OPTIONS))
        return compiled[0](*arguments)

    return call
