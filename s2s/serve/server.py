"""Starting a server's processes, watching them, and ending them."""

import ipaddress
import logging
import multiprocessing
import os
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from s2s.errors import S2SError
from s2s.serve.channels import Channels
from s2s.serve.counters import Counters
from s2s.serve.settings import Served, ServeSettings
from s2s.serve.shared import Shared, SharedModel, address, child, tls_context
from s2s.stages.convert import resolve
from s2s.store.model import open_model, read_config

log = logging.getLogger(__name__)

PORTS = ("grpc", "http", "metrics")
_EXTRA = ("grpc", "tritonclient", "aiohttp", "prometheus_client", "uvloop")
_EXIT_SECONDS = 5
_CORES_PER_INSTANCE, _CORES_PER_FRONT_END, _MOST_BY_DEFAULT = 2, 4, 8


def require_extra() -> None:
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise S2SError(f"serving needs the package {missing[0]}; run `pip install 's2s[serve]'`")


class Server:
    """Entering it waits until every model is warm, and leaving it drains.

    >>> with Server([Served("asr", "my-model")], ServeSettings(grpc_port=0)) as server:
    ...     print(server.addresses["grpc"])
    ...     server.watch()
    """

    def __init__(self, models: Sequence[Served], settings: ServeSettings) -> None:
        require_extra()
        names = [model.name for model in models]
        if twice := [name for name in names if names.count(name) > 1]:
            raise S2SError(f"two models are called {twice[0]}; name each, as in NAME=MODEL")
        self._models, self._settings = models, _checked(settings)
        self._context, self._stack = multiprocessing.get_context("spawn"), ExitStack()
        self._children: dict[Connection, Any] = {}
        self.addresses: dict[str, str] = {}

    def __enter__(self) -> Self:
        with self._stack:
            self._stack.callback(self._kill)
            ports = {f"{name}_port": self._reserve(name) for name in PORTS}
            models = [
                replace(it, path=str(open_model(resolve(it.path)).path)) for it in self._models
            ]
            settings, models = _placed(self._settings.model_copy(update=ports), models)
            self._start(settings, models)
            for _ in range(settings.front_ends or 1):
                hardware = self._next_message()
            self._stack = self._stack.pop_all()
        for name, own in hardware.items():
            log.info("%s: %d × (%s)", name, settings.instances, own)
        log.info("ready, with %s", ", ".join(f"{k} on {v}" for k, v in self.addresses.items()))
        return self

    def watch(self) -> None:
        """It raises if a process dies. A server that lacks one would fail some of its clients."""
        self._next_message()

    def __exit__(self, kind: Any, *_: object) -> None:
        with self._stack:
            if kind and issubclass(kind, Exception):
                return
            log.info("draining for up to %g s", self._settings.drain_seconds)
            deadline = time.monotonic() + self._settings.drain_seconds + _EXIT_SECONDS
            for pipe in self._children:
                with suppress(OSError):
                    pipe.send(None)
            for process in self._children.values():
                if process.name.startswith("front"):
                    process.join(max(deadline - time.monotonic(), 0))

    def _reserve(self, name: str) -> int:
        """Front ends share a port, so a first bind must show that no other server has it."""
        host, port = self._settings.host, getattr(self._settings, f"{name}_port")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        taken = [it.rpartition(":")[2] for it in self.addresses.values()]
        if str(port) in taken:
            raise S2SError(f"--{name}-port {port}: each of the three needs a port of its own")
        try:
            with socket.create_server((host, port), family=family) as alone:
                port = alone.getsockname()[1]
            held = self._stack.enter_context(socket.socket(family))
            for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
                held.setsockopt(socket.SOL_SOCKET, option, 1)
            held.bind((host, port))
            # Or a second server would pass that test until our front ends listen.
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise S2SError(
                f"{address(host, port)}: {cause}; change --{name}-port or --host"
            ) from None
        self.addresses[name] = address(host, port)
        return port

    def _start(self, settings: ServeSettings, models: list[Served]) -> None:
        context = self._context
        fronts, instances = range(settings.front_ends or 1), range(settings.instances or 1)
        self._shared = shared = Shared(
            settings,
            [
                SharedModel(
                    model,
                    Channels(context, settings.max_channels, len(instances)),
                    [Counters(context) for _ in instances],
                    [Counters(context) for _ in fronts],
                )
                for model in models
            ],
            [context.RawArray("f", settings.max_queue * settings.chunk_size) for _ in fronts],
            context.RawArray("q", len(fronts) + len(models) * len(instances)),
            logging.getLogger("s2s").getEffectiveLevel(),
        )
        pairs = [[[socket.socketpair() for _ in fronts] for _ in instances] for _ in models]
        for front in fronts:
            ends = [[row[front][0] for row in own] for own in pairs]
            self._spawn(f"front end {front}", "front_end", shared, front, ends)
        for number, own in enumerate(pairs):
            for index, row in enumerate(own):
                name = f"instance {index} of {models[number].name}"
                self._spawn(name, "instance", shared, number, index, [pair[1] for pair in row])
        for end in (end for own in pairs for row in own for pair in row for end in pair):
            end.close()

    def _spawn(self, name: str, module: str, shared: Shared, *arguments: Any) -> None:
        ours, theirs = self._context.Pipe()
        arguments = f"s2s.serve.{module}:main", theirs, shared, *arguments
        process = self._context.Process(target=child, name=name, args=arguments)
        process.start()
        theirs.close()
        shared.pids[len(self._children)] = process.pid
        self._children[ours] = process

    def _next_message(self) -> Any:
        pipe: Any = wait(list(self._children))[0]
        process = self._children[pipe]
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            process.join(_EXIT_SECONDS)
            memory = "; it may have run out of memory" * (process.exitcode == -9)
            raise S2SError(f"{process.name} ended with status {process.exitcode}{memory}") from None
        if isinstance(message, S2SError):
            raise S2SError(f"{process.name}: {message}")
        return message

    def _kill(self) -> None:
        """No process has anything to save."""
        for process in self._children.values():
            process.kill()
        for pipe, process in self._children.items():
            process.join()
            pipe.close()


