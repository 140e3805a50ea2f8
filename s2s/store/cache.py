"""Where s2s keeps what it can make again, such as compiled kernels."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("S2S_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "s2s"
