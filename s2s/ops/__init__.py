"""The few hot operations that every model is written over.

A model calls `ops.active()` and knows nothing of precision or hardware. Its caller chooses:

>>> with ops.using(Hardware.choose(precision="bf16").operations()):
...     loss = model(batch)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from s2s.ops.hardware import Hardware
from s2s.ops.packed import Packed
from s2s.ops.reference import Operations

__all__ = ["Hardware", "Operations", "Packed", "active", "using"]

_PLAIN = Operations(torch.float32)
_active: ContextVar[Operations] = ContextVar("operations", default=_PLAIN)


def active() -> Operations:
    return _active.get()


@contextmanager
def using(operations: Operations) -> Iterator[None]:
    token = _active.set(operations)
    try:
        with operations.settings():
            yield
    finally:
        _active.reset(token)
