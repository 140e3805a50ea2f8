"""Tensors to and from the raw form that gRPC and HTTP's binary extension share."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2s.serve.kserve import DTYPES, Tensor
from s2s.serve.messages import Refusal

_LENGTH = struct.Struct("<I")


def tensor(name: str, datatype: str, shape: Sequence[int], content: Any) -> Tensor:
    """`content` is the raw bytes, or a sequence of the values."""
    raw = isinstance(content, bytes)
    try:
        if datatype == "BYTES":
            values: Any = elements(content) if raw else list(content)
        elif datatype not in DTYPES:
            raise Refusal(f"{name[:200]}: no input has the type {datatype[:20]}")
        elif raw:
            values = np.frombuffer(content, DTYPES[datatype])
        else:
            values = np.array(content, DTYPES[datatype]).ravel()
    except (ValueError, TypeError, OverflowError, struct.error):
        raise Refusal(f"{name[:200]}: its content is not of the type {datatype}") from None
    if len(shape) > 2 or min(shape, default=0) < 0 or len(values) != math.prod(shape):
        raise Refusal(f"{name[:200]}: {len(values)} values do not fit the shape {shape[:8]}")
    return Tensor(datatype, shape, values)


def elements(content: bytes) -> list[bytes]:
    """Each is a 4-byte length, and then its bytes."""
    found, end = list[bytes](), 0
    while end < len(content):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(content, end)[0]
        if end > len(content) or len(found) > 1 << 16:
            raise ValueError
        found.append(content[start:end])
    return found


def as_raw(given: Tensor) -> bytes:
    if given.datatype != "BYTES":
        return given.values.tobytes()
    return b"".join(_LENGTH.pack(len(value)) + value for value in given.values)
