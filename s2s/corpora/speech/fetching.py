"""The audio of every utterance, decoded on all cores and parked on disk until it has a split."""

import hashlib
import os
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from s2s.audio.read import Unreadable
from s2s.corpora.speech.cutting import UNREADABLE, Clip, clips_of
from s2s.corpora.speech.listing import Cut, Utterance
from s2s.corpora.speech.stores import THREADS, Opener, Store
from s2s.progress import progress
from s2s.schema import AUDIO

BATCH_BYTES = 8 << 20

_AHEAD = 4 * THREADS


class Parked(NamedTuple):
    digest: bytes
    seconds: float
    rate: int


Outcomes = dict[Cut, list[Parked | str]]


class Shelf:
    """Clips by the hash of their content, in a file that has no name."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (see `close`)
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._lock = threading.Lock()
        self._outcomes: dict[tuple[Store, str], Outcomes] = {}

    def close(self) -> None:
        self._file.close()

    def fetch(self, utterances: Iterable[Utterance]) -> None:
        wanted: dict[Store, dict[str, dict[Cut, None]]] = defaultdict(lambda: defaultdict(dict))
        for utterance in utterances:
            if utterance.audio and not utterance.fault:
                store, key = utterance.audio
                wanted[store][key][utterance.cut] = None
        running: deque[tuple[tuple[Store, str], AsyncResult[Outcomes]]] = deque()

        def wait_until(left: int) -> None:
            while len(running) > left:
                audio, result = running.popleft()
                self._outcomes[audio] = result.get()
                update(len(self._outcomes), f"{len(self._outcomes):,} recordings")

        total = sum(map(len, wanted.values()))
        with progress("read the audio", total) as update, ThreadPool(THREADS) as pool:
            for store, cuts in wanted.items():
                for key, opener in store.openers(cuts):
                    result = pool.apply_async(self._park, (opener, list(cuts[key])))
                    running.append(((store, key), result))
                    wait_until(_AHEAD)
            wait_until(0)

    def clips(self, utterance: Utterance) -> list[Parked | str]:
        """Each is a clip, or why there is none."""
        if utterance.fault or not utterance.audio:
            return [utterance.fault]
        return self._outcomes[utterance.audio][utterance.cut]

    def filled(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Rows whose audio is a hash, with the content in its place, a few megabytes at a time."""
        column, start, size, contents = rows.schema.get_field_index(AUDIO), 0, 0, []
        for end, digest in enumerate(rows[AUDIO].to_pylist(), 1):
            offset, length = self._spans[digest]
            self._file.seek(offset)
            contents.append(self._file.read(length))
            if (size := size + length) >= BATCH_BYTES or end == rows.num_rows:
                audio = pa.array(contents, pa.large_binary())
                yield rows.slice(start, end - start).set_column(column, AUDIO, audio)
                start, size, contents = end, 0, []

    def _park(self, opener: Opener, cuts: list[Cut]) -> Outcomes:
        outcomes: Outcomes = defaultdict(list)
        try:
            with opener() as source:
                for cut, clip in clips_of(source, cuts):
                    outcomes[cut].append(clip if isinstance(clip, str) else self._put(clip))
        except (Unreadable, PermissionError) as error:
            cause = getattr(error, "strerror", None) or error
            return {cut: [f"{UNREADABLE}: {cause}"] for cut in cuts}
        return dict(outcomes)

    def _put(self, clip: Clip) -> Parked:
        digest = hashlib.sha256(clip.content).digest()
        with self._lock:
            if digest not in self._spans:
                self._spans[digest] = self._file.seek(0, os.SEEK_END), len(clip.content)
                self._file.write(clip.content)
        return Parked(digest, clip.seconds, clip.rate)
