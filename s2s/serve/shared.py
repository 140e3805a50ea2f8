"""What the server hands to each process that it starts, and how such a process begins."""

import gc
import logging
import signal
import ssl
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import numpy as np

from s2s.errors import S2SError, describe
from s2s.messages import show_messages
from s2s.serve.channels import Channels
from s2s.serve.counters import Counters
from s2s.serve.settings import Served, ServeSettings


@dataclass(frozen=True)
class SharedModel:
    served: Served
    channels: Channels
    instances: list[Counters]
    front_ends: list[Counters]


@dataclass(frozen=True)
class Shared:
    settings: ServeSettings
    """With its ports and counts of processes settled."""
    models: list[SharedModel]
    pools: list[Any]
    """Each front end's room for chunks, so that no samples pass through a socket."""
    pids: Any
    """Those of the front ends, and then of each model's instances."""
    log_level: int

    def pool(self, front_end: int) -> np.ndarray:
        """[max_queue, chunk_size]"""
        samples = np.frombuffer(self.pools[front_end], np.float32)
        return samples.reshape(-1, self.settings.chunk_size)


def child(main: str, parent: Connection, shared: Shared, *arguments: Any) -> None:
    """Signals go to whole process groups, and the parent alone decides what they mean."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    show_messages("s2s serve", shared.log_level)
    gc.disable()
    try:
        resolve_name(main)(parent, shared, *arguments)
    except Exception as error:
        if shared.log_level <= logging.DEBUG:
            traceback.print_exc()
        if not isinstance(error, ConnectionError):  # Another process has gone, and is the cause.
            parent.send(S2SError(describe(error)))


def settle_garbage() -> None:
    """What start-up made is never looked through again, so later collections are short."""
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tls_context(settings: ServeSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    return context
