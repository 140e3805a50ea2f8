"""The processes of one run, and what they tell each other. Nothing is ever sent as a pickle."""

import functools
import itertools
import json
import mmap
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from s2s.errors import S2SError, describe
from s2s.training.ranks import meeting
from s2s.training.ranks.placement import LOOPBACK, Rank
from s2s.training.ranks.watchdog import BEAT_SECONDS, LOST, Watchdog

# The watchdog finds dead processes. Live ones may wait this long, as for another run's lock.
_LONGEST_WAIT = timedelta(hours=24)
_OF_THE_NETWORK = re.compile("gloo|nccl|connection|socket", re.IGNORECASE)
_PADDING = re.compile(r"^\[\S+\] |\. This is typically.*")  # Around gloo's messages.
_runs = itertools.count()


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass
class Group:
    """Every process makes the same calls, in the same order. The default is one process alone."""

    rank: int = 0
    size: int = 1
    local: int = 0
    one_machine: bool = True
    seconds: float = 0.0
    """Spent in exchanges, which includes waiting for the slowest process."""

    @contextmanager
    def timed(self) -> Iterator[None]:
        started, before = _clock(), self.seconds
        yield
        self.seconds = before + _clock() - started

    def add(self, tensor: Tensor) -> Tensor:
        """Make `tensor` the sum of every process's."""
        if self.size > 1 and tensor.numel():
            with self.timed():
                dist.all_reduce(tensor)
        return tensor

    def wait(self) -> None:
        self.add(torch.zeros(1))

    def broadcast(self, tensor: Tensor, sender: int = 0) -> Tensor:
        if self.size > 1 and tensor.numel():
            with self.timed():
                dist.broadcast(tensor, sender)
        return tensor

    def numbers(self, *own: float) -> list[list[float]]:
        """For each of these numbers, that of every process."""
        table = torch.zeros(len(own), self.size, dtype=torch.float64)
        table[:, self.rank] = torch.tensor(own, dtype=torch.float64)
        return self.add(table).tolist()

    def gather(self, value: Any) -> list[Any]:
        """Every process's JSON value."""
        own = json.dumps(value).encode()
        lengths = [int(length) for length in self.numbers(len(own))[0]]
        parts = (whole := torch.zeros(sum(lengths), dtype=torch.uint8)).split(lengths)
        parts[self.rank].copy_(torch.tensor(list(own), dtype=torch.uint8))
        self.add(whole)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def shared_floats(self, count: int) -> Tensor | None:
        """Memory that all the processes see, if they are on one Linux machine.

        It is no file in /dev/shm, which containers keep small, and it ends with the last process.
        """
        if self.size == 1 or not all(self.gather(self.one_machine and hasattr(os, "memfd_create"))):
            return None
        name, descriptor, memory = f"s2s-{os.urandom(8).hex()}", -1, None
        if self.rank == 0:
            descriptor = os.memfd_create(name)
            os.ftruncate(descriptor, 4 * max(count, 1))
        name, path = self.gather([name, f"/proc/{os.getpid()}/fd/{descriptor}"])[0]
        with suppress(OSError):  # Each process may have a container to itself.
            if name in str(Path(path).readlink()):
                with Path(path).open("r+b") as file:
                    memory = mmap.mmap(file.fileno(), 0)
        everywhere = all(self.gather(memory is not None))
        if self.rank == 0:
            os.close(descriptor)
        return torch.frombuffer(memory, dtype=torch.float32)[:count] if everywhere else None


@contextmanager
def joined(
    rank: Rank, timeout: float, end: Callable[[S2SError], object], attempt: str
) -> Iterator[Group]:
    """Take part in a run. A fault in any process comes out of this block in all of them.

    Where it cannot, another thread calls `end` with it. A launcher keeps its store when it starts
    the processes again, and `attempt` tells those apart.
    """
    server, prefix = _meeting_place(rank, timeout), f"s2s/{attempt}/{next(_runs)}"
    store, own_line = (dist.PrefixStore(prefix, each) for each in (server, server.clone()))
    watchdog = Watchdog(own_line, rank.number, rank.count, timeout, end)
    try:
        if not dist.is_initialized():
            _start_collectives(store, rank, timeout)
        yield (group := Group(rank.number, rank.count, rank.local, rank.one_machine))
        group.wait()
        watchdog.stop()
        group.wait()
    except Exception as error:
        fault = _first_fault(store, rank, error)
        if rank.listens:
            time.sleep(3 * BEAT_SECONDS)  # For the others to read it.
        raise fault from error
    finally:
        watchdog.stop()


@functools.cache
def _meeting_place(rank: Rank, timeout: float) -> dist.TCPStore:
    """Like torch's process group, it is kept for a program's later runs."""
    if rank.listens:
        return meeting.listen(rank.master, rank.one_machine, timeout)
    return meeting.connect(rank.master, timeout)


def _start_collectives(store: dist.Store, rank: Rank, timeout: float) -> None:
    # The first node may know itself by no address, or by one that is only its own.
    store.set(f"here/{rank.number}", socket.gethostbyname(rank.master.host))
    if absent := meeting.wait_for(store, [f"here/{n}" for n in range(rank.count)], timeout):
        raise S2SError(f"process {absent[0]} of {rank.count} did not start within {timeout:g} s")
    address = LOOPBACK if rank.one_machine else store.get(f"here/{rank.count - 1}").decode()
    if torch.cuda.is_available():
        torch.cuda.set_device(rank.local % torch.cuda.device_count())
    _connect(store, rank.number, rank.count, address)


def start_alone() -> None:
    """DeepSpeed needs a process group. This one needs no launcher or MPI."""
    if not dist.is_initialized():
        _connect(dist.HashStore(), 0, 1, LOOPBACK)


def _connect(store: dist.Store, rank: int, size: int, address: str) -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if address == LOOPBACK or name not in os.environ:
            os.environ[name] = meeting.interface_towards(address)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_LONGEST_WAIT)


def _first_fault(store: dist.Store, rank: Rank, error: Exception) -> S2SError:
    if isinstance(error, S2SError):
        return meeting.report(store, error)
    if isinstance(error, RuntimeError) and (
        isinstance(error, dist.DistError) or _OF_THE_NETWORK.search(str(error))
    ):
        time.sleep(BEAT_SECONDS)  # Whoever started the lost process may know what ended it.
        said = _PADDING.sub("", " ".join(str(error).split()))[-300:]
        return meeting.report(store, S2SError(f"{LOST} ({said})"))
    return meeting.report(store, S2SError(f"process {rank.number}: {describe(error)}"))
