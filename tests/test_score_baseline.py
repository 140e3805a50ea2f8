"""The gate against a baseline: the test, its level and power, and the baseline file."""

import itertools
import json
import lzma
import math
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.metrics.gates import Gate, Tolerance
from s2s.metrics.metric import ratio
from s2s.metrics.significance import Pair, Resampling
from s2s.stages.score import score

WORDS = [f"{a}{b}" for a in "bdfgk" for b in ("an", "el", "ir", "ot", "um")]
REFERENCES = [" ".join(random.Random(n).choices(WORDS, k=6 + n % 9)) for n in range(120)]


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def noisy(rate, seed=0):
    draw = random.Random(seed)
    return [
        " ".join("zzz" if draw.random() < rate else word for word in line.split())
        for line in REFERENCES
    ]


@pytest.fixture(autouse=True)
def files(own_folder):
    for name, lines in [("old", noisy(0.2)), ("alike", noisy(0.23, 1)), ("bad", noisy(0.35, 2))]:
        write(name, lines)
    write("ref", REFERENCES)


def test_every_metric_is_gated_in_its_own_direction():
    metrics = ["bleu", "chrf", "chrf++", "ter", "wer", "cer", "ser"]
    write("worst", noisy(0.7))
    worst, alike, best = score(["worst", "alike", "ref"], "ref", baseline="old", metrics=metrics)
    assert worst.regressions == metrics
    assert alike.passed
    assert {own.baseline.verdict for own in best.scores.values()} == {"ahead"}
    for name, own in worst.scores.items():
        against = own.baseline
        assert against.score == pytest.approx(corpus_score(name, noisy(0.2), REFERENCES))
        assert against.difference_interval[0] < against.difference < against.difference_interval[1]
        assert own.interval[0] <= own.score <= own.interval[1]


def test_a_drop_must_be_both_significant_and_past_the_tolerance():
    def verdict(system, tolerance):
        [report] = score(system, "ref", baseline="old", metrics=["wer"], tolerance=tolerance)
        return report.scores["wer"].baseline

    drop = verdict("bad", 0).difference
    assert verdict("bad", drop - 0.01).verdict == "regression"
    assert verdict("bad", drop).verdict == "within tolerance"
    assert verdict("bad", Tolerance.parse(["99", "WER=1"])).verdict == "regression"
    assert verdict("alike", 0).verdict == "no significant drop"
    same = verdict(write("copy", noisy(0.2)), 0)
    assert (same.verdict, same.p_value, same.detectable_drop) == ("same", 1, None)


def test_p_values_equal_those_of_every_possible_swap():
    draw = np.random.default_rng(0)
    new, old = (np.column_stack([draw.poisson(mean, 12), np.full(12, 9)]) for mean in (3, 2))
    changes = new[:, 0] - old[:, 0]
    sums = np.array(list(itertools.product([1, -1], repeat=12))) @ changes
    pair = Pair(lambda totals: totals[..., 0] / totals[..., 1], False, new, old)
    [found], _ = Resampling(resamples=40_000).test([pair])
    assert found.one_sided == pytest.approx(np.mean(sums >= changes.sum()), abs=0.005)
    assert found.two_sided == pytest.approx(np.mean(abs(sums) >= abs(changes.sum())), abs=0.007)
    assert found.adjusted == found.one_sided
    assert Resampling(resamples=40_000).test([pair, pair])[0] == [found, found]


def test_the_real_outputs_count_as_one_of_the_swaps():
    pair = Pair(lambda totals: totals[..., 0], True, np.zeros((60, 1)), np.ones((60, 1)))
    assert Resampling(resamples=100).test([pair])[0] == [(1 / 101,) * 3]


def test_the_level_holds_over_unrelated_metrics_and_several_systems():
    def macro_f1(totals):  # A metric that the table lacks: hits and guesses plus truths, by label.
        return ratio(2 * totals[..., :3], totals[..., 3:], 0).mean(-1)

    draw, labels, alarms, unadjusted = np.random.default_rng(0), np.eye(3), 0, 0
    for trial in range(400):
        truth = labels[draw.integers(3, size=(3, 40))]
        guess = labels[draw.integers(3, size=(3, 3, 40))]  # [systems, metrics, rows, labels]
        baseline, *systems = np.concatenate([guess * truth, guess + truth], axis=-1)
        test, found = Resampling(resamples=300, seed=trial).test, []
        for system in systems:
            found += test(
                [Pair(macro_f1, True, *two) for two in zip(system, baseline, strict=True)], 2
            )[0]
        alarms += any(p.adjusted <= 0.05 for p in found)
        unadjusted += any(p.one_sided <= 0.05 for p in found)
    assert 4 <= alarms <= 0.05 * 400 + 2 * math.sqrt(400 * 0.05 * 0.95)
    assert unadjusted > 60


