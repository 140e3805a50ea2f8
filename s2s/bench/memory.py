"""How much memory this process has needed."""

import resource
import sys


def peak_memory_mb() -> float:
    """The most that was ever resident."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
