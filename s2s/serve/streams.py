"""The sequences that an instance holds, which advance through the network together."""

import logging
import math
import time
from collections import deque
from typing import Any

import numpy as np

from s2s.search.ctc.greedy import GreedyStream
from s2s.serve.channels import Channels
from s2s.serve.counters import Counters
from s2s.serve.messages import FULL_SCALE, Chunk, Drop, Refusal, Status, Whole
from s2s.serve.outputs import Outputs
from s2s.serve.rows import as_answer, noise, opened, records_for, refusal_for
from s2s.serve.scheduler import Answer, Job, Scheduler
from s2s.serve.settings import Served, ServeSettings
from s2s.stages.load import Model

log = logging.getLogger(__name__)

SLACK, UPLOAD_SLACK = 1.0, 10.0
"""Seconds by which a chunk that wants no answer, and a file, give way to a chunk that wants one."""
_UPLOAD_CHUNKS = 8
"""What a block of a file counts for in a batch."""
_ROOM_ON_A_CPU = 128
"""Streams whose state is set aside at the start. There, making room for more is quick."""
_SCALE = np.float32(1 / FULL_SCALE)
_FAINT = f"no sample reached 1, and full scale is {FULL_SCALE}; multiply floats by that"


class Sequence(Job):
    def __init__(self, first: Chunk) -> None:
        self.slot, self.key, self.rate = first.slot, first.key, first.rate
        self.queue: deque[tuple[float, Chunk, np.ndarray, Answer]] = deque()
        """Each chunk with when it is due, and its samples in the front end's memory."""
        self.fed: list[tuple[Chunk, Answer]] = []
        self.stream: Any = None
        self.peak, self.served = 0.0, 0.0


class Upload(Job):
    """A file goes through in blocks, so that a long one holds up no live stream."""

    def __init__(self, whole: Whole, answer: Answer) -> None:
        self.whole, self.answer = whole, answer
        self.due, self.size = time.monotonic() + UPLOAD_SLACK, _UPLOAD_CHUNKS
        self.stream: Any = None
        self.blocks: Any = None
        self.rate, self.next = 0, None


