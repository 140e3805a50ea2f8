"""A front end's links to a model's instances."""

import asyncio
from collections.abc import Callable
from typing import Any

from s2s.serve.messages import Card, Inbox, framed
from s2s.serve.shared import SharedModel


class Link(asyncio.Protocol):
    """To one instance. What is sent in one turn of the loop goes in one write."""

    def __init__(self, answered: Callable[[int, Any], None], warmed: Callable[[], None]) -> None:
        self.card: Card | None = None
        self.load = 0
        self._answered, self._warmed, self._inbox = answered, warmed, Inbox()
        self._outbox: list[Any] = []
        self._soon = asyncio.get_running_loop().call_soon

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for ticket, answer in self._inbox.feed(data):
            if ticket:
                self._answered(ticket, answer)
            else:
                self.card = answer
                self._warmed()

    def send(self, message: Any) -> None:
        if not self._outbox:
            self._soon(self._flush)
        self._outbox.append(message)

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if not self._transport.is_closing():
            self._transport.write(framed(messages))


class Route:
    """One model, as a front end sees it."""

    def __init__(self, shared: SharedModel, front_end: int) -> None:
        self.shared, self.name, self.channels = shared, shared.served.name, shared.channels
        self.counters = shared.front_ends[front_end]
        self.links: list[Link] = []
        self.card: Any = None
        """A `Card`, once every instance is warm."""
