"""An instance: the process that holds one copy of a model, and runs its batches."""

import selectors
import socket
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from s2s.ops.hardware import uses_gpu
from s2s.serve.messages import Card, Chunk, Drop, Inbox, Refusal, Status, framed
from s2s.serve.rows import Request, Rows
from s2s.serve.scheduler import Scheduler
from s2s.serve.settings import Served
from s2s.serve.shared import Shared, settle_garbage
from s2s.stages.load import Model, load

BATCHES = {("cpu", True): 16, ("cuda", True): 256, ("cpu", False): 64, ("cuda", False): 256}
"""By device, and whether the model takes live audio, for which a batch must be over soon."""
VOICE_BATCHES = {"cpu": 4, "cuda": 32}
"""A text may be minutes of speech."""
_SWEEP_SECONDS = 0.1
_READ_BYTES = 1 << 20


class _Link:
    """To one front end."""

    def __init__(self, end: socket.socket, pool: np.ndarray) -> None:
        self.socket, self.pool, self.inbox = end, pool, Inbox()
        self.failed = False
        self._answers: list[Any] = []

    def answer(self, ticket: int, answer: Any) -> None:
        self._answers.append((ticket, answer))
        self.failed |= isinstance(answer, Refusal) and answer.status is Status.INTERNAL

    def flush(self) -> None:
        if self._answers:
            answers, self._answers = self._answers, []
            try:
                self.socket.sendall(framed(answers))
            except ConnectionError:  # It has drained. Reading from it will tell so.
                return


class Instance:
    def __init__(self, shared: Shared, number: int, index: int, ends: list[socket.socket]) -> None:
        own, settings = shared.models[number], shared.settings
        model, self._counters = _loaded(own.served, number + index), own.instances[index]
        live = model.hears and _listens(model, own.served)
        device = model.hardware.device.type
        usual = VOICE_BATCHES[device] if model.speaks else BATCHES[device, live]
        batch = settings.max_batch or usual
        self._scheduler = Scheduler(batch, settings.queue_delay)
        self._live, words = live, None
        parts = model, own.served, settings, self._counters
        if live:
            from s2s.serve.streams import Streams, Upload

            self._engine: Any = Streams(*parts, own.channels, self._scheduler)
            self._whole: Any = Upload
            words = self._engine.outputs.symbols.text() if settings.lattices else None
        else:
            self._engine, self._whole = Rows(*parts), Request
        self._engine.warm()
        rate = getattr(model.task, "sample_rate", None) if model.hears else None
        speakers = tuple(getattr(model.task, "speakers", ())) if model.speaks else None
        hardware, choices = str(model.hardware), self._engine.choices
        card = Card(model.task.name, rate, live, choices, batch, hardware, words, speakers)
        self._links = [_Link(end, shared.pool(place)) for place, end in enumerate(ends)]
        self._selector = selectors.DefaultSelector()
        settle_garbage()
        for link in self._links:
            self._selector.register(link.socket, selectors.EVENT_READ, link)
            link.socket.sendall(framed([(0, card)]))

    def run(self) -> None:
        """Until every front end has gone."""
        swept = 0.0
        while self._selector.get_map():
            for key, _ in self._selector.select(min(self._scheduler.patience(), _SWEEP_SECONDS)):
                self._read(key.data)
            if not self._scheduler.patience():
                self._run_batch()
            if self._live and (now := time.monotonic()) > swept + _SWEEP_SECONDS:
                self._engine.close_idle()
                swept = now
            for link in self._links:
                link.flush()
            if any(link.failed for link in self._links):
                self._engine.warm()  # After a fault of the device, this ends the server.
                for link in self._links:
                    link.failed = False

    def _read(self, link: _Link) -> None:
        try:
            data = link.socket.recv(_READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._selector.unregister(link.socket)
        for message in link.inbox.feed(data):
            if type(message) is Chunk:
                self._engine.add(message, link.pool[message.place, : message.samples], link.answer)
            elif type(message) is Drop:
                self._engine.drop(message)
            else:
                self._scheduler.add(self._whole(message, link.answer))

    def _run_batch(self) -> None:
        started, batch = time.monotonic(), self._scheduler.take()
        self._counters.observe("batch_size", sum(share for _, share in batch))
        self._engine.run(batch)
        self._counters.observe("batch_seconds", seconds := time.monotonic() - started)
        self._counters.add("busy_seconds", seconds)


def main(parent: Connection, shared: Shared, *arguments: Any) -> None:
    Instance(shared, *arguments).run()


def _loaded(served: Served, turn: int) -> Model:
    """Instances take the GPUs in turn."""
    if uses_gpu(served.loading.get("device", "auto"), served.loading.get("precision", "auto")):
        torch.cuda.set_device(turn % torch.cuda.device_count())
    return load(served.path, **served.loading)


def _listens(model: Model, served: Served) -> bool:
    """Only such a model has a lattice among its options. `--channel` is for files alone."""
    return "lattice" in model.task.Options.model_fields and "channel" not in served.options
