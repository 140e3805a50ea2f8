"""The counters of all the server's processes, for Prometheus."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

import psutil
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from s2s.serve.counters import HISTOGRAMS, SUMS, total
from s2s.serve.gateway import Gateway
from s2s.serve.messages import Status


class Metrics(Collector):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._models = gateway, gateway.shared.models

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("s2s_ready", "Whether it takes new work.", self._gateway.ready)
        yield from self._instances()
        yield from self._histograms()
        yield from self._processes()
        refusals = CounterMetricFamily(
            "s2s_refusals", "Requests and chunks that got an error.", labels=["model", "status"]
        )
        for model in self._models:
            for status in Status.__members__:
                refusals.add_metric([model.served.name, status], total(model.front_ends, status)[0])
        yield refusals

    def _instances(self) -> Iterator[Metric]:
        labels = ["model", "worker"]
        sums = {k: CounterMetricFamily(f"s2s_{k}", v, labels=labels) for k, v in SUMS.items()}
        channels = GaugeMetricFamily("s2s_open_channels", "Open sequences.", labels=labels)
        for model in self._models:
            for index, counters in enumerate(model.instances):
                own = [model.served.name, str(index)]
                channels.add_metric(own, model.channels.loads[index])
                for name, family in sums.items():
                    family.add_metric(own, counters.read(name)[0])
        yield from (channels, *sums.values())

    def _histograms(self) -> Iterator[Metric]:
        for name, (text, bounds) in HISTOGRAMS.items():
            family = HistogramMetricFamily(f"s2s_{name}", text, labels=["model"])
            for model in self._models:
                amount, *counts = total(model.instances + model.front_ends, name)
                buckets = zip([*map(str, bounds), "+Inf"], accumulate(counts), strict=True)
                family.add_metric([model.served.name], list(buckets), amount)
            yield family

    def _processes(self) -> Iterator[Metric]:
        shared, labels = self._gateway.shared, ["role", "model", "worker"]
        cpu = CounterMetricFamily("s2s_process_cpu_seconds", "User and system.", labels=labels)
        memory = GaugeMetricFamily("s2s_process_resident_bytes", "In memory.", labels=labels)
        names = [["front_end", "", str(index)] for index in range(len(shared.pools))]
        for model in self._models:
            names += [["instance", model.served.name, str(n)] for n in range(len(model.instances))]
        for own, pid in zip(names, shared.pids, strict=True):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                cpu.add_metric(own, sum(process.cpu_times()[:2]))
                memory.add_metric(own, process.memory_info().rss)
        yield from (cpu, memory)
