"""Distillation and back-translation, with the real commands."""

import gzip
from pathlib import Path

from recipes import BRIEF, STAGES, make, pairs, printed, write_corpus

from s2s.stages.inspect import inspect, rows


def test_a_student_learns_from_the_teachers_outputs_and_is_tested_on_references(digits, trained):
    Path("corpus").mkdir()
    for name, split in [("train", "valid"), ("val", "test"), ("test_2016_flickr", "test")]:
        for lang, spell in [
            ("nb", lambda row: row["source"]),
            ("en", lambda row: row["target"][1:]),
        ]:
            text = "".join(spell(row) + "\n" for row in rows(digits, split))
            Path(f"corpus/{name}.{lang}.gz").write_bytes(gzip.compress(text.encode()))
    settings = ["DATA=corpus", "SRC=nb", "TGT=en", f"TEACHER={trained}", *BRIEF]
    assert make(*settings, "distill")[0] == ["prepare", "decode", *STAGES]
    assert pairs("student-prepare", "train") == pairs("teacher-decode", "train", "output")
    assert pairs("student-prepare", "train") != pairs("prepare", "train")
    for split in ("valid", "test"):
        assert pairs("student-prepare", split) == pairs("prepare", split)
    assert (
        inspect(printed("student-tokenize")).details["tokenizer"]
        == digits.manifest.details["tokenizer"]
    )
    assert "tok:13a" in printed("student-score")
    make(*settings, "distill", "--question")


def test_back_translations_are_sources_beside_the_real_pairs():
    mono = ["eins eins zwei", "fünf vier", "drei"]
    Path("mono.de").write_text("\n".join(mono))
    settings = [write_corpus(), "MODEL=transformer-tiny", "MONO=mono.de", *BRIEF]
    assert make(*settings, "mixed-prepare")[0] == ["prepare", *STAGES[:5], "prepare"]
    real = pairs("prepare", "train")
    assert pairs("reverse-prepare", "train") == [pair[::-1] for pair in real]
    made = [pair[::-1] for pair in pairs("reverse-decode", None, "output")]
    assert [target for _, target in made] == mono
    # A model this young may write what prepare rejects.
    rejected = "rejected" in inspect(printed("mixed-prepare")).splits
    found = pairs("mixed-prepare", "train") + (
        pairs("mixed-prepare", "rejected") if rejected else []
    )
    assert sorted(found) == sorted(real + made)
    assert inspect(printed("mixed-prepare")).details["pairs"] == [["en", "de"]]
    assert pairs("mixed-prepare", "test") == pairs("prepare", "test")
