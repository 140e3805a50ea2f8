"""Numba kernels, compiled on first use and kept under $S2S_CACHE. This needs no torch."""

import fcntl
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from s2s.store.cache import cache_folder

log = logging.getLogger(__name__)


@functools.cache
def kernel_folder(*packages: Path) -> Path:
    """Named after all the sources, as Numba alone misses a change in a routine of another file."""
    paths = [path for package in packages for path in sorted(package.glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    folder = (cache_folder() / "kernels").resolve() / digest[:16]
    if not folder.exists():
        log.info("compiling kernels for this processor, once; they are kept in %s", folder.parent)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def compile_kernel(
    function: Callable[..., Any], signature: tuple[Any, ...], folder: Path, **options: Any
) -> Callable[..., Any]:
    """`function` for arguments of these Numba types, from `folder` if it was compiled before."""
    folder.mkdir(parents=True, exist_ok=True)
    # Two processes that add versions at once can leave Numba's index naming the wrong one.
    with global_compiler_lock, (folder / f"{function.__module__}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            return numba.njit(signature, cache=True, **options)(function).get_overload(signature)
        finally:
            numba.config.CACHE_DIR = users_folder
