"""The store at which a run's processes find each other, and leave word of the first fault."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from datetime import timedelta

import psutil
import torch.distributed as dist

from s2s.errors import S2SError
from s2s.training.ranks.placement import LOOPBACK, Master

_FAULT = "fault"


class OutOfMemory(S2SError):
    """Training can begin again from its last save, with passes of `pass_tokens`."""

    def __init__(self, pass_tokens: int) -> None:
        super().__init__(f"out of memory; go on with --set micro_batch_tokens={pass_tokens}")
        self.pass_tokens = pass_tokens


def listen(master: Master, one_machine: bool, timeout: float) -> dist.TCPStore:
    """Port 0 is any free one. Left to itself, torch would listen on every interface."""
    private = one_machine or master.host == "localhost" or master.host.startswith("127.")
    host = socket.gethostbyname(master.host) if private else LOOPBACK
    try:
        listener = socket.create_server((host if private else "", master.port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise S2SError(f"cannot listen on port {master.port}: {cause}; choose another") from None
    port, limit = listener.getsockname()[1], timedelta(seconds=timeout)
    return dist.TCPStore(
        host, port, None, True, limit, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def connect(master: Master, timeout: float) -> dist.TCPStore:
    """Wait for the first node, which may start later. torch's own retries overrun the timeout."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with socket.create_connection((master.host, master.port), min(timeout, 10)) as probe:
                host = probe.getpeername()[0]
            return dist.TCPStore(host, master.port, timeout=timedelta(seconds=timeout))
        except (OSError, dist.DistError) as error:
            if time.monotonic() > deadline:
                cause = getattr(error, "strerror", None) or "no answer"
                raise S2SError(
                    f"cannot reach the first node at {master} within {timeout:g} s ({cause})"
                ) from None
            time.sleep(0.1)


def wait_for(store: dist.Store, keys: list[str], timeout: float) -> list[int]:
    """The numbers of the keys that are still missing after the timeout. Signals get through."""
    deadline = time.monotonic() + timeout
    while not store.check(keys) and time.monotonic() < deadline:
        if fault := first_fault(store):
            raise fault
        time.sleep(0.02)
    return [number for number, key in enumerate(keys) if not store.check([key])]


def interface_towards(address: str) -> str:
    """By default, gloo and NCCL take that of the host's name, which others often cannot reach."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 1))  # This only looks up the route.
        own = probe.getsockname()[0]
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            return name
    return "lo0" if sys.platform == "darwin" else "lo"


def report(store: dist.Store, fault: S2SError) -> S2SError:
    """Leave word of a fault, and return the first of the run's."""
    with suppress(dist.DistError):
        return read_fault(store.compare_set(_FAULT, "", written_fault(fault)))
    return fault


def first_fault(store: dist.Store) -> S2SError | None:
    return read_fault(store.get(_FAULT)) if store.check([_FAULT]) else None


def written_fault(fault: S2SError) -> str:
    return json.dumps(fault.pass_tokens if isinstance(fault, OutOfMemory) else str(fault))


def read_fault(written: str | bytes) -> S2SError:
    fault = json.loads(written)
    return OutOfMemory(fault) if isinstance(fault, int) else S2SError(fault)
