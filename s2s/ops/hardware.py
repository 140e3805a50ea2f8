"""Choosing the device, the precision and the form of the operations."""

import ctypes
import functools
import logging
import os
import platform
import shutil
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch

from s2s.errors import S2SError, unknown_name
from s2s.ops.reference import Operations

log = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "fp32", "tf32", "bf16", "fp16", "int16", "int8")
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    """What the operands of matrix products are rounded to. Everything else is float32."""

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", threads: int | None = None
    ) -> "Hardware":
        """Settle each "auto", and set this process up to compute."""
        if device not in DEVICES:
            raise unknown_name("device", device, DEVICES)
        if precision not in PRECISIONS:
            raise unknown_name("precision", precision, PRECISIONS)
        if device == "cuda" and not torch.cuda.is_available():
            raise S2SError("torch finds no CUDA device; use --device cpu")
        if device == "cuda" and precision.startswith("int"):
            raise S2SError(f"{precision} is for a CPU; leave out --precision or --device")
        on_cpu = not uses_gpu(device, precision)
        if on_cpu and precision == "tf32":
            raise S2SError("tf32 is for a GPU; leave out --precision")
        if precision == "auto":
            precision = _best_cpu_precision() if on_cpu else _best_cuda_precision()
        if threads:
            torch.set_num_threads(threads)
        _keep_freed_memory()
        return cls(torch.device("cpu") if on_cpu else _current_gpu(), precision)

    def operations(self) -> Operations:
        """A fresh set, which is good until the weights change."""
        if self.device.type == "cpu" and self.precision != "fp16":
            from s2s.ops.cpu.operations import CpuOperations

            return CpuOperations(self.precision)
        dtype = _HALVES.get(self.precision, torch.float32)
        if self.device.type == "cuda" and _runs_triton(self.device):
            from s2s.ops.cuda.operations import CudaOperations

            return CudaOperations(dtype, self.device, tf32=self.precision == "tf32")
        return Operations(dtype)

    def unscaled(self) -> "Hardware":
        """For an iteration such as Muon's, which has no loss scale to keep it in fp16's range."""
        if self.precision != "fp16":
            return self
        return replace(
            self, precision="fp32" if self.device.type == "cpu" else _best_cuda_precision()
        )

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name()}, {self.precision}"
        return f"CPU, {torch.get_num_threads()} threads, {self.precision}"


def uses_gpu(device: str, precision: str) -> bool:
    return device != "cpu" and not precision.startswith("int") and torch.cuda.is_available()


def _current_gpu() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


@functools.cache
def _runs_triton(device: torch.device) -> bool:
    if torch.cuda.get_device_capability(device) < (8, 0) or not find_spec("triton"):
        log.warning("the fast GPU path needs Triton and a card from Ampere on; this is plain torch")
    elif not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        log.warning("the fast GPU path needs a C compiler, for Triton; this is plain torch")
    else:
        return True
    return False


def _cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


def _best_cpu_precision() -> str:
    if _cpu_has("avx512_bf16") or _cpu_has("amx_bf16"):
        return "bf16"
    return "int16" if _cpu_has("avx2") else "fp32"


def _best_cuda_precision() -> str:
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def _keep_freed_memory() -> None:
    """Stop glibc from handing back each large tensor, only to fault it in on the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_ARENA_MAX, 1)  # The arenas of other threads hand memory back regardless.
        for size in (32 << 20, 1 << 30):  # Before 2.35, glibc refuses the second.
            mallopt(_M_MMAP_THRESHOLD, size)
