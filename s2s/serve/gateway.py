"""A front end's way to the instances: what it admits, where that goes, and who gets the answer."""

import asyncio
import hmac
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from s2s.errors import S2SError, unknown_name
from s2s.serve.channels import key_of
from s2s.serve.messages import Chunk, Drop, Refusal, Status, Whole, too_long
from s2s.serve.routes import Link, Route
from s2s.serve.settings import Choices
from s2s.serve.shared import Shared

Reply = Callable[[Any], None]
"""Takes a chunk's tensors by name, None if it asked for none, or a `Refusal`."""

MOST_SPOKEN = 4096
"""Characters in a request to a voice: about five minutes of speech."""
_REMEMBERED = 1 << 14


class Step(NamedTuple):
    """A request's place in its sequence."""

    sequence: int | str
    start: bool
    end: bool


class Caller:
    """One gRPC stream. With the number 0, a single request."""

    def __init__(self, number: int = 0) -> None:
        self.number = number
        self.refused: dict[tuple[str, int], Refusal] = {}
        """Chunks may be on their way behind a refused one, and must not join another's sequence."""


class Gateway:
    def __init__(self, shared: Shared, index: int) -> None:
        self.shared, self.settings = shared, shared.settings
        self.routes = {it.served.name: Route(it, index) for it in shared.models}
        self.draining, self.warm = False, asyncio.Event()
        self._pool, self._free = shared.pool(index), list(range(self.settings.max_queue))
        self._room = asyncio.Semaphore(len(self._free))
        self._pending: dict[int, tuple[Route, Reply, int | None, float]] = {}
        self._tickets, self._queued = itertools.count(1), 0
        self.callers = itertools.count(index + 1, len(shared.pools))

    @property
    def ready(self) -> bool:
        return self.warm.is_set() and not self.draining

    @property
    def idle(self) -> bool:
        return not self._pending and not any(any(it.channels.loads) for it in self.routes.values())

    @property
    def crowded(self) -> bool:
        """Whether the next chunk would have to wait for room."""
        return self._room.locked()

    def is_ready(self, name: str, version: str = "") -> bool:
        route = self.routes.get(name)
        return bool(route and route.card and version in ("", "1") and not self.draining)

    async def connect(self, ends: list[list[Any]]) -> None:
        """`ends` has a socket for each instance of each model."""
        for route, own in zip(self.routes.values(), ends, strict=True):
            route.links = [Link(self._answered, self._warmed) for _ in own]
        for route, own in zip(self.routes.values(), ends, strict=True):
            for link, end in zip(route.links, own, strict=True):
                await asyncio.get_running_loop().create_unix_connection(
                    itertools.repeat(link).__next__, sock=end
                )

    def authorize(self, header: Any) -> None:
        given, token = str(header or "").encode(errors="replace"), self.settings.token
        if token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            raise Refusal("give the header `Authorization: Bearer TOKEN`", Status.UNAUTHENTICATED)

    def route(self, name: str, version: str = "") -> Route:
        if not (route := self.routes.get(name)):
            raise Refusal(str(unknown_name("model", name[:200], self.routes)), Status.NOT_FOUND)
        if version not in ("", "1"):
            raise Refusal(f"{name} has only the version 1", Status.NOT_FOUND)
        if not route.card:
            raise Refusal(f"{name} is still loading; try again soon", Status.UNAVAILABLE)
        return route

    async def feed(
        self,
        route: Route,
        caller: Caller,
        step: Step,
        read: Callable[[], tuple[np.ndarray, int, tuple[str, ...]]],
        reply: Reply,
    ) -> None:
        """Send a chunk on, or raise. `read` gives its samples, its rate and the outputs wanted.

        The rate is 0 for a later chunk that states none. A bad chunk ends its sequence, whose
        text would otherwise have a silent gap.
        """
        channels, key = route.channels, key_of(step.sequence)
        earlier = caller.refused.pop((route.name, key), None) if caller.refused else None
        if not caller.number and self.crowded:
            raise self._counted(route, self._full("chunks"))
        await self._room.acquire()
        slot = channels.find(key)
        try:
            if earlier and not step.start:
                slot = None
                raise Refusal(earlier.text, earlier.status)
            if step.start and slot is not None:
                slot = slot if caller.number and channels.callers[slot] == caller.number else None
                raise _in_use(step)
            if not step.start and (slot is None or channels.callers[slot] != caller.number):
                slot = None  # Another client may have the same id.
                raise Refusal(
                    f"sequence {step.sequence} is not open here; its first chunk needs "
                    "sequence_start, it stays on the gRPC stream that began it, and it is closed "
                    f"after an error or {self.settings.idle_limit:g} s of idleness"
                )
            samples, rate, outputs = read()
            if slot is not None and rate not in (0, channels.rates[slot]):
                raise Refusal(f"sample_rate was {channels.rates[slot]} at the sequence's start")
            left = round(self.settings.max_seconds * rate) if slot is None else channels.left[slot]
            if len(samples) > left:
                raise too_long(self.settings.max_seconds)
            if slot is None:  # Last, as only an instance that has had its start can release it.
                slot = self._claim(route, key, step)
                channels.rates[slot] = rate
            channels.left[slot] = left - len(samples)
        except BaseException as error:
            self._room.release()
            if slot is not None:
                self._drop(route, slot, key)
            if isinstance(error, Refusal):
                self._remember(caller, route, key, step, error)
            raise
        channels.callers[slot], channels.touched[slot] = caller.number, (now := time.monotonic())
        link, ticket = route.links[channels.instances[slot]], next(self._tickets)
        if step.end:
            channels.end(slot, key)
        self._pool[place := self._free.pop(), : len(samples)] = samples
        self._pending[ticket] = route, reply, place, now * step.end
        rate *= step.start
        link.send(
            Chunk(ticket, slot, key, place, len(samples), rate, step.end, outputs, step.sequence)
        )

    def touch(self, caller: Caller) -> None:
        """Its sequences are not idle while it is the server that keeps their chunks waiting."""
        for route in self.routes.values():
            for slot, _ in route.channels.fed_by(caller.number):
                route.channels.touched[slot] = time.monotonic()

    def hang_up(self, caller: Caller) -> None:
        for route in self.routes.values():
            for slot, key in route.channels.fed_by(caller.number):
                self._drop(route, slot, key)

    async def decode(
        self, route: Route, inputs: list[Any], given: Mapping[str, Any], to: str | None = None
    ) -> list[dict[str, Any]]:
        """The record of each line of text, or of each file's content."""
        hears, limit = route.card.sample_rate is not None, self.settings.max_queue
        weight = len(inputs) + (sum(map(len, inputs)) >> 20)
        try:
            choices = Choices.parse(given).model_dump(exclude_none=True)
            self._check_open()
            if len(inputs) > limit:
                raise Refusal(f"send {limit:,} lines or files at most", Status.OUT_OF_RANGE)
            if route.card.speakers is not None and sum(map(len, inputs)) > MOST_SPOKEN:
                raise Refusal(f"send {MOST_SPOKEN:,} characters at most", Status.OUT_OF_RANGE)
            if self._queued and self._queued + weight > limit:
                raise self._full("lines, files and megabytes")
        except (S2SError, Refusal) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(str(error))
            raise self._counted(route, refusal) from None
        parts = [[it] for it in inputs] if hears else [inputs] if inputs else []
        answers = asyncio.gather(*(self._ask(route, part, choices, to) for part in parts))
        self._queued += weight
        answers.add_done_callback(lambda _: setattr(self, "_queued", self._queued - weight))
        records = []
        for answer in await asyncio.shield(answers):  # The work stays queued if its client leaves.
            if isinstance(answer, Refusal):
                raise answer
            records += answer
        return records

    def _ask(self, route: Route, inputs: list[Any], *more: Any) -> asyncio.Future[Any]:
        def reply(found: Any) -> None:
            link.load -= len(inputs)
            answer.set_result(found)

        ticket, answer = next(self._tickets), asyncio.get_running_loop().create_future()
        turn = ticket % len(route.links)
        link = min(route.links[turn:] + route.links[:turn], key=lambda it: it.load)
        link.load += len(inputs)
        self._pending[ticket] = route, reply, None, time.monotonic()
        link.send(Whole(ticket, inputs, *more))
        return answer

    def _answered(self, ticket: int, answer: Any) -> None:
        route, reply, place, asked = self._pending.pop(ticket)
        if place is not None:
            self._free.append(place)
            self._room.release()
        if isinstance(answer, Refusal):
            self._counted(route, answer)
        elif asked:
            route.counters.observe("latency_seconds", time.monotonic() - asked)
        reply(answer)

    def _warmed(self) -> None:
        for route in self.routes.values():
            route.card = route.links[0].card if all(it.card for it in route.links) else None
        if all(route.card for route in self.routes.values()):
            self.warm.set()

    def _claim(self, route: Route, key: int, step: Step) -> int:
        self._check_open()
        if (slot := route.channels.claim(key)) is not None:
            return slot
        if route.channels.find(key) is not None:
            raise _in_use(step)
        raise Refusal(
            f"all {route.channels.size:,} channels of {route.name} are in use; try again later",
            Status.RESOURCE_EXHAUSTED,
        )

    def _drop(self, route: Route, slot: int, key: int) -> None:
        link = route.links[route.channels.instances[slot]]
        route.channels.end(slot, key)
        link.send(Drop(slot, key))

    def _remember(self, caller: Caller, route: Route, key: int, step: Step, why: Refusal) -> None:
        self._counted(route, why)
        if not step.end:
            caller.refused[route.name, key] = Refusal(why.text, why.status)
        if len(caller.refused) > _REMEMBERED:
            del caller.refused[next(iter(caller.refused))]

    def _check_open(self) -> None:
        if self.draining:
            raise Refusal("the server is shutting down, and takes no new work", Status.UNAVAILABLE)

    def _full(self, what: str) -> Refusal:
        text = f"the queue of {self.settings.max_queue:,} {what} is full; try again later"
        return Refusal(text, Status.RESOURCE_EXHAUSTED)

    @staticmethod
    def _counted(route: Route, refusal: Refusal) -> Refusal:
        route.counters.add(refusal.status.name)
        return refusal


def _in_use(step: Step) -> Refusal:
    text = f"sequence {step.sequence} is already open; give each sequence an id of its own"
    return Refusal(text, Status.ALREADY_EXISTS)
