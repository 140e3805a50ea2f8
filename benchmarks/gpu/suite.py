"""What the parts share: the sizes, the datasets, the processes and the file of results."""

import json
import os
import sys
import tempfile
import threading
import time
import traceback
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from processes import Failure, Processes, Worker


@dataclass(frozen=True)
class Sizes:
    small: str = "transformer-small"
    base: str = "transformer-base"
    big: str = "transformer-big"
    multi30k_pieces: int = 8000
    kyoto_pieces: int = 16000
    updates: tuple[int, ...] = (8192, 25000)
    steps: int = 60
    peer_batches: int = 12
    rounds: int = 2
    matrix: int = 8192
    precision_epochs: float = 12
    ptb_epochs: float = 16
    many_lines: int = 8000
    single_lines: int = 40


TOY = Sizes(*["transformer-tiny"] * 3, 600, 3000, (128,), 2, 2, 1, 256, 0.1, 0.1, 12, 2)
"""To try the script itself, on a CPU and the first lines of each corpus."""

CORPORA = {
    "multi30k": ("translate", "en-de", ("train.*.gz", "val.*.gz", "test_2016_flickr.*.gz")),
    "kyoto_ja_en": ("translate", "ja-en", ("train.*.xz", "dev.*.xz", "test.*.xz")),
    "ptb": ("lm", None, ("ptb.train.txt.xz", "ptb.valid.txt.xz", "ptb.test.txt.xz")),
}


class Suite:
    def __init__(self, options: Namespace) -> None:
        self.options, self.device = options, options.device
        self.sizes = TOY if options.toy else Sizes()
        work = Path(os.environ.get("S2S_WORK", "s2s-work")).resolve()
        work.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-", dir=work))
        self.processes = Processes(self.folder, 60 * options.limit)
        self.threads = ThreadPoolExecutor(32)
        self.results: dict = {"arguments": sys.argv[1:], "folder": str(self.folder)}
        self.errors: dict[str, str] = {}
        self._datasets: dict[str, Future] = {}
        self._lock, self._started = threading.Lock(), time.monotonic()

    def worker(self, *modules: str, **environment: str) -> Worker:
        return Worker(self.processes, *modules, **environment)

    def files(self, corpus: str) -> dict[str, list[Path]]:
        _, langs, patterns = CORPORA[corpus]
        folder = Path(self.options.data, corpus).resolve()
        return {
            split: [folder / pattern.replace("*", side) for side in (langs or "").split("-")]
            for split, pattern in zip(("train", "valid", "test"), patterns, strict=True)
        }

    def dataset(self, corpus: str) -> Future:
        """The path of the tokenized corpus. The first call starts to make it."""
        task, langs, _ = CORPORA[corpus]
        tokenizer = {
            "multi30k": {"vocab_size": self.sizes.multi30k_pieces},
            "kyoto_ja_en": {"vocab_size": self.sizes.kyoto_pieces},
            "ptb": {"type": "word"},
        }[corpus]
        if corpus not in self._datasets:
            self._datasets[corpus] = self.threads.submit(
                self.worker().call, "jobs:tokenized", 180,
                task=task, langs=langs, files=self.files(corpus), tokenizer=tokenizer,
            )  # fmt: skip
        return self._datasets[corpus]

    def settings(self, part: str) -> list[str]:
        """The KEY=VALUE words of --set that are for this part."""
        words = [word.removeprefix(f"{part}:") for word in self.options.set]
        return [word for word in words if ":" not in word.partition("=")[0]]

    def record(self, path: tuple, value: object) -> None:
        with self._lock:
            place = self.results
            for key in path[:-1]:
                place = place.setdefault(key, {})
            place[path[-1]] = value
            draft = self.folder / "results.json"
            draft.write_text(json.dumps(self.results | {"errors": self.errors}, indent=1))
            self.options.output.write_bytes(draft.read_bytes())

    def attempt(self, path: tuple, function: Callable, *arguments, **keywords):
        """Record the function's result at `path`, or else its error, and return the result."""
        name, started, result = " / ".join(map(str, path)), time.monotonic(), None
        try:
            result = function(*arguments, **keywords)
        except Exception as error:
            text = str(error) if isinstance(error, Failure) else traceback.format_exc(-3)
            with self._lock:
                self.errors[name] = text
            print(f"FAILED {name}", flush=True)
        if result is not None:
            self.record(path, result)
        self.record(("seconds", name), round(time.monotonic() - started, 1))
        if path[0] == "phases":
            print(f"{time.monotonic() - self._started:4.0f} s: {name} has ended", flush=True)
        return result

    def in_turn(self, path: tuple, systems: dict[str, Callable[[], dict]]) -> None:
        """Each round measures every system that has not failed."""
        for turn in range(self.sizes.rounds):
            systems = {
                name: measure
                for name, measure in systems.items()
                if self.attempt((*path, "rounds", name, turn), measure)
            }


class Part:
    """Making one starts its imports and its datasets. Each phase then runs in every part."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    def first(self) -> None:
        """Alone on the GPU, before other parts have compiled anything."""

    def shared(self) -> None:
        """Beside the other parts, so nothing here is timed."""

    def alone(self) -> None:
        """Alone on the GPU."""

    def table(self) -> list[str]:
        raise NotImplementedError