class Streams:
    choices = frozenset({"times", "confidence"})
    """Both are always on."""

    def __init__(
        self,
        model: Model,
        served: Served,
        settings: ServeSettings,
        counters: Counters,
        channels: Channels,
        scheduler: Scheduler,
    ) -> None:
        self._settings, self._counters = settings, counters
        self._channels, self._scheduler = channels, scheduler
        self._listener = _listener(model, {**served.options, "times": True}, settings.lattices)
        self.outputs = Outputs(recognizer := self._listener.recognizer)
        self._records = records_for(model, recognizer.options)
        self._open: dict[int, Sequence] = {}
        self._warned = False
        self._room = math.ceil(channels.size / len(channels.loads))
        if model.hardware.device.type == "cpu":
            self._room = min(self._room, _ROOM_ON_A_CPU)

    def warm(self) -> None:
        listener, samples = self._listener, noise(self._settings.chunk_size)
        listener.warm(streams=self._room)
        streams = [listener.open(listener.recognizer.sample_rate) for _ in range(2)]
        for last in [False] * 7 + [True]:
            for stream in streams:
                stream.feed(samples, last)
            listener.advance(streams)
            streams[0].partial()
        for stream in streams:
            self.outputs.final(stream.finish(), ("CTM", "RAW_LATTICE"), 1)
        if not listener.recognizer.options.graph:  # Some kernels are for a crowded search alone.
            search = listener.recognizer.search
            odds = np.random.default_rng(0).dirichlet(np.full(search.labels.size, 0.1), 300)
            search.start().feed(np.log(odds + 1e-9, dtype=np.float32))

    def add(self, chunk: Chunk, samples: np.ndarray, answer: Answer) -> None:
        if chunk.rate:
            self._open[chunk.slot] = Sequence(chunk)
        if not (sequence := self._open.get(chunk.slot)) or sequence.key != chunk.key:
            answer(chunk.ticket, _closed(chunk))
            return
        due = time.monotonic() + (0 if chunk.outputs else SLACK)
        sequence.queue.append((due, chunk, samples, answer))
        sequence.due, sequence.size = min(sequence.due, due), len(sequence.queue)
        self._scheduler.add(sequence)

    def drop(self, drop: Drop) -> None:
        if (sequence := self._open.get(drop.slot)) and sequence.key == drop.key:
            self._close(sequence)

    def close_idle(self) -> None:
        before, touched = time.monotonic() - self._settings.idle_limit, self._channels.touched
        for sequence in [it for it in self._open.values() if it.served < before]:
            if not sequence.queue and touched[sequence.slot] < before:
                self._close(sequence)

    def run(self, batch: list[tuple[Any, int]]) -> None:
        jobs = []
        for job, share in batch:
            try:
                self._feed(job, share) if isinstance(job, Sequence) else self._read(job)
                jobs.append(job)
            except Exception as error:
                self._fail(job, refusal_for(error))
        started = time.monotonic()
        try:
            self._listener.advance([job.stream for job in jobs])
        except Exception as error:
            refusal = Refusal(refusal_for(error).text, Status.INTERNAL)
            for job in jobs:
                self._fail(job, refusal)
            return
        self._counters.add("advance_seconds", (now := time.monotonic()) - started)
        for job in jobs:
            try:
                self._answer(job, now) if isinstance(job, Sequence) else self._go_on(job, now)
            except Exception as error:
                self._fail(job, refusal_for(error))
        self._counters.add("output_seconds", time.monotonic() - now)

    def _feed(self, sequence: Sequence, share: int) -> None:
        sequence.stream = sequence.stream or self._listener.open(sequence.rate)
        heard = 0
        for _ in range(share):
            _, chunk, samples, answer = sequence.queue.popleft()
            sequence.fed.append((chunk, answer))
            heard += chunk.samples
            if sequence.peak < 1:
                sequence.peak = np.abs(samples).max(initial=sequence.peak)
            sequence.stream.feed(samples * _SCALE, chunk.last)
        self._counters.add("chunks", share)
        self._counters.add("audio_seconds", heard / sequence.rate)

    def _answer(self, sequence: Sequence, now: float) -> None:
        partial: dict[str, Any] = {}
        while sequence.fed:
            chunk, answer = sequence.fed[0]
            if chunk.last:
                tensors = self._final(sequence, chunk)
                sequence.fed.pop(0)
                self._close(sequence, counted="sequences")  # First, so that its slot is free.
                answer(chunk.ticket, tensors)
                return
            if chunk.outputs and not partial:
                partial = {"TEXT": sequence.stream.partial().text.encode()}
            sequence.fed.pop(0)
            answer(chunk.ticket, partial if chunk.outputs else None)
        sequence.served, sequence.size, sequence.due = now, len(sequence.queue), math.inf
        if sequence.queue:
            sequence.due = min(waiting[0] for waiting in sequence.queue)
            self._scheduler.add(sequence)

    def _final(self, sequence: Sequence, chunk: Chunk) -> dict[str, Any]:
        if not chunk.outputs:
            return {}
        tensors = self.outputs.final(sequence.stream.finish(), chunk.outputs, chunk.sequence)
        if not 0 < sequence.peak < 1:
            return tensors
        if not self._warned:
            self._warned = True
            log.warning("in sequence %s, %s", chunk.sequence, _FAINT)
        return tensors | {"warning": _FAINT}

    def _read(self, upload: Upload) -> None:
        if not upload.stream:
            if unknown := upload.whole.choices.keys() - self.choices:
                raise Refusal(f"this model's search is set at the start; leave out {min(unknown)}")
            upload.rate, upload.blocks = opened(upload.whole.inputs[0], self._settings.max_seconds)
            upload.next, upload.stream = next(upload.blocks), self._listener.open(upload.rate)
        block: Any = upload.next
        upload.next = next(upload.blocks, None)
        upload.stream.feed(block, upload.next is None)
        self._counters.add("audio_seconds", len(block) / upload.rate)

    def _go_on(self, upload: Upload, now: float) -> None:
        if upload.next is None:
            found = as_answer(self._records, [upload.stream.finish()], upload.whole.to)
            self._counters.add("rows")
            upload.answer(upload.whole.ticket, found)
        else:
            upload.due = now + UPLOAD_SLACK
            self._scheduler.add(upload)

    def _fail(self, job: Sequence | Upload, refusal: Refusal) -> None:
        if isinstance(job, Sequence):
            self._close(job, refusal)
            return
        if job.stream:
            job.stream.close()
        job.answer(job.whole.ticket, refusal)

    def _close(
        self, sequence: Sequence, refusal: Refusal | None = None, counted: str = "dropped_sequences"
    ) -> None:
        del self._open[sequence.slot]
        self._scheduler.remove(sequence)
        self._channels.release(sequence.slot)
        self._counters.add(counted)
        if sequence.stream:
            sequence.stream.close()
        for chunk, answer in [*sequence.fed, *(waiting[1::2] for waiting in sequence.queue)]:
            answer(chunk.ticket, refusal or _closed(chunk))


def _closed(chunk: Chunk) -> Refusal:
    return Refusal(f"sequence {chunk.sequence} was closed before this chunk was heard")


def _listener(model: Model, options: dict[str, Any], lattices: bool) -> Any:
    """Asking for lattices would turn a greedy search into a beam, and so change its text."""
    if lattices and options.get("lattice_beam"):
        return model.listener(**options, lattice=True)
    decoder: Any = model.decoder(options)
    greedy = isinstance(decoder.recognizer.search.start(), GreedyStream)
    return model.listener(**options, lattice=(lattices and not greedy) or None)
