"""A process of the load client: users who speak, many to each of a few gRPC streams."""

import asyncio
import gc
import heapq
import itertools
import math
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
import uvloop
from tritonclient.grpc import service_pb2

from s2s.bench.serve_target import Requests, Speech, Target

_METHOD = "/inference.GRPCInferenceService/ModelStreamInfer"
_REFUSALS = ("RESOURCE_EXHAUSTED", "UNAVAILABLE")
_TICK, _RETRY = 0.02, 0.1
_OVERRUN = 1.0
"""Seconds for which the load stays on after the timed part, so that its last answers feel it."""
_PATIENCE = 60.0
"""Seconds of silence after which a server that owes answers is given up on."""


@dataclass(frozen=True)
class Load:
    streams: int
    real_time: bool
    utterances: float
    """How many are said in all. With a duration, there is no end of them."""
    duration: float
    ramp: float
    partials: bool
    lattices: bool
    procs: int
    connections: int
    first_id: int


@dataclass
class Tally:
    answers: list[tuple[int, str, float]] = field(default_factory=list)
    """Each timed utterance's number, its text and its latency."""
    refused: int = 0
    errors: list[str] = field(default_factory=list)
    samples: int = 0
    """In the timed part, and not refused."""
    timed_chunks: int = 0
    chunks: int = 0
    stalls: list[float] = field(default_factory=list)
    """How late this process woke, each time that it slept."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0


@dataclass(eq=False, slots=True)
class _Saying:
    """A user's utterance, from when it is planned until it is answered."""

    id: int
    utterance: int
    start: float
    length: int
    sent: int = 0
    counted: int = 0
    ready: float = math.inf
    """When its last chunk was."""
    dead: bool = False


class _Connection:
    def __init__(self, users: "Users", call: Any) -> None:
        self._users, self._call, self._load = users, call, users.load
        self._due: list[tuple[float, int, _Saying]] = []
        self.open: dict[int, _Saying] = {}
        self._woken = asyncio.Event()

    def begin(self, start: float) -> None:
        users = self._users
        if start < users.stop and (utterance := next(users.utterances, None)) is not None:
            saying = _Saying(next(users.ids), utterance, start, users.speech.lengths[utterance])
            self.open[saying.id] = saying
            self._plan(saying)
        self._woken.set()

    async def send(self) -> None:
        users, loop = self._users, asyncio.get_running_loop()
        while self._due or self.open:
            if (wait := self._due[0][0] - time.monotonic() if self._due else 1.0) > 0:
                self._woken.clear()
                alarm = loop.call_later(wait + 0.001, self._woken.set)  # Timers round down.
                await self._woken.wait()
                alarm.cancel()
                continue
            due, _, saying = heapq.heappop(self._due)
            if saying.dead:
                continue
            first, count = saying.sent, min(users.speech.chunk, saying.length - saying.sent)
            due = due if self._load.real_time else time.monotonic()
            saying.sent += count
            cut = self._load.real_time and due > users.stop
            if last := saying.sent == saying.length or cut:
                saying.ready = due
                self.begin(due) if self._load.real_time else None
            else:
                self._plan(saying)
            if users.timed(due):
                saying.counted += count
                users.tally.samples += count
                users.tally.timed_chunks += 1
            if cut and not first:
                del self.open[saying.id]
                continue
            users.tally.chunks += 1
            request = users.requests.chunk(saying.id, saying.utterance, first, count, last)
            await self._call.write(request)
        await self._call.done_writing()

    async def receive(self) -> None:
        users = self._users
        while (response := await self._call.read()) is not grpc.aio.EOF:
            found, users.last_heard = response.infer_response, time.monotonic()
            number, _, last = found.id.partition("_")
            if not (saying := self.open.get(int(number or 0))):
                if not number:
                    users.tally.errors.append(response.error_message)
            elif response.error_message:
                self._fail(saying, response.error_message, found.parameters["status"].string_param)
            else:
                names = [output.name for output in found.outputs]
                if "TEXT" in names:
                    text = found.raw_output_contents[names.index("TEXT")][4:].decode()
                    self._heard(saying, text, last == "1")

    def _heard(self, saying: _Saying, text: str, final: bool) -> None:
        users = self._users
        if users.printed and (saying.sent == saying.length or not final):
            users.printed.put((saying.utterance, text, final))
        if final:
            del self.open[saying.id]
            if users.timed(saying.ready):
                latency = users.last_heard - saying.ready
                users.tally.answers.append((saying.utterance, text, latency))
            self._woken.set() if self._load.real_time else self.begin(users.last_heard)

    def _fail(self, saying: _Saying, error: str, status: str) -> None:
        """In real time its user stays away for as long as it would have spoken."""
        users, saying.dead = self._users, True
        del self.open[saying.id]
        users.tally.samples -= saying.counted
        if status not in _REFUSALS:
            users.tally.errors.append(error)
        elif users.timed(users.last_heard):
            users.tally.refused += 1
        if not self._load.real_time:
            self.begin(users.last_heard + _RETRY)
        elif saying.sent < saying.length:
            self.begin(saying.start + saying.length / users.speech.rate)
        self._woken.set()

    def _plan(self, saying: _Saying) -> None:
        """In real time, a chunk is ready once its last sample has been spoken."""
        speech = self._users.speech
        spoken = min(saying.sent + speech.chunk, saying.length) / speech.rate
        due = saying.start + spoken if self._load.real_time else max(saying.start, time.monotonic())
        heapq.heappush(self._due, (due, saying.id, saying))


