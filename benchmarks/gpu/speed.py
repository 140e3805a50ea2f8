"""The parts that time the card, and training."""

import statistics
from functools import partial

from suite import Part, Suite

RATE = "tokens_per_second"
OURS = "jobs", "s2s.bench.train", "s2s.stages.train_rank"

PEERS = {"transformers": "peer_loops:transformers", "eole": "eole_loop:eole"}
CHOICES = {
    "transformers": {
        "autocast, sdpa": {"precision": "bf16", "attention": "sdpa"},
        "masters, sdpa": {"precision": "masters", "attention": "sdpa"},
        "masters, cudnn": {"precision": "masters", "attention": "cudnn"},
        "masters, eager": {"precision": "masters", "attention": "eager"},
        "masters, compiled": {"precision": "masters", "attention": "sdpa", "compiled": True},
    },
    "eole": {
        "autocast": {"amp": True},
        "bf16 weights": {"amp": False},
        "autocast, compiled": {"amp": True, "compiled": True},
        "bf16 weights, compiled": {"amp": False, "compiled": True},
    },
}
BIG = [("adamw", "tf32"), ("adamw", "bf16"), ("adamw", "fp16"), ("muon", "bf16")]


def median(rounds: dict, figure: str = RATE) -> float:
    return statistics.median(result[figure] for result in rounds.values())


class Ceiling(Part):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        self._worker = suite.worker("jobs", "torch")

    def first(self) -> None:
        suite = self.suite
        size = {"device": suite.device, "size": suite.sizes.matrix}
        suite.record(("ceiling",), self._worker.call("jobs:ceiling", 90, **size))
        self._worker.close()

    def table(self) -> list[str]:
        windows = self.suite.results["ceiling"]["windows"]
        return [f"{max(windows):.0f} TFLOP/s in bf16 (in the last window, {windows[-1]:.0f})"]


class Speed(Part):
    name: str

    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        self._dataset, self._worker = suite.dataset("kyoto_ja_en"), suite.worker(*OURS)

    def ours(self, preset: str, **settings: object) -> dict:
        suite = self.suite
        return self._worker.call(
            "jobs:training_speed", 120, dataset=self._dataset.result(), model=preset,
            device=suite.device, steps=suite.sizes.steps, words=suite.settings(self.name),
            settings=settings | {"dropout": 0.1},
        )  # fmt: skip


