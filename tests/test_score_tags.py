"""Entities, and the scores of tags."""

import json
import random
from pathlib import Path

import pytest

from s2s import prepare
from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.stages.score import score
from s2s.text.entities import SCHEMES, Entity, entities, scheme_of, tags_of

WORDS = ["Ann Lee left Rome", "in May"]
WANTED = ["B-PER I-PER O B-LOC", "O O"]
GIVEN = ["B-PER O O B-LOC", "B-ORG I-ORG"]


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def conll(name, *columns):
    sentences = (zip(*map(str.split, row), strict=True) for row in zip(*columns, strict=True))
    return write(name, ["".join(f"{' '.join(word)}\n" for word in own) for own in sentences])


def noisy(prefixes, wrong, seed=1):
    """Tags in any order, so that most sequences are ill formed."""
    tags = ["O", "O", *(f"{p}-{kind}" for p in prefixes for kind in ("PER", "creative-work"))]
    draw, spoil = random.Random(0), random.Random(seed)
    wanted = [draw.choices(tags, k=draw.randint(1, 9)) for _ in range(200)]
    given = [
        [spoil.choice([*tags, "B-NEW"]) if spoil.random() < wrong else tag for tag in row]
        for row in wanted
    ]
    return [[" ".join(row) for row in side] for side in (given, wanted)]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_entities_survive_every_scheme(scheme):
    found = [Entity("A", 0, 1), Entity("A", 1, 4), Entity("B-C", 5, 7)]
    tags = tags_of(found, 8, scheme)
    assert (entities(tags), scheme_of(tags)) == (found, scheme)


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "BMES", "BILU"])
def test_scores_equal_seqevals(prefixes):
    peer = pytest.importorskip("seqeval.metrics")
    given, wanted = noisy(prefixes, 0.2)
    known = {"M": "I", "L": "E", "U": "S"}  # Its default mode knows only BIOES.
    sides = [
        [[known.get(tag[0], tag[0]) + tag[1:] for tag in row.split()] for row in side]
        for side in (wanted, given)
    ]
    names = ["f1", "precision", "recall", "accuracy"]
    [report] = score(write("hyp", given), write("ref", wanted), metrics=names)
    for name in names:
        theirs = 100 * getattr(peer, f"{name}_score")(*sides)
        assert report[name] == pytest.approx(theirs, abs=1e-9)
        assert corpus_score(name, given, wanted, task="tag") == report[name]
    table = peer.classification_report(*sides, output_dict=True, zero_division=0)
    for kind in ("PER", "creative-work"):
        part = report.scores["f1"].types[kind]
        assert part.score == pytest.approx(100 * table[kind]["f1-score"])
        assert part.rows == table[kind]["support"]


def test_every_form_of_file_scores_alike():
    records = [{"tags": a.split(), "output": b} for a, b in zip(WANTED, GIVEN, strict=True)]
    reference = conll("ref.tsv", WORDS, WANTED)
    for files in [
        (write("hyp", GIVEN), write("ref", WANTED)),
        (conll("hyp.txt", WORDS, GIVEN), reference),
        (conll("column", GIVEN), prepare("tag", test=reference)),
        (conll("both", WORDS, WANTED, GIVEN),),
        (write("both.jsonl", map(json.dumps, records)),),
    ]:
        [report] = score(*files)
        found = {name: round(own.score) for name, own in report.scores.items()}
        assert found == {"f1": 40, "precision": 33, "recall": 50}
        assert report.scores["f1"].signature.startswith("unit:entity|")


def test_unlike_rows_are_refused():
    with pytest.raises(S2SError, match="hyp: row 2 has 1 tags, but its reference has 2"):
        score(write("hyp", [GIVEN[0], "O"]), write("ref", WANTED))
    with pytest.raises(S2SError, match="ref: row 2 has no reference"):
        score(write("hyp", GIVEN), write("ref", [WANTED[0], ""]))
    with pytest.raises(S2SError, match=r"row 2 of .* differs in its input"):
        score(conll("a", [WORDS[0], "in June"], GIVEN), conll("b", WORDS, WANTED))


def test_parts_of_speech_are_scored_by_the_word():
    [report] = score(write("hyp", ["CD M M NN"]), write("ref", ["CD M NN NN"]), task="tag")
    assert (report["f1"], report.scores["f1"].signature[:9]) == (75, "unit:word")


def test_a_drop_fails_the_gate_and_types_have_a_table(s2s):
    (good, wanted), (bad, _) = noisy("BI", 0.05), noisy("BI", 0.3, seed=2)
    score(write("old", good), write("ref", wanted), save_baseline="saved")
    table = s2s("score", write("new", bad), "--ref", "ref", "--baseline", "saved", code=1).stdout
    assert all(word in table for word in ("regression", "creative-work", "(other)", "f1 change"))


def test_labels_have_macro_f1_and_their_table_unasked(s2s):
    pairs = [("a", "a"), ("a", "b"), ("b", "b"), ("b", "b")]
    write("out.jsonl", [json.dumps({"text": "x", "label": a, "output": b}) for a, b in pairs])
    found = json.loads(s2s("score", "out.jsonl", "--json").stdout)
    assert found["accuracy"]["matrix"] == {"a": {"a": 1, "b": 1}, "b": {"b": 2}}
    assert found["f1"]["score"] == pytest.approx(100 * (2 / 3 + 4 / 5) / 2)
