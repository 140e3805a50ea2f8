"""Child processes that cannot hang or end the benchmark. As a program, this is a worker.

A worker imports its modules at once, and then runs the functions that it is sent. So the slow
imports of every system overlap, and each uses the GPU only when its turn comes.
"""

import contextlib
import gc
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ERROR_LINES = 25


class Failure(Exception):
    """What went wrong, and the last lines that the process wrote."""


class Processes:
    """Starts them, each with a log in `folder`. None outlasts `seconds` from now."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._deadline, self._started = folder, time.monotonic() + seconds, []

    def allowed(self, timeout: float) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise Failure("not run: the time was up")
        return min(timeout, left)

    def start(self, arguments: list, environment: dict, **pipes) -> tuple[subprocess.Popen, Path]:
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".log", delete=False) as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], cwd=ROOT, env=os.environ | environment,
                process_group=0, text=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | pipes,
            )  # fmt: skip
        self._started.append(process)
        return process, Path(log.name)

    def run(self, arguments: list, timeout: float, lines: int = ERROR_LINES) -> str:
        """Run Python to its end, and return its last lines."""
        timeout = self.allowed(timeout)
        process, log = self.start(arguments, {})
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout)
        if process.returncode != 0:
            raise failure(process, log, timeout, lines)
        return last_lines(log, lines)

    def close(self) -> None:
        self._deadline = 0
        for process in self._started:
            end(process)


class Worker:
    """After a failure it starts afresh, as a CUDA error spoils its process for good."""

    def __init__(self, processes: Processes, *modules: str, **environment: str) -> None:
        self._processes, self._modules, self._environment = processes, modules, environment
        self._start()

    def call(self, function: str, timeout: float, **arguments):
        """`function` is "module:name". Its arguments and result are JSON values."""
        timeout = self._processes.allowed(timeout)
        if self._process.returncode is not None:
            self._start()
        process, deadline = self._process, time.monotonic() + timeout
        # In a file, since a write to a full pipe would have no timeout.
        self._request.write_text(json.dumps([function, arguments], default=os.fspath))
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{self._request}\n".encode())
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([process.stdout], [], [], 0.1)[0]:
                if reply := process.stdout.readline():
                    return json.loads(reply)
                time.sleep(0.1)
        raise failure(process, self._log, timeout)

    def close(self) -> None:
        end(self._process)

    def _start(self) -> None:
        self._process, self._log = self._processes.start(
            ["-X", "faulthandler", __file__, *self._modules], self._environment,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        )  # fmt: skip
        self._request = self._log.with_suffix(".json")


def end(process: subprocess.Popen) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def last_lines(log: Path, count: int) -> str:
    return "\n".join(line[:300] for line in log.read_text(errors="replace").splitlines()[-count:])


def failure(
    process: subprocess.Popen, log: Path, timeout: float, lines: int = ERROR_LINES
) -> Failure:
    status = process.poll()
    end(process)
    cause = f"timed out after {timeout:.0f} s" if status is None else f"exit status {status}"
    return Failure(f"{cause}\n{last_lines(log, lines)}")


def serve(modules: list[str]) -> None:
    sys.path.append(str(HERE.parent))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in modules:
        resolve_name(module)
    for request in sys.stdin:
        function, arguments = json.loads(Path(request.strip()).read_text())
        result = resolve_name(function)(**arguments)
        gc.collect()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1:])
