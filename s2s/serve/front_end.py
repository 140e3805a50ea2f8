"""A front end: the process that speaks gRPC and HTTP. All of them listen on the same ports."""

import asyncio
import socket
import time
from multiprocessing.connection import Connection

import uvloop

from s2s.serve import grpc_service, http_service
from s2s.serve.gateway import Gateway
from s2s.serve.shared import Shared, address, settle_garbage

_GRACE_SECONDS = 0.5
"""For the last answers to leave."""


def main(parent: Connection, shared: Shared, index: int, ends: list[list[socket.socket]]) -> None:
    uvloop.run(_run(parent, shared, index, ends))


async def _run(
    parent: Connection, shared: Shared, index: int, ends: list[list[socket.socket]]
) -> None:
    gateway, settings, loop = Gateway(shared, index), shared.settings, asyncio.get_running_loop()
    await gateway.connect(ends)
    server = await grpc_service.start(gateway, address(settings.host, settings.grpc_port))
    runners = await http_service.start(gateway)
    settle_garbage()

    async def announce() -> None:
        await gateway.warm.wait()
        parent.send({name: route.card.hardware for name, route in gateway.routes.items()})

    announcing, told = asyncio.create_task(announce()), asyncio.Event()
    loop.add_reader(parent.fileno(), told.set)  # By a word from the parent, or by its death.
    await told.wait()
    loop.remove_reader(parent.fileno())
    announcing.cancel()
    gateway.draining, deadline = True, time.monotonic() + settings.drain_seconds
    while not gateway.idle and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    await asyncio.gather(server.stop(_GRACE_SECONDS), *(runner.cleanup() for runner in runners))
