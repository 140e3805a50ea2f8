"""Scoring labels, and what recognisers write."""

import json
import random
from pathlib import Path

import jiwer
import pyarrow as pa
import pytest

from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.metrics.gates import Gate
from s2s.report.score_html import as_html
from s2s.report.score_markdown import as_markdown
from s2s.stages.score import score
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

SAID = ["HE HOPED THERE WOULD BE STEW", "IT'S LATE", "STUFF IT INTO YOU"]
WRITTEN = ["He hoped there would be stew.", "It’s late!", "Stuff it, into two."]


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def artifact(name, task, kind="hypotheses", **columns):
    def fill(draft):
        with ShardWriter(draft, "test") as writer:
            writer.write(pa.record_batch(columns))

    columns.setdefault("id", [f"u{n}" for n in range(len(next(iter(columns.values()))))])
    return publish(Recipe("decode", 1, kind, task, {"name": name}), name, fill)


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def noisy_labels(seed, wrong, count=300):
    wanted = random.Random(0).choices(["yes", "no", "turn left", "1"], [8, 4, 2, 1], k=count)
    draw, outputs = random.Random(seed), ["yes", "no", "turn left", "turn right", ""]
    return wanted, [draw.choice(outputs) if draw.random() < wrong else name for name in wanted]


def macro_f1(wanted, given):
    scores = []
    for name in set(wanted):
        right = sum(a == b == name for a, b in zip(wanted, given, strict=True))
        precision, recall = right / max(given.count(name), 1), right / wanted.count(name)
        scores.append(2 * precision * recall / (precision + recall) if right else 0)
    return 100 * sum(scores) / len(scores)


def test_accuracy_and_f1_of_the_whole_and_of_each_speaker():
    wanted, given = noisy_labels(1, 0.3)
    speakers = ["ann" if name in ("yes", "1") else "bob" for name in wanted]
    found = artifact("found", "classify", label=wanted, output=given, speaker=speakers)
    assert list(score(found)[0].scores) == ["accuracy"]
    [report] = score(found, metrics=["accuracy", "f1"], by=["speaker"])
    assert report["accuracy"] == pytest.approx(sum(map(str.__eq__, wanted, given)) / 3)
    assert report["f1"] == pytest.approx(macro_f1(wanted, given))
    assert report["f1"] == corpus_score("f1", given, wanted)
    anns = [
        [n for n, s in zip(own, speakers, strict=True) if s == "ann"] for own in (wanted, given)
    ]
    assert report.scores["f1"].by["speaker"]["ann"].score == pytest.approx(macro_f1(*anns))


def test_labels_are_gated_against_a_saved_baseline():
    wanted, good = noisy_labels(1, 0.05)
    score(write("good", good), write("ref", wanted), metrics=["accuracy", "f1"], save_baseline="b")
    [report] = score(write("bad", noisy_labels(2, 0.5)[1]), "ref", baseline="b")
    assert report.regressions == ["accuracy", "f1"]
    assert score("good", "ref", baseline="b", gates=[Gate("min", "accuracy", 90)])[0].passed


def test_labels_in_jsonl_are_names_even_as_numbers():
    rows = rows_of({"label": [1, 1, 0, 0], "prediction": [1, "1", "0", "00"]})
    assert score(write("found.jsonl", map(json.dumps, rows)))[0]["accuracy"] == 75


def test_f1_refuses_text_that_is_no_labels():
    lines = write("lines", [f"line {n}" for n in range(1001)])
    with pytest.raises(S2SError, match="up to 1,000 labels"):
        score(lines, lines, metrics=["f1"])


def test_the_confusion_table_keeps_labels_whole_and_as_text(s2s):
    odd = "<b>a|b</b>"
    found = artifact("f", "classify", label=["go on", "go on", odd], output=["go on", odd, odd])
    [report] = score(found, confusions=5, examples=1)
    assert report.matrix == {"go on": {"go on": 1, odd: 1}, odd: {odd: 1}}
    assert [(c.reference, c.output, c.count) for c in report.confusions] == [("go on", odd, 1)]
    assert "<b>" not in as_html([report])
    assert "| `reference` | `<b>a\\|b</b>` | `go on` |" in as_markdown([report])
    lines = s2s("score", found, "--confusions", 5).stdout.splitlines()
    assert [line.split() for line in lines[-2:]] == [[odd, "1", "."], ["go", "on", "1", "1"]]


def test_speech_is_scored_without_case_and_punctuation(caplog):
    found = artifact("found", "asr", text=SAID, output=WRITTEN, speaker=["ann", "ann", "bob"])
    [report] = score(found, by=["speaker"])
    assert list(report.scores) == ["wer", "cer"] and not caplog.text
    assert report["wer"] == pytest.approx(100 / 12)
    assert report["wer"] == corpus_score("wer", WRITTEN, SAID, task="asr")
    assert "case:lc|norm:basic" in report.scores["wer"].signature
    assert [part.score for part in report.scores["wer"].by["speaker"].values()] == [0, 25]
    rows = rows_of({"text": SAID, "output": WRITTEN, "duration": [1, 2, 3]})
    assert score(write("found.jsonl", map(json.dumps, rows)))[0]["wer"] == report["wer"]
    assert score(found, normalize="whitespace")[0]["wer"] == 100 * jiwer.wer(SAID, WRITTEN)


def test_sides_that_are_written_in_unlike_ways_are_warned_of(caplog):
    files = write("hyp", WRITTEN), write("ref", SAID)
    score(*files, metrics=["wer"], normalize="basic")
    assert not caplog.text
    assert score(*files, metrics=["wer"])[0]["wer"] == 100
    assert "its case is unlike" in caplog.text and "--normalize basic" in caplog.text
    score(artifact("found", "asr", text=["TWO DOGS"], output=["2 dogs"]))
    assert "has digits in 1 of 1 rows" in caplog.text


def test_rows_that_could_not_be_read_count_as_empty_and_are_reported(caplog):
    errors = [None, "holds no audio", None]
    found = artifact("found", "asr", text=SAID, output=[SAID[0], "", SAID[2]], error=errors)
    assert score(found)[0].scores["wer"].counts["deletions"] == 2
    assert "found:2: holds no audio; 1 of 3 rows could not be decoded" in caplog.text


def test_a_dataset_of_audio_gives_references_by_id_alone():
    data = artifact("data", "asr", "dataset", text=SAID, audio=[b"\xff\xfe"] * 3)
    found = artifact("found", "asr", id=["u2", "u1", "u0"], output=WRITTEN[::-1])
    [report] = score(found, data, examples=3)
    assert report["wer"] == pytest.approx(100 / 12) and "two" in as_html([report])
    assert score(write("lines", WRITTEN), data)[0]["wer"] == report["wer"]
    with pytest.raises(S2SError, match="lacks 3 of the ids"):
        score(artifact("other", "asr", id=["a", "b", "c"], output=SAID), data)