class Train(Speed):
    """Each peer's choices are tried, and its fastest then takes turns with s2s."""

    name = "train"

    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        self._workers = {}
        for peer in (peer for peer in PEERS if peer in suite.options.peers):
            module = PEERS[peer].partition(":")[0]
            plain = suite.worker(module)
            for choice, settings in CHOICES[peer].items():
                if "compiled" not in settings:
                    self._workers[peer, choice] = plain
                elif suite.options.compile_seconds:  # Apart, so that all compile at once.
                    self._workers[peer, choice] = suite.worker(module)
        self._loads = [suite.threads.submit(self._load, w) for w in {*self._workers.values()}]

    def shared(self) -> None:
        """Compile, and let cuDNN plan. A choice that fails here is left out."""
        suite, workers = self.suite, dict(self._workers)
        for load in self._loads:
            load.exception()  # It would come again below, and be recorded.

        def warm(worker: object) -> None:
            for key in (key for key in workers if workers[key] is worker):
                timeout = suite.options.compile_seconds if "compiled" in key[1] else 90
                # The larger updates of all at once would not fit on the card.
                for size in suite.sizes.updates[: None if "cudnn" in key[1] else 1]:
                    path = "train", "warm-up", f"{' '.join(key)}, {size}"
                    if not suite.attempt(path, self._peer, *key, size, 1, timeout):
                        del self._workers[key]
                        break

        list(suite.threads.map(warm, {*workers.values()}))

    def alone(self) -> None:
        suite, sizes = self.suite, self.suite.sizes
        for size in sizes.updates:
            fastest = self._fastest(size)
            suite.record(("train", size, "choices"), fastest)
            systems = {
                peer: partial(self._peer, peer, choice, size, sizes.steps)
                for peer, choice in fastest.items()
            }
            for optimizer in ("adamw", "muon"):
                settings = {"optimizer": optimizer, "precision": "bf16", "batch_tokens": size}
                systems[f"s2s {optimizer}"] = partial(self.ours, sizes.base, **settings)
            suite.in_turn(("train", size), systems)
        for worker in {self._worker, *self._workers.values()}:
            worker.close()

    def table(self) -> list[str]:
        lines = ["target tokens a second (each round), and the ratio to the faster peer"]
        for size in self.suite.sizes.updates:
            found = self.suite.results["train"].get(size, {})
            rounds = found.get("rounds", {})
            best = max((median(rounds[peer]) for peer in PEERS if peer in rounds), default=None)
            for system, each in rounds.items():
                name = f"{system} {found['choices'].get(system, '')}"
                listed = ", ".join(f"{result[RATE]:,.0f}" for result in each.values())
                ratio = f"{median(each) / best:.2f}x" if best else ""
                lines.append(f"{size:6} {name:32}{median(each):10,.0f} ({listed}) {ratio}")
            for peer, trials in found.get("trials", {}).items():
                tried = "; ".join(f"{name} {trial[RATE]:,.0f}" for name, trial in trials.items())
                lines.append(f"{size:6} trials of {peer}: {tried}")
        return lines

    def _load(self, worker) -> None:
        sizes = self.suite.sizes
        batches = {"updates": sizes.updates, "count": sizes.peer_batches}
        worker.call("peer_loops:load", 120, dataset=self._dataset.result(), **batches)

    def _fastest(self, size: int) -> dict[str, str]:
        suite, rates = self.suite, {}
        for key in list(self._workers):
            path = "train", size, "trials", *key
            if trial := suite.attempt(path, self._peer, *key, size, suite.sizes.peer_batches):
                rates[key] = trial[RATE]
            else:
                del self._workers[key]
        return dict(sorted(rates, key=rates.get))

    def _peer(self, peer: str, choice: str, size: int, steps: int, timeout: float = 30) -> dict:
        suite = self.suite
        return self._workers[peer, choice].call(
            PEERS[peer], timeout, dataset=self._dataset.result(), preset=suite.sizes.base,
            device=suite.device, batch_tokens=size, count=suite.sizes.peer_batches, steps=steps,
            **CHOICES[peer][choice],
        )  # fmt: skip


class Big(Speed):
    name = "big"

    def alone(self) -> None:
        suite, preset = self.suite, self.suite.sizes.big
        operations = self._worker.call(
            "jobs:operations_per_token", 60, dataset=self._dataset.result(), preset=preset
        )
        suite.record(("big", "operations_per_token"), operations)
        ceiling = suite.results.get("ceiling", {}).get("tflops")

        def measure(**settings: str) -> dict:
            speed = self.ours(preset, batch_tokens=suite.sizes.updates[-1], **settings)
            tflops = speed[RATE] * operations / 1e12
            return speed | {"tflops": tflops, "share_of_ceiling": ceiling and tflops / ceiling}

        for optimizer, precision in BIG:
            path = "big", "runs", f"{optimizer} {precision}"
            suite.attempt(path, measure, optimizer=optimizer, precision=precision)
        self._worker.close()

    def table(self) -> list[str]:
        runs, lines = self.suite.results["big"]["runs"], []
        for name, run in runs.items():
            line = f"{name:11}{run[RATE]:10,.0f} tokens/s {run['tflops']:4.0f} TFLOP/s"
            if share := run["share_of_ceiling"]:
                line += f", {share:.1%} of the ceiling"
            if plain := runs.get("adamw tf32"):
                line += f", {run[RATE] / plain[RATE]:.2f}x tf32"
            lines.append(line)
        return lines
