"""Starting a machine's processes, and seeing that they all end when one does.

A process reads its job from the first line of its stdin, and ends when that pipe closes, so none
outlives the launcher. It writes one line to its stdout: its result, or the run's first fault.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from s2s.errors import S2SError
from s2s.messages import show_messages
from s2s.ops.hardware import uses_gpu
from s2s.semaphores import untrack_semaphores
from s2s.training.ranks import meeting
from s2s.training.ranks.group import Group, joined
from s2s.training.ranks.placement import RESUMES, Master, Node, Rank, threads_for_each
from s2s.training.ranks.watchdog import BEAT_SECONDS, LOST
from s2s.training.signals import held_signals

log = logging.getLogger(__name__)

# After one process has failed, the others have this long to say why and end by themselves.
_GRACE_SECONDS = 2


def processes_for(node: Node, device: str, precision: str) -> int:
    """How many this machine runs: by default, one for each GPU."""
    gpus = torch.cuda.device_count() if uses_gpu(device, precision) else 0
    if gpus and (node.procs or 0) > gpus:
        raise S2SError(f"--procs {node.procs}: this machine has {gpus} GPUs; or use --device cpu")
    return node.procs or gpus or 1


class Launcher:
    """Meets the other nodes, and can then run any number of jobs with them."""

    def __init__(self, node: Node, procs: int, timeout: float) -> None:
        self._timeout, self._jobs = timeout, 0
        if node.number == 0:
            self._store = meeting.listen(node.master, node.count == 1, timeout)
        else:
            self._store = meeting.connect(node.master, timeout)
        try:
            counts = self._meet(node, procs)
        except dist.DistError:
            raise S2SError(LOST) from None
        host = self._store.host if node.master.host == "0.0.0.0" else node.master.host
        first = Rank(
            sum(counts[: node.number]), sum(counts), 0, Master(host, self._store.port),
            one_machine=node.count == 1, listens=False, threads=threads_for_each(procs),
        )  # fmt: skip
        self._ranks = [replace(first, number=first.number + n, local=n) for n in range(procs)]

    def run(self, module: str, job: dict[str, Any]) -> Any:
        """The result of `module`, whose main function calls `serve`."""
        self._jobs += 1
        with held_signals() as signals, ExitStack() as stack:
            processes = [stack.enter_context(self._start(module, job, r)) for r in self._ranks]
            fault = self._watch(processes, signals)
            for process in processes:
                process.kill()
            said = [json.loads(line) for p in processes for line in p.stdout or ()]
        faults = [meeting.read_fault(each["fault"]) for each in said if "fault" in each]
        if fault or faults:
            raise fault or min(faults, key=lambda each: str(each).startswith(LOST))
        if len(said) < len(processes):
            raise S2SError(f"training was interrupted; {RESUMES}")
        return said[0]["result"]

    def _meet(self, node: Node, procs: int) -> list[int]:
        """How many processes each node has."""
        store = dist.PrefixStore("nodes", self._store)
        try:
            if (theirs := int(store.compare_set("count", "", str(node.count)))) != node.count:
                raise S2SError(f"one machine has --nodes {theirs}, and one --nodes {node.count}")
            if store.add(f"claims/{node.number}", 1) > 1:
                raise S2SError(f"two machines have --node-rank {node.number}")
            store.set(str(node.number), str(procs))
            keys = [str(number) for number in range(node.count)]
            if not store.check(keys):
                log.info("waiting for the other nodes")
            if absent := meeting.wait_for(store, keys, self._timeout):
                raise S2SError(f"node {absent[0]} did not start within {self._timeout:g} s")
        except S2SError as error:
            fault = meeting.report(store, error)
            time.sleep(BEAT_SECONDS)  # For the others to read it.
            raise fault from None
        return [int(store.get(key)) for key in keys]

    @contextmanager
    def _start(self, module: str, job: dict[str, Any], rank: Rank) -> Iterator[subprocess.Popen]:
        level = logging.getLogger("s2s").getEffectiveLevel()
        order = {"job": job, "rank": asdict(rank), "timeout": self._timeout, "level": level}
        # The launcher alone decides what Ctrl-C means, so the processes start deaf to it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
                env={"TORCH_CPP_LOG_LEVEL": "FATAL", **os.environ, "PYTHONPATH": _python_path()},
            )  # fmt: skip
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with process:
            try:
                assert process.stdin
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(order | {"number": self._jobs}).encode() + b"\n")
                yield process
            finally:
                process.kill()

    def _watch(self, processes: list[subprocess.Popen], signals: list[int]) -> S2SError | None:
        """Wait for the end. Returns what only a launcher can know: that a process was killed."""
        fault, deadline, passed_on = None, float("inf"), False
        while True:
            codes = [process.poll() for process in processes]
            if signals and not passed_on:
                passed_on = True
                for process in processes:
                    process.terminate()
            for rank, code in zip(self._ranks, codes, strict=True):
                if code and deadline == float("inf"):
                    deadline = time.monotonic() + _GRACE_SECONDS
                    if code != 2 and not signals:
                        fault = self._tell_others(rank, code)
            if None not in codes or time.monotonic() > deadline:
                if fault and self._ranks[0].count > len(self._ranks):
                    time.sleep(2 * BEAT_SECONDS)
                return fault
            time.sleep(0.05)

    def _tell_others(self, rank: Rank, code: int) -> S2SError:
        how = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        fault = S2SError(f"process {rank.number} {how}{hint}; {RESUMES}")
        store = dist.PrefixStore(f"s2s/{self._jobs}/0", self._store)
        threading.Thread(target=meeting.report, args=(store, fault), daemon=True).start()
        return fault


def serve(work: Callable[[dict[str, Any], Group, Rank], Any]) -> NoReturn:
    """The whole life of a process that a `Launcher` has started."""
    results = os.dup(1)
    os.dup2(2, 1)
    order = json.loads(sys.stdin.buffer.readline() or sys.exit(2))
    rank = Rank(**order["rank"] | {"master": Master(**order["rank"]["master"])})
    show_messages("s2s train", order["level"])
    untrack_semaphores()
    threading.Thread(target=lambda: os.read(0, 1) or os._exit(2), daemon=True).start()
    once = threading.Lock()

    def end(said: dict[str, Any]) -> NoReturn:
        with once:
            os.write(results, json.dumps(said).encode() + b"\n")
            sys.stderr.flush()
            os._exit(2 if "fault" in said else 0)

    def fail(fault: S2SError) -> NoReturn:
        end({"fault": meeting.written_fault(fault)})

    try:
        with joined(rank, order["timeout"], fail, str(order["number"])) as group:
            result = work(order["job"], group, rank)
    except S2SError as fault:
        logging.getLogger("s2s").debug("%s", traceback.format_exc())
        fail(fault)
    end({"result": result})


def _python_path() -> str:
    """So that the processes import the s2s that this one did."""
    return os.pathsep.join(sys.path)