def test_level_and_power_on_real_systems(data):
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/score_gate.py"))
    simulation = script["Simulation"](data / "wmt22")
    assert simulation.false_alarms(["bleu", "chrf"], 2, 300, rows=200, resamples=200) <= 0.07
    assert simulation.catches(["bleu", "chrf"], 1.0, 100, resamples=400) >= 0.9


def test_p_values_and_intervals_agree_with_sacrebleus(data):
    names = ["ref.A", "hyp.JDExploreAcademy", "hyp.Online-B"]
    paths = [data / f"wmt22/generaltest2022.en-de.{name}.de.xz" for name in names]
    wanted, *outputs = (lzma.decompress(p.read_bytes()).decode().split("\n")[:-1] for p in paths)
    peer = {"bleu": sacrebleu.BLEU(references=[wanted])}
    systems = list(zip("ab", outputs, strict=True))
    expected = PairedTest(systems, peer, None, "ar", 3000, n_ar_confidence=1000)()[1]["BLEU"][1]
    [report] = score(paths[2], paths[0], baseline=paths[1], metrics=["bleu"], resamples=3000)
    found = report.scores["bleu"]
    assert found.baseline.two_sided_p_value == pytest.approx(expected.p_value, abs=0.015)
    assert (found.interval[1] - found.interval[0]) / 2 == pytest.approx(expected.ci, rel=0.1)
    assert 0.8 < found.baseline.detectable_drop < 1


def test_rows_of_one_speaker_can_be_resampled_together():
    write("speakers", [number // 10 for number in range(120)])
    write("new", ["zzz"] * 20 + noisy(0.2)[20:])  # Two speakers of twelve fail.
    assert not score("new", "ref", baseline="old")[0].passed
    [report] = score("new", "ref", baseline="old", resample_by="speaker=speakers")
    assert report.scores["bleu"].baseline.p_value == pytest.approx(1 / 4, abs=0.05)


def test_pooling_rows_changes_no_score_and_no_verdict(monkeypatch):
    apart = score(["bad", "alike"], "ref", baseline="old", examples=3)
    monkeypatch.setattr("s2s.metrics.panel.MAX_UNITS", 50)
    monkeypatch.setattr("s2s.metrics.panel._BLOCK_ROWS", 7)
    monkeypatch.setattr("s2s.metrics.tally._SPOOL_ROWS", 11)
    pooled = score(["bad", "alike"], "ref", baseline="old", examples=3)
    for ours, theirs in zip(pooled, apart, strict=True):
        assert (ours["bleu"], ours.passed) == (theirs["bleu"], theirs.passed)
        assert ours.examples == theirs.examples


def test_examples_are_the_rows_whose_undoing_would_help_most():
    old, new = noisy(0.2), noisy(0.35, 2)
    [report] = score("bad", "ref", baseline="old", examples=4)
    undone = [
        sacrebleu.corpus_bleu([*new[:at], old[at], *new[at + 1 :]], [REFERENCES]).score
        for at in (example.row - 1 for example in report.examples)
    ]
    assert [e.effect for e in report.examples] == pytest.approx(
        [report["bleu"] - s for s in undone]
    )
    assert undone == sorted(undone, reverse=True)
    write("one", [*old[:70], "zzz", *old[71:]])
    [example] = score("one", "ref", baseline="old", examples=4)[0].examples
    assert (example.row, example.output, example.baseline_output) == (71, "zzz", old[70])


def test_a_gate_that_could_not_fail_does_not_pass_a_drop(caplog):
    few = write("few", REFERENCES[:4])
    with pytest.raises(S2SError, match="4 rows are too few"):
        score(write("junk", ["x"] * 4), few, baseline=few)
    assert score(few, few, baseline="junk")[0].passed
    assert "too few for any drop" in caplog.text
    assert score("old", "ref", baseline="./old")[0].passed
    assert "compared with itself" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.001}, "give --resamples 4000"),
        ({"alpha": 5}, "--alpha 5"),
        ({"alpha": math.nan}, "--alpha nan"),
        ({"resamples": 10**9}, "--resamples"),
        ({"tolerance": math.inf}, "finite"),
        ({"tolerance": -1}, "0 or more"),
        ({"tolerance": 1, "baseline": None}, "gates nothing"),
        ({"baseline": ""}, "path is empty"),
        ({"baseline": "absent.jsonl"}, "no such file"),
        ({"save_baseline": "ref"}, "is not a baseline"),
        ({"save_baseline": "-"}, "takes a file"),
    ],
)
def test_options_that_would_weaken_the_gate_are_refused(options, message):
    with pytest.raises(S2SError, match=message):
        score("bad", "ref", **{"baseline": "old"} | options)


