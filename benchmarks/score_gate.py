"""How often the gate fails, in a seeded simulation on the outputs of real WMT22 systems.

    python benchmarks/score_gate.py WMT22_FOLDER [--trials 1000] [--level]

Each trial draws a new test set from the 2,037 sentences. Two real systems exchange each output with
a chance that leaves them a known true distance apart, and as unlike each other as they really are.
"""

import argparse
import lzma
from pathlib import Path

import numpy as np

from s2s.metrics import METRICS
from s2s.metrics.metric import Settings
from s2s.metrics.scripts import ALPHABETIC
from s2s.metrics.significance import Pair, Resampling

SYSTEMS = ["JDExploreAcademy", "OpenNMT", "Online-B"]


class Simulation:
    def __init__(self, folder):
        def lines(name):
            packed = Path(folder, f"generaltest2022.en-de.{name}.de.xz").read_bytes()
            return lzma.decompress(packed).decode().split("\n")[:-1]

        references, outputs = list(zip(lines("ref.A"))), [lines(f"hyp.{s}") for s in SYSTEMS]
        self.metrics = {
            name: METRICS[name].build(Settings(ALPHABETIC)) for name in ("bleu", "chrf")
        }
        self.statistics = {  # [systems, rows, width]
            name: np.stack([metric.statistics(own, references) for own in outputs])
            for name, metric in self.metrics.items()
        }

    def false_alarms(self, metrics, systems, trials, rows=2000, resamples=1000):
        """The three real outputs of each sentence are dealt out at random, so none is better."""

        def deal(random):
            return random.permuted(np.tile([[0], [1], [2]], rows), axis=0)[: systems + 1]

        return self._failures(deal, metrics, trials, resamples)

    def catches(self, metrics, drop, trials, rows=2000, resamples=1000):
        better, worse = self.statistics["bleu"][:2].sum(1)
        chances = np.linspace(0, 0.5, 5001)[:, None]
        moved, score = chances * (worse - better), self.metrics["bleu"].score
        chance = chances[abs(score(better + moved) - score(worse - moved) - drop).argmin()]

        def deal(random):
            exchanged = random.random(rows) < chance
            return np.stack([exchanged, ~exchanged]).astype(int)

        return self._failures(deal, metrics, trials, resamples)

    def _failures(self, deal, metrics, trials, resamples):
        random, failures = np.random.default_rng(0), 0
        for trial in range(trials):
            baseline, *systems = deal(random)
            rows = random.integers(self.statistics["bleu"].shape[1], size=len(baseline))
            resampling, found = Resampling(resamples=resamples, seed=trial), []
            for system in systems:
                pairs = [
                    Pair(self.metrics[name].score, True, own[system, rows], own[baseline, rows])
                    for name, own in self.statistics.items()
                    if name in metrics
                ]
                found += resampling.test(pairs, len(systems))[0]
            failures += any(p.adjusted <= resampling.alpha for p in found)
        return failures / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wmt22", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--level", action="store_true", help="only the default gate's false alarms")
    options = parser.parse_args()
    simulation = Simulation(options.wmt22)

    def show(metrics, case, rate):
        margin = 1.96 * (rate * (1 - rate) / options.trials) ** 0.5
        print(f"{' '.join(metrics)}: {case}, the gate fails {rate:.1%} ± {margin:.1%}")

    default = ["bleu", "chrf"]
    if options.level:
        show(default, "1 equally good", simulation.false_alarms(default, 1, options.trials))
        return
    for metrics in (["bleu"], default):
        for systems in (1, 2):
            rate = simulation.false_alarms(metrics, systems, options.trials)
            show(metrics, f"{systems} equally good", rate)
        rate = simulation.catches(metrics, 1.0, options.trials)
        show(metrics, "1 BLEU worse", rate)


if __name__ == "__main__":
    main()
