"""What every benchmark's result has, which is all that a comparison with a baseline needs."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Kind = Literal["rate", "time", "memory"]
"""A higher rate is better, and less time or memory."""


@dataclass(frozen=True)
class Measure:
    value: float
    kind: Kind
    samples: list[float] = field(default_factory=list)
    """The same for parts of the run, if it has any. Their spread shows the noise within it."""


def this_machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        processor = next((name for key, _, name in lines if key.strip() == "model name"), processor)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {"processor": processor.strip(), "cores": cores, "memory_gb": round(memory / 2**30)}


@dataclass(frozen=True, kw_only=True)
class Result:
    """A benchmark's result extends this with the figures that it only reports."""

    benchmark: str
    """Its subcommand's name."""
    workload: dict[str, Any]
    """The data, model and options, as JSON values. Results are compared only if these are equal."""
    measures: dict[str, Measure]
    """The figures that a baseline gates."""
    hardware: str
    """The device, its threads and the precision that it chose."""
    machine: dict[str, Any] = field(default_factory=this_machine)
