"""One-off work: compiling kernels, which are kept under $S2S_CACHE, and capturing CUDA graphs."""

import gc
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import triton

from s2s.store.cache import cache_folder

_seconds = _began = 0.0


def setup_seconds() -> float:
    return _seconds


def _begin(**_: Any) -> None:
    global _began
    _began = time.perf_counter()


def _end(**_: Any) -> None:
    global _seconds
    _seconds += time.perf_counter() - _began


triton.knobs.runtime.jit_cache_hook, triton.knobs.runtime.jit_post_compile_hook = _begin, _end
os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder().absolute() / "kernels" / "triton"))


class Recorder:
    """Turns functions into graphs that share their memory, and so must run one at a time."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def record(self, function: Callable[[], object]) -> Callable[[], None]:
        global _seconds
        before, began, graph = _seconds, time.perf_counter(), torch.cuda.CUDAGraph()
        free, total = torch.cuda.mem_get_info()
        if free < total // 4:  # During a capture, torch cannot take back what dead graphs held.
            torch.cuda.empty_cache()
        # Beginning a capture resets the random state on the device, which a replay may be reading.
        self._stream.wait_stream(torch.cuda.current_stream())
        with ExitStack() as stack:
            if gc.isenabled():  # Collecting an old graph would spoil the capture.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.stream(self._stream))
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            stack.callback(graph.capture_end)
            function()
        torch.cuda.current_stream().wait_stream(self._stream)
        _seconds = before + time.perf_counter() - began
        return graph.replay
