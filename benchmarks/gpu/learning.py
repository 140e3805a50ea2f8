"""The parts that train a model to its end with `s2s train`, and score it."""

import json
import os
import time
from pathlib import Path

from suite import Part, Suite

PRECISIONS = ("fp32", "bf16", "fp16")
SCORING = "jobs", "s2s.stages.decode", "s2s.stages.score"


class Run:
    """One model's training and scores, which are recorded at `path`."""

    def __init__(self, suite: Suite, path: tuple[str, ...], corpus: str, *options: object) -> None:
        self._suite, self.path, self._options = suite, path, options
        self._metric = "perplexity" if corpus == "ptb" else "bleu"
        self._dataset, self._worker = suite.dataset(corpus), suite.worker(*SCORING)
        self._folder = suite.folder / "-".join(path)

    def train(self, timeout: float) -> dict:
        suite = self._suite
        command = ["-m", "s2s", "train", self._dataset.result(), *self._options, "--debug"]
        command += ["--device", suite.device, "--procs", 1, "-o", self._folder]
        command += [f"--set={word}" for word in suite.settings(self.path[0])]
        cold, started = not any(Path(os.environ["TRITON_CACHE_DIR"]).glob("*")), time.monotonic()
        suite.processes.run(command, timeout)
        wall = time.monotonic() - started
        log = list(map(json.loads, (self._folder / "log.jsonl").read_text().splitlines()))
        details = json.loads((self._folder / "manifest.json").read_text())["details"]
        return {
            "seconds": details["seconds"],
            "other_seconds": wall - details["seconds"],
            "kernels_were_cached": not cold,
            "steps": log[-1]["step"],
            "epochs": log[-1]["epoch"],
            "tokens": log[-1]["tokens"],
            "skipped_steps": details["skipped_steps"],
            "validations": [
                {k: v for k, v in record.items() if k.startswith(("valid", "step", "seconds"))}
                for record in log
                if any(key.startswith("valid") for key in record)
            ],
        }

    def score(self) -> None:
        suite, model = self._suite, self._worker.call("jobs:averaged", 60, run=self._folder)
        suite.record((*self.path, "model"), model)
        for split in ["valid"] if suite.options.no_test else ["valid", "test"]:
            suite.attempt(
                (*self.path, f"{split} {self._metric}"), self._worker.call, "jobs:scored", 120,
                model=model, dataset=self._dataset.result(), split=split, metric=self._metric,
                device=suite.device,
            )  # fmt: skip
        self._worker.close()

    def whole(self) -> None:
        self._suite.record((*self.path, "training"), self.train(240))
        self.score()


def summary(result: dict) -> str:
    scores = [f"{k} {v:.2f}" for k, v in result.items() if k.startswith(("valid ", "test "))]
    return ", ".join([*scores, "{epochs:.1f} epochs, {steps} steps".format(**result["training"])])


class Quality(Part):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        options = "--model", suite.sizes.small, "--max-minutes", suite.options.minutes
        self._run = Run(suite, ("quality",), "multi30k", *options)

    def first(self) -> None:
        timeout = 60 * self.suite.options.minutes + 120
        self.suite.record(("quality", "training"), self._run.train(timeout))

    def shared(self) -> None:
        if "quality" in self.suite.results:
            self._run.score()

    def table(self) -> list[str]:
        result = self.suite.results["quality"]
        training = result["training"]
        kernels = "cached" if training["kernels_were_cached"] else "not cached"
        return [
            summary(result),
            f"{training['seconds']:.1f} s of training and validation, and "
            f"{training['other_seconds']:.1f} s to start, compile and end (kernels {kernels})",
        ]


class Precisions(Part):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        options = "--model", suite.sizes.small, "--epochs", suite.sizes.precision_epochs
        self._runs = [
            Run(suite, ("precisions", name), "multi30k", *options, "--precision", name)
            for name in PRECISIONS
        ]

    def shared(self) -> None:
        list(self.suite.threads.map(lambda r: self.suite.attempt(r.path, r.whole), self._runs))

    def table(self) -> list[str]:
        results = self.suite.results["precisions"]
        return [f"{name}: {summary(results[name])}" for name in PRECISIONS if name in results]


class Ptb(Part):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        options = "--model", "lstm", "--epochs", suite.sizes.ptb_epochs
        self._run = Run(suite, ("ptb",), "ptb", *options)

    def shared(self) -> None:
        self._run.whole()

    def table(self) -> list[str]:
        return [summary(self.suite.results["ptb"])]
