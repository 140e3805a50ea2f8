"""How much memory this process has needed."""

import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch

from s2s.bench.result import Measure


def peak_memory_mb() -> float:
    """The most that was ever resident."""
    with suppress(OSError):  # On Linux, `ru_maxrss` starts from that of the parent process.
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) / 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def memory_measures() -> dict[str, Measure]:
    """The process's peak, and torch's peak on a GPU if it has used one."""
    peaks = {"peak_memory_mb": peak_memory_mb()}
    if torch.cuda.is_initialized() and (allocated := torch.cuda.max_memory_allocated()):
        peaks["peak_gpu_memory_mb"] = allocated / 2**20
    return {name: Measure(peak, "memory") for name, peak in peaks.items()}