def _checked(settings: ServeSettings) -> ServeSettings:
    """With the host as a number, so that what was checked is what is bound."""
    try:
        found = socket.getaddrinfo(settings.host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise S2SError(
            f"--host {settings.host}: no such address; give one such as 0.0.0.0"
        ) from None
    host = str(min(found, key=lambda it: it[0] != socket.AF_INET)[4][0])
    if not (ipaddress.ip_address(host).is_loopback or settings.token or settings.no_token):
        raise S2SError(
            f"--host {settings.host} lets other machines in; set S2S_TOKEN or give --token-file, "
            "or waive that with --no-token"
        )
    if settings.token and settings.no_token:
        raise S2SError("there is a token, and --no-token; leave out one of them")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise S2SError("--tls-cert and --tls-key go together")
    try:
        tls_context(settings)
    except OSError as error:
        raise S2SError(
            f"{settings.tls_cert} and {settings.tls_key}: {error.strerror}; "
            "give a PEM certificate and its key, with no password"
        ) from None
    return settings.model_copy(update={"host": host})


def _placed(settings: ServeSettings, models: list[Served]) -> tuple[ServeSettings, list[Served]]:
    """Settle how many processes there are, and each instance's threads."""
    cores = _cores()
    fronts = settings.front_ends or min(cores // _CORES_PER_FRONT_END, _MOST_BY_DEFAULT) or 1
    # A streaming network's small passes gain little from a second thread.
    each = 1 if all(map(_streams, models)) else _CORES_PER_INSTANCE
    by_cores = min(cores // (each * len(models)), _MOST_BY_DEFAULT) or 1
    instances = settings.instances or _gpus(models[0]) or by_cores
    threads = {"threads": cores // (instances * len(models)) or 1}
    placed = settings.model_copy(update={"instances": instances, "front_ends": fronts})
    return placed, [replace(it, loading={**threads, **it.loading}) for it in models]


def _streams(model: Served) -> bool:
    return bool(read_config(open_model(model.path)).get("model", {}).get("streaming"))


def _gpus(model: Served) -> int:
    if model.loading.get("device") == "cpu" or model.loading.get("precision", "").startswith("int"):
        return 0
    import torch

    return torch.cuda.device_count()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
