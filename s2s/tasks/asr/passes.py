"""Many recordings through a network, on every core and in bounded memory.

Each worker reads the next pass of audio, encodes it, and searches the clips that it holds whole.
The pieces of a longer recording go back to the caller's thread, where one search takes them in
order.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import chain, islice

from s2s.audio.recording import Recording
from s2s.models.speech.acoustic import Acoustic
from s2s.search.workers import MAX_WORKERS, MIN_ROWS, together, worker_count
from s2s.tasks.asr.pool import Cursor, Pool
from s2s.tasks.asr.tracks import Piece, Track, encode

PASS_SECONDS = {"cpu": 20, "cuda": 400}
"""A pass takes pieces until it has this much audio. They are packed, so nothing is padded."""
PASS_PIECES = 256


def heard[T](
    network: Acoustic, recordings: Iterable[tuple[Recording, Track]], finish: Callable[[Track], T]
) -> Iterator[T]:
    """`finish` of each track, in order, once its sink has had all of its recording."""

    def work(pieces: list[Piece]) -> list[tuple[Piece, list[T]]]:
        encode(network, [piece for piece in pieces if piece.whole or not network.streams])
        return [(piece, accepted(piece) if piece.whole else []) for piece in pieces]

    def accepted(piece: Piece) -> list[T]:
        piece.track.accept(piece)
        return [finish(piece.track)] if piece.last else []

    seconds = PASS_SECONDS[network.output.weight.device.type]
    passes = _passes(_pieces(recordings), seconds * network.config.sample_rate)
    pool, cursor = cache(lambda: Pool(network)), Cursor()
    with closing(in_parallel(work, passes)) as done:
        for piece, found in chain.from_iterable(done):
            if network.streams and not piece.whole:
                pool().encode([(cursor := cursor if piece.start else Cursor(), piece)])
            yield from found or accepted(piece)


def in_parallel[T, R](work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map`, in threads that share the cores. It runs only a few items ahead of its reader."""
    items = iter(items)
    firsts = list(islice(items, worker_count(MAX_WORKERS * MIN_ROWS)))
    workers = worker_count(len(firsts) * MIN_ROWS)
    numbered = enumerate(chain((firsts.pop(0) for _ in range(len(firsts))), items))
    room, lock, stopped = threading.Semaphore(2 * workers), threading.Lock(), threading.Event()

    def serve() -> Iterator[tuple[int, R]]:
        while room.acquire() and not stopped.is_set():
            with lock:
                number, item = next(numbered, (None, None))
            if number is None:
                room.release()
                return
            yield number, work(item)  # type: ignore[arg-type]

    def stop() -> None:
        stopped.set()
        room.release(workers)

    ready, due = {}, 0
    with closing(together(serve, workers, stop)) as results:
        for number, result in results:
            ready[number] = result
            while due in ready:
                yield ready.pop(due)
                due += 1
                room.release()


def _pieces(recordings: Iterable[tuple[Recording, Track]]) -> Iterator[Piece]:
    for recording, track in recordings:
        size, last = track.longest_whole, False
        while not last:
            last = len(samples := recording.peek(size + 1)) <= size
            recording.skip(size)
            yield from track.cut(samples[:size], last)


def _passes(pieces: Iterable[Piece], budget: int) -> Iterator[list[Piece]]:
    taken, samples = [], 0
    for piece in pieces:
        taken.append(piece)
        samples += len(piece.samples)
        if samples >= budget or len(taken) == PASS_PIECES:
            yield taken
            taken, samples = [], 0
    if taken:
        yield taken