@pytest.mark.parametrize("name", ["eval/saved.jsonl", "saved.jsonl.gz"])
def test_a_saved_baseline_gives_what_the_output_itself_does(name):
    options = {"by": ["length"], "examples": 2}
    score("old", "ref", metrics=["chrf", "wer"], save_baseline=name)
    [saved] = score("bad", "ref", baseline=name, **options)
    [direct] = score("bad", "ref", baseline="old", metrics=["chrf", "wer"], **options)
    assert saved.scores == direct.scores
    assert [e.row for e in saved.examples] == [e.row for e in direct.examples]
    assert b"zzz" not in Path(name).read_bytes()
    [report] = score("alike", "ref", baseline=name, metrics=["wer"], gates=[Gate("min", "bleu", 1)])
    assert [bool(own.baseline) for own in report.scores.values()] == [True, False]


def test_a_failing_run_leaves_the_baseline_alone_and_a_passing_one_moves_it():
    score("old", "ref", save_baseline="saved")
    before = Path("saved").read_bytes()
    assert not score("bad", "ref", baseline="saved", save_baseline="saved")[0].passed
    assert Path("saved").read_bytes() == before
    score("ref", "ref", baseline="saved", save_baseline="saved")
    assert not score("old", "ref", baseline="saved")[0].passed


def test_an_output_that_names_the_format_is_no_baseline():
    rows = [json.dumps({"model": "s2s-baseline", "output": line}) for line in noisy(0.2)]
    assert score("bad", "ref", baseline=write("old.jsonl", rows))[0].regressions
    with pytest.raises(S2SError, match="is not a baseline"):
        score("bad", "ref", save_baseline="old.jsonl")


def test_unlike_baselines_are_refused():
    score("old", "ref", save_baseline="saved")
    for references, options, message in [
        ("ref", {"lowercase": True}, "has case:mixed, but this run has case:lc"),
        ("ref", {"metrics": ["wer"]}, "holds bleu, chrf but not wer"),
        (write("edited", ["x", *REFERENCES[1:]]), {}, "other references"),
        (write("turned", REFERENCES[::-1]), {}, "other references"),
        (["ref", "alike"], {}, "other references"),
    ]:
        with pytest.raises(S2SError, match=message):
            score("bad", references, baseline="saved", **options)
    Path("scores.json").write_text('{"bleu": {"score": 30}}')
    with pytest.raises(S2SError, match="--save-baseline"):
        score("bad", "ref", baseline="scores.json")


def test_damaged_baselines_are_refused():
    score("old", "ref", save_baseline="saved")
    header, *rows = Path("saved").read_text().splitlines()
    lowered = json.loads(header)
    lowered["metrics"]["bleu"]["score"] -= 5
    for lines in [
        [header, *rows[:-1]],
        [header, *rows[1:]],
        [header, rows[1], rows[0], *rows[2:]],
        [header, "[[1],null]", *rows[1:]],
        [json.dumps(lowered), *rows],
        ["<<<<<<< HEAD", header, *rows],
        [json.dumps(json.loads(header), indent=2), *rows],
    ]:
        with pytest.raises(S2SError, match="cut short, reformatted or edited"):
            score("bad", "ref", baseline=write("damaged", lines))
    write("newer", [header.replace('"format_version": 1', '"format_version": 2'), *rows])
    with pytest.raises(S2SError, match="format version is 2"):
        score("bad", "ref", baseline="newer")
    Path("windows").write_bytes("\r\n".join(["\ufeff" + header, *rows]).encode())
    assert score("alike", "ref", baseline="windows")[0].passed
