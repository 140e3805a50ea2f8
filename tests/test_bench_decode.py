"""What `bench decode` counts and scores, against `decode` and `score`. No time is tested."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

import s2s as api
from s2s import S2SError
from s2s.bench.baseline import Baseline
from s2s.bench.decode import bench_decode
from s2s.stages.inspect import rows
from s2s.text.tokenizer import Tokenizer


def test_the_report_is_of_the_search_that_was_asked_for(trained, digits, s2s):
    options = ["--beam", 2, "--max-length", 4, "--passes", 2, "--latency-lines", 5]
    report = json.loads(s2s("bench", "decode", *options, "--json", stdin=f"{trained}\n").stdout)
    assert not list(Path().iterdir())
    hypotheses = api.decode(trained, beam=2, max_length=4)
    [scores] = api.score(hypotheses)
    assert {k: v["score"] for k, v in report["quality"].items()} == {
        name: scores[name] for name in ("bleu", "chrf")
    }
    outputs = Tokenizer.load(digits.path).encode_target([row["output"] for row in rows(hypotheses)])
    assert (report["lines"], report["tokens"]) == (len(outputs), sum(map(len, outputs)))
    per_line = report["tokens_per_second"] / report["lines_per_second"]
    assert per_line == pytest.approx(report["tokens"] / report["lines"])
    assert (len(report["passes"]), report["latency_lines"], report["search"]["beam"]) == (2, 5, 2)
    assert list(report["latency_ms"]) == ["p50", "p90", "p99"]


def test_the_table_for_text_with_references(trained, s2s):
    Path("ref").write_text("three one four one five.\n\nnever read\n")
    options = ["--ref", "ref", "--max-lines", 2]
    table = s2s("bench", "decode", trained, "-", *options, stdin="3 1 4 1 5.\n\n9.\n").stdout
    found = {
        line.partition("  ")[0]: line.partition("  ")[2].strip() for line in table.splitlines()
    }
    assert found["bleu"].startswith("100.00")
    assert found["input"].startswith("2 lines")
    assert {"target tokens a second", "one-line latency", "load time", "peak memory"} < set(found)


def test_text_alone_has_no_quality_and_bad_input_is_refused(trained):
    Path("two").write_text("1 2.\n3.\n")
    Path("blank").write_text(" \n")
    Path("empty").touch()
    assert bench_decode(trained, "two", passes=1).quality == {}
    with pytest.raises(S2SError, match="has 2 lines but blank has 1"):
        bench_decode(trained, "two", ref="blank")
    for name in ("blank", "empty"):
        with pytest.raises(S2SError, match="no text to decode"):
            bench_decode(trained, name)


def test_a_baseline_gates_its_own_workload_and_no_other(trained, s2s):
    Path("two").write_text("1 2.\n3.\n")
    Path("others").write_text("1 2.\n4.\n")
    stored = asdict(bench_decode(trained, "two", passes=1))
    stored["machine"]["cores"] = 999
    figures = {"tokens_per_second": 1e-3, "latency_p50_ms": 1e9, "peak_memory_mb": 1}
    for name, value in figures.items():
        stored["measures"][name]["value"] = value
    Path("old").write_text(json.dumps(stored))
    done = s2s("bench", "decode", trained, "two", "--passes", 1, "--baseline", "old", code=1)
    assert [line.split()[-1] for line in done.stdout.splitlines()[-3:]] == ["ok", "ok", "FAILED"]
    assert "hardware differs" in done.stderr
    assert "cores was 999" in done.stderr
    gate = Baseline.read("old", "decode")
    for file, options, cause in [("others", {}, "text was"), ("two", {"beam": 2}, "search.beam")]:
        with pytest.raises(S2SError, match=cause):
            gate.compare(bench_decode(trained, file, passes=1, **options))
    assert "bench train" in s2s("bench", "train", "data", "--baseline", "old", code=2).stderr


def test_a_language_model_is_timed_as_it_continues_lines():
    Path("text").write_text("a b c\nb c a\na c\n" * 5)
    model = api.train(api.tokenize(api.prepare("lm", train="text", valid="text")), model="ngram")
    speed = bench_decode(model, "text", passes=1, max_length=3)
    assert (speed.lines, speed.quality, speed.workload["model.family"]) == (15, {}, "ngram")
    with pytest.raises(S2SError, match="leave out --ref"):
        bench_decode(model, "text", ref="text")