class Users:
    def __init__(self, target: Target, load: Load, index: int) -> None:
        self.load, self.tally, self._target, self._index = load, Tally(), target, index
        self.speech, self.printed = _given["speech"], _given["printed"]
        self.requests = Requests(target.model, self.speech, load.partials, load.lattices)
        self.ids = itertools.count(load.first_id + index, load.procs)
        numbers = itertools.takewhile(
            lambda n: n < load.utterances, itertools.count(index, load.procs)
        )
        self.utterances: Iterator[int] = (n % len(self.speech.lengths) for n in numbers)
        self._first = self._last = self.stop = self.last_heard = 0.0

    def timed(self, when: float) -> bool:
        return self._first <= when <= self._last

    async def run(self) -> Tally:
        load, own = self.load, range(self._index, self.load.streams, self.load.procs)
        channels = [self._target.channel(grpc.aio) for _ in own[: load.connections]]
        await asyncio.wait_for(asyncio.gather(*(it.channel_ready() for it in channels)), _PATIENCE)
        _given["barrier"].wait(_PATIENCE)
        self._first = self.last_heard = started = time.monotonic()
        self._last, self.stop = math.inf, started + load.duration
        if load.real_time and load.duration < math.inf:
            self._first, self._last = started + load.ramp, self.stop + load.ramp
            self.stop = self._last + _OVERRUN
        parse, metadata = service_pb2.ModelStreamInferResponse.FromString, self._target.metadata
        calls = [it.stream_stream(_METHOD, None, parse)(metadata=metadata) for it in channels]
        connections = [_Connection(self, call) for call in calls]
        for turn, user in enumerate(own):
            connections[turn % len(calls)].begin(started + load.ramp * user / load.streams)
        cpu = time.process_time()
        work = asyncio.gather(*(job for it in connections for job in (it.receive(), it.send())))
        await self._watch(work, connections)
        self.tally.seconds = min(time.monotonic(), self._last) - self._first
        self.tally.cpu_seconds = time.process_time() - cpu
        for channel in channels:
            await channel.close()
        return self.tally

    async def _watch(self, work: asyncio.Future[Any], connections: list[_Connection]) -> None:
        longest = max(self.speech.lengths) / self.speech.rate + self.load.ramp
        while not work.done() and (now := time.monotonic()) < self.last_heard + longest + _PATIENCE:
            await asyncio.wait([work], timeout=_TICK)
            if self.timed(now):
                self.tally.stalls.append(time.monotonic() - now - _TICK)
        cause = "the server did not answer"
        work.cancel()
        try:
            with suppress(asyncio.CancelledError, asyncio.InvalidStateError):
                await work
        except grpc.aio.AioRpcError as error:
            cause = error.details() or cause
        self.tally.errors += [cause] * sum(len(it.open) for it in connections)


_given: dict[str, Any] = {}


def begin(speech: Speech, barrier: Any, printed: Any) -> None:
    """Shared memory reaches a process only as it starts."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _given.update(speech=speech, barrier=barrier, printed=printed)
    gc.freeze()
    gc.set_threshold(50_000)


def speak(target: Target, load: Load, index: int) -> Tally:
    return uvloop.run(Users(target, load, index).run())
