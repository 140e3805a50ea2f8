"""The gate on made-up figures and in seeded simulations. No time is tested."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import click
import numpy as np
import pytest

from s2s import S2SError
from s2s.bench.baseline import Baseline
from s2s.bench.noise import PRIOR_RUNS, change
from s2s.bench.result import Measure, Result
from s2s.cli.bench_report import reported


def result(speed=1000.0, memory=500.0, samples=(), latency=10.0, **fields):
    measures = {
        "speed": Measure(speed, "rate", list(samples)),
        "latency": Measure(latency, "time"),
        "memory": Measure(memory, "memory"),
    }
    plain = {"workload": {"beam": 5}, "hardware": "CPU", "machine": {"cores": 2}}
    return Result(benchmark="decode", measures=measures, **plain | fields)


def failure_rate(runs, between, slowdown=0.0, trials=600):
    """Of exit 1 or 2. Each run has its own luck, and its three passes vary by a further 3%."""
    draw = np.random.default_rng(0)

    def run(scale):
        luck = np.exp(draw.normal(0, [between, between, 0.01]))
        passes = 1000 * scale * luck[0] * np.exp(draw.normal(0, 0.03, 3))
        return result(np.median(passes), 500 * luck[2], passes, 10 * luck[1])

    baselines = (Baseline("old", [run(1) for _ in range(runs)]) for _ in range(trials))
    compared = (it.compare(run(1 - slowdown)) for it in baselines)
    return sum(bool(it.failed or it.too_noisy) for it in compared) / trials


@pytest.mark.parametrize(("runs", "between"), [(1, 0.07), (1, 0.09), (5, 0.07), (20, 0.09)])
def test_an_unchanged_program_fails_no_more_often_than_the_level(runs, between):
    assert failure_rate(runs, between) <= 0.05


@pytest.mark.parametrize(
    ("runs", "between", "slowdown"), [(1, 0.07, 0.35), (5, 0.07, 0.27), (10, 0.02, 0.17)]
)
def test_a_real_slowdown_is_caught(runs, between, slowdown):
    assert failure_rate(runs, between, slowdown, trials=200) >= 0.9


@pytest.mark.parametrize(("freedom", "critical"), [(6, 2.447), (10, 2.228), (30, 2.042)])
def test_p_values_are_those_of_students_table(freedom, critical):
    runs = freedom - PRIOR_RUNS + 1
    error = 0.1 * math.sqrt(PRIOR_RUNS / freedom * (1 + 1 / runs))
    slower = Measure(math.exp(critical * error), "time")
    found = change([Measure(1.0, "time")] * runs, slower, 0.1, 0.025)
    assert found.p_value == pytest.approx(0.025, rel=2e-3)
    assert found.noise_percent == pytest.approx(found.worse_percent, rel=1e-3)


def test_each_measure_has_its_direction_its_noise_and_the_tolerance():
    gate = Baseline("old", [result()])
    assert gate.compare(result(speed=5000, latency=1, memory=100)).failed == []
    assert gate.compare(result(speed=850, latency=11.5, memory=575)).failed == ["memory"]
    worse = result(speed=500, latency=20)
    assert gate.compare(worse).failed == ["speed", "latency"]
    assert replace(gate, tolerance=60).compare(worse).failed == ["latency"]
    assert replace(gate, noise=2).compare(result(speed=850)).failed == ["speed"]
    assert gate.compare(result(speed=700, samples=[690, 700, 710])).failed == ["speed"]


@pytest.mark.parametrize(
    ("passes", "options", "code"),
    [
        ([1000, 650, 450], [], 2),
        ([660, 650, 640], [], 1),
        ([1000, 650, 450], ["--tolerance", "40"], 0),
        ([1500, 1000, 450], [], 0),
    ],
)
def test_an_erratic_run_does_not_pass_by_its_own_spread(passes, options, code, monkeypatch):
    monkeypatch.setattr("s2s.cli.bench_report.emit", lambda *lines: None)
    Path("old").write_text(json.dumps(asdict(result())))
    command = click.command("decode")(reported(lambda: (result(passes[1], samples=passes), [])))
    assert command.main(["--baseline", "old", *options], standalone_mode=False) == code


def test_only_runs_of_the_same_workload_count_and_first_those_on_the_same_hardware():
    large = {"machine": {"cores": 64}}
    gate = Baseline("old", [result(), result(9000, **large), result(5000, workload={"beam": 1})])
    found = gate.compare(result())
    assert (found.failed, found.baseline_runs, found.hardware_differences) == ([], 1, [])
    found = gate.compare(result(hardware="GPU", **large))
    assert found.failed == ["speed"]
    assert found.hardware_differences == ['device was "CPU", and is "GPU"']
    with pytest.raises(S2SError, match=r"another workload \(beam was 5, and is 2\)"):
        gate.compare(result(workload={"beam": 2}))


def test_a_baseline_is_read_however_it_was_saved():
    stored = asdict(result())
    for content in [
        f"{json.dumps(stored)}\n\n{json.dumps(stored)}".encode(),
        (json.dumps(stored, indent=2) * 2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps([stored, stored | {"benchmark": "train"}, stored]).encode("utf-16"),
    ]:
        Path("old").write_bytes(content)
        assert Baseline.read("old", "decode").runs == [result()] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no result of `s2s bench decode`"),
        ("\ntarget tokens a second  9,000", "old:2: not valid JSON"),
        ('{"bleu": {"score": 30}}', "not a benchmark's result"),
        ("[" * 100_000, "not a benchmark's result"),
        (" " * (17 << 20), "larger than the limit"),
        *((json.dumps(asdict(result(bad))), "not a benchmark's") for bad in (0, math.nan, "9")),
    ],
    ids=range(8),
)
def test_a_gate_never_passes_by_accident(content, message):
    Path("old").write_text(content)
    with pytest.raises(S2SError, match=message):
        Baseline.read("old", "decode")


@pytest.mark.parametrize("limit", ["tolerance", "noise", "alpha"])
def test_limits_must_be_numbers(limit):
    with pytest.raises(S2SError, match=f"--{limit} nan"):
        Baseline("old", [result()], **{limit: math.nan})
