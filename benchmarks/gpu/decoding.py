"""The part that times beam search: s2s, CTranslate2 and transformers, on the same weights."""

import os
from functools import partial

from speed import RATE, median
from suite import Part, Suite

from s2s.store.lines import read_lines

BEAM = 4
SINGLY = "one line"
PASSES = {"ctranslate2": 3, "transformers": 1, "s2s": 3}
FUNCTIONS = {
    "ctranslate2": "decode_once:measure",
    "transformers": "pegasus:measure",
    "s2s": "decode_once:measure",
}


def choices(side: str, lines: list[str], singly: bool) -> list[dict]:
    """The settings among which a peer's fastest is sought."""
    if side == "transformers":
        most = min(len(lines), 4000)
        sizes = [1] if singly else [most, most // 4 or 1]
        return [{"attention": kind, "batch_lines": n} for kind in ("sdpa", "eager") for n in sizes]
    if singly:
        return [{"workers": 1, "threads": 1, "batch_tokens": 4096}]
    # About twice the words: pieces, and padding. Each worker then gets one batch, or a few.
    tokens = 2 * sum(len(line.split()) for line in lines)
    return [
        {"workers": workers, "threads": 1, "batch_tokens": max(tokens // (workers * each), 64)}
        for workers in (1, 2, 4, 8)
        for each in (1, 4)
    ]


class Decode(Part):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        self._precision = "fp16" if suite.device == "cuda" else "fp32"
        self._workers = {}
        if "ctranslate2" in suite.options.peers:
            # Its wheel loads cuBLAS 12. This variable may name a folder that holds one.
            folders = [os.environ.get(f"{n}_LIBRARY_PATH") for n in ("CTRANSLATE2", "LD")]
            self._workers["ctranslate2"] = suite.worker(
                "jobs", "decode_once", "ctranslate2",
                LD_LIBRARY_PATH=os.pathsep.join(filter(None, folders)),
                CUDA_CACHE_PATH=os.environ.get("CUDA_CACHE_PATH", str(suite.folder.parent / "ptx")),
            )  # fmt: skip
            self._exporter = suite.worker("jobs", "s2s.convert.ctranslate2", "s2s.convert.export")
        if "transformers" in suite.options.peers:
            self._workers["transformers"] = suite.worker("pegasus")
        self._workers["s2s"] = suite.worker("decode_once", "s2s.stages.load")

    def shared(self) -> None:
        if "ctranslate2" in self._workers:
            path = "decode", "ctranslate2 libraries"
            if self.suite.attempt(path, self._warm_ctranslate2) is None:
                del self._workers["ctranslate2"]

    def alone(self) -> None:
        suite = self.suite
        model = suite.options.model or suite.results["quality"]["model"]
        self._models = dict.fromkeys(self._workers, model)
        if "ctranslate2" in self._workers:
            path, call = ("decode", "export"), self._exporter.call
            self._models["ctranslate2"] = suite.attempt(
                path, call, "jobs:exported", 60, model=model
            )
        for name, pairs in self._workloads().items():
            sources, references = zip(*pairs, strict=True)
            job = {"lines": sources, "references": references, "singly": name == SINGLY}
            chosen = {side: self._fastest(name, side, job) for side in self._models}
            chosen = {side: settings for side, settings in chosen.items() if settings is not None}
            suite.record(("decode", "workloads", name, "choices"), chosen)
            systems = {
                side: partial(self._measure, side, job | {"passes": PASSES[side]}, settings)
                for side, settings in chosen.items()
            }
            suite.in_turn(("decode", "workloads", name), systems)
        for worker in self._workers.values():
            worker.close()

    def table(self) -> list[str]:
        results = self.suite.results["decode"]
        lines = ["the median milliseconds, and how many times as fast s2s is"]
        for name, workload in results["workloads"].items():
            rounds = workload.get("rounds", {})
            for side, each in rounds.items():
                taken = median(each, "milliseconds")
                line = f"{name:12}{side:13}{taken:8.1f} ms {median(each):10,.0f} tokens/s"
                line += f", BLEU {median(each, 'bleu'):.2f}"
                if side != "s2s" and "s2s" in rounds:
                    line += f", {taken / median(rounds['s2s'], 'milliseconds'):.2f}x"
                lines.append(line)
        return lines + [f"CTranslate2 loaded {f}" for f in results.get("ctranslate2 libraries", [])]

    def _warm_ctranslate2(self) -> list[str]:
        suite, folder = self.suite, self.suite.folder / "untrained"
        shape = {"preset": suite.sizes.small, "size": suite.sizes.multi30k_pieces}
        self._exporter.call("jobs:untrained_export", 90, folder=folder, **shape)
        return self._workers["ctranslate2"].call(
            "jobs:warm_ctranslate2", 180, folder=folder, device=suite.device,
            compute_type=self._precision.replace("fp", "float"),
        )  # fmt: skip

    def _workloads(self) -> dict[str, list[tuple[str, str]]]:
        suite, files = self.suite, self.suite.files("multi30k")
        split = "valid" if suite.options.no_test else "test"
        held_out, seen = (
            list(zip(*map(read_lines, files[s]), strict=True)) for s in (split, "train")
        )
        many = list(dict(seen).items())[: suite.sizes.many_lines]
        count = suite.sizes.single_lines
        single = [held_out[n * len(held_out) // count] for n in range(count)]
        return {f"{len(held_out)} {split}": held_out, f"{len(many)} train": many, SINGLY: single}

    def _fastest(self, name: str, side: str, job: dict) -> dict | None:
        if not self._models[side]:
            return None
        if side == "s2s":
            return {}
        tried, rates = choices(side, job["lines"], job["singly"]), {}
        trial = job | {"passes": 1}
        if job["singly"]:
            trial |= {key: job[key][::4] for key in ("lines", "references")}
        for number, settings in enumerate(tried):
            label = ", ".join(f"{key} {value}" for key, value in settings.items())
            path = "decode", "workloads", name, "trials", side, label
            if result := self.suite.attempt(path, self._measure, side, trial, settings):
                rates[number] = result[RATE]
            elif number and not rates:
                break
        return tried[max(rates, key=rates.get)] if rates else None

    def _measure(self, side: str, job: dict, settings: dict) -> dict:
        """transformers has nothing to compile or capture, and is too slow to warm on every line."""
        warm = len(job["lines"]) // (8 if side == "transformers" else 1) or 1
        job = job | {
            "side": "s2s" if side == "s2s" else "peer", "model": self._models[side], "prefix": "",
            "device": self.suite.device, "precision": self._precision, "warm_lines": warm,
        }  # fmt: skip
        return self._workers[side].call(
            FUNCTIONS[side], 60, job=job, settings=settings | {"beam": BEAM}
        )
