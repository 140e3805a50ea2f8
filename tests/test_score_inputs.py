"""Files with ids, error rates in detail, breakdowns, and language models' probabilities."""

import json
import math
import random
import re
import shutil
import subprocess
from pathlib import Path

import jiwer
import pyarrow as pa
import pytest

from s2s.errors import S2SError
from s2s.metrics import METRICS
from s2s.metrics.metric import Settings
from s2s.metrics.results import Confusion
from s2s.metrics.scripts import ALPHABETIC
from s2s.stages.score import score
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

IDS = ["ann-1", "ann-2", "bob-1", "bob-2"]
SAID = ["the dog runs off", "the cat sits", "a bird sings", "go"]
HEARD = ["a dog runs off now", "a cat sits", "a sings", ""]
LAYOUTS = {
    "kaldi": lambda id_, text: f"{id_}\t{text}",
    "trn": lambda id_, text: f"{text} ({id_})",
    "jsonl": lambda id_, text: json.dumps({"id": id_, "text": text, "speaker": id_[:3]}),
}


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return name


def keyed(name, texts, order=range(4), layout="kaldi"):
    return write(name, [LAYOUTS[layout](IDS[at], texts[at]) for at in order])


def wer(*arguments, **options):
    return score(*arguments, metrics=["wer"], **options)[0].scores["wer"]


@pytest.mark.parametrize("ours", LAYOUTS)
@pytest.mark.parametrize("theirs", LAYOUTS)
def test_rows_are_joined_by_id(ours, theirs):
    found = wer(keyed("hyp", HEARD, [2, 0, 3, 1], ours), keyed("ref", SAID, layout=theirs))
    peer = jiwer.process_words(SAID, HEARD)
    assert found.score == pytest.approx(100 * peer.wer)
    assert list(found.counts.values()) == [peer.substitutions, peer.deletions, peer.insertions, 11]


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ([0, 1, 2], range(4), "hyp lacks 1 of the ids in ref, such as 'bob-2'"),
        (range(4), [1, 2, 3], "ref lacks 1 of the ids in hyp, such as 'ann-1'"),
        ([0, 1, 2, 1], range(4), "hyp: rows 2 and 4 both have the id 'ann-2'"),
        ([0, 1, 2, 2], [0, 1, 2, 2], "ref: rows 3 and 4 both have"),
    ],
)
def test_missing_and_doubled_ids_are_errors(ours, theirs, message):
    with pytest.raises(S2SError, match=message):
        score(keyed("hyp", HEARD, ours), keyed("ref", SAID, theirs))


def test_ids_on_one_side_only_must_be_stated():
    expected = wer(write("plain", HEARD), write("said", SAID))
    assert list(score(keyed("hyp", HEARD), keyed("ref", SAID))[0].scores) == ["wer"]
    with pytest.raises(S2SError, match="ref seems to have ids"):
        score("plain", "ref")
    assert wer("plain", "ref", ref_format="kaldi") == expected
    assert wer("hyp", "ref", format="lines").counts["reference_length"] == 15
    with pytest.raises(S2SError, match="said has no ids to join by"):
        score(["hyp", keyed("b", HEARD, [1, 0, 2, 3])], "said", format="kaldi", ref_format="lines")


@pytest.mark.parametrize(
    "lines",
    [["3 dogs", "12 cats"], ["1. Go", "2. Stop"], ["2020-01-05", "1999-12-31"], ["{a", "b"]],
)
def test_ordinary_text_is_not_taken_for_ids(lines):
    found = wer(write("text", lines), "text")
    assert found.counts["reference_length"] == len(" ".join(lines).split())


def test_bare_numbers_are_ids_if_they_count_rows_and_otherwise_get_a_warning(caplog):
    counted = write("counted", [f"{number} a dog" for number in range(1, 21)])
    assert wer(counted, counted).counts["reference_length"] == 40
    sparse = write("sparse", [f"{number} a dog" for number in range(1000, 3000, 100)])
    assert wer(sparse, sparse).counts["reference_length"] == 60
    assert "if these are ids, give --format kaldi" in caplog.text


@pytest.mark.parametrize("align", ["levenshtein", "sclite"])
def test_a_row_too_long_to_align_is_refused(align):
    with pytest.raises(S2SError, match="past the limit"):
        score(write("long", ["ab" * 200_000]), "long", metrics=["cer"], align=align)


def test_shards_are_one_system():
    parts = keyed("part.1", HEARD, [3, 0]), keyed("part.2", HEARD, [1, 2])
    assert wer(parts, keyed("ref", SAID), shards=True) == wer(keyed("hyp", HEARD), "ref")
    with pytest.raises(S2SError, match="both have the id"):
        score([*parts, "hyp"], "ref", shards=True)
    with pytest.raises(S2SError, match="has no ids"):
        score(write("plain", HEARD), "ref", shards=True)
    with pytest.raises(S2SError, match="said: has no ids, and --shards"):
        score(parts, write("said", SAID), shards=True, format="kaldi", ref_format="lines")
    whole = [json.dumps({"id": id_, "output": "a", "ref": "a"}) for id_ in IDS]
    parts = write("a.jsonl", whole[::2]), write("b.jsonl", whole[1::2])
    with pytest.raises(S2SError, match="kinds: has no ids, and --shards"):
        score(parts, shards=True, by=[f"kind={write('kinds', 'wxyz')}"])


def records(name, **fields):
    rows = zip(*fields.values(), strict=True)
    return write(name, [json.dumps(dict(zip(fields, row, strict=True))) for row in rows])


def test_a_copy_of_the_reference_is_not_taken_for_the_output():
    ref = records("ref", id=IDS, text=SAID)
    with pytest.raises(S2SError, match="may be in 'transcription'; name"):
        wer(records("hyp", id=IDS, text=SAID, seconds=[1.5] * 4, transcription=HEARD), ref)
    assert wer(records("hyp", id=IDS, text=SAID, seconds=[1.5] * 4), ref).score == 0
    assert wer(records("hyp", id=IDS, output=SAID, note=HEARD), ref).score == 0
    assert wer(records("hyp", id=IDS, text=[*SAID[:3], ""], note=HEARD), ref).score > 0


def test_recordings_joined_by_id_may_lie_in_other_folders():
    here, there = ([f"{mount}{id_}.wav" for id_ in IDS] for mount in ("/mnt/a/", "D:\\data\\"))
    ref = records("ref", id=IDS, text=SAID, audio_filepath=here)
    assert wer(records("hyp", id=IDS, output=SAID, audio_filepath=there), ref).score == 0
    for fields in [{"id": IDS, "audio_filepath": there[::-1]}, {"audio_filepath": there}]:
        with pytest.raises(S2SError, match="differs in its input"):
            wer(records("hyp", output=SAID, **fields), ref)


def test_a_value_in_an_error_stays_on_its_line():
    hyp = records("hyp", output=["a"], target_lang=["\n::error::x"])
    with pytest.raises(S2SError, match=r"\(de, \\u000a::error::x\)"):
        score(hyp, records("ref", text=["a"], target_lang=["de"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenize": "13", "metrics": ["chrf"]}, "--tokenize applies to BLEU"),
        ({"split": "valid"}, "--split chooses"),
        ({"ref_format": "kaldi"}, "--ref-format describes"),
        ({"alpha": 0.05}, "--alpha gates nothing"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(S2SError, match=message):
        score(records("both", output=HEARD, ref=SAID), **options)


def test_jsonl_can_hold_its_own_references():
    expected = wer(write("hyp", HEARD), [write("a", SAID), write("b", SAID[::-1])])
    rows = zip(HEARD, SAID, SAID[::-1], strict=True)
    write("all.jsonl", [json.dumps({"output": h, "references": both}) for h, *both in rows])
    assert wer("all.jsonl") == wer("hyp", "all.jsonl") == expected
    for line, message in [
        ('{"output": null, "references": ["a", "b"]}', "'output' must be a string"),
        ('{"output": "a", "references": ["a"]}', "'references' must be a list of 2"),
        ('{"output": "a', "not a JSON object"),
    ]:
        write("bad.jsonl", [*Path("all.jsonl").read_text().splitlines(), line])
        with pytest.raises(S2SError, match=f"bad.jsonl:5: {message}"):
            score("bad.jsonl")


def test_breakdowns_by_a_field_a_file_and_length():
    keyed("hyp", HEARD), keyed("utt2spk", [id_[:3] for id_ in IDS], [3, 2, 1, 0])
    found = wer("hyp", keyed("ref", SAID), by=["speaker=utt2spk", "length"]).by
    assert found["speaker"]["ann"].score == pytest.approx(100 * jiwer.wer(SAID[:2], HEARD[:2]))
    assert found["speaker"]["bob"].score == pytest.approx(100 * jiwer.wer(SAID[2:], HEARD[2:]))
    assert {size: part.rows for size, part in found["length"].items()} == {"0-10": 4}
    keyed("ref.jsonl", SAID, layout="jsonl")
    assert wer("hyp", "ref.jsonl", by=["speaker", "length"]).by == found
    with pytest.raises(S2SError, match="did you mean 'speaker'"):
        score("hyp", "ref.jsonl", by=["speeker"])
    silent = wer(write("h", "ab"), write("r", ["a", ""]), by=[f"kind={write('k', ['x', ''])}"]).by
    assert {name: part.score for name, part in silent["kind"].items()} == {"unknown": None, "x": 0}


def test_the_commonest_confusions():
    [report] = score(keyed("hyp", HEARD), keyed("ref", SAID), confusions=1, examples=1)
    assert report.confusions == [
        Confusion("the", "a", 2),
        Confusion("bird", "", 1),
        Confusion("", "now", 1),
    ]
    assert [example.id for example in report.examples] == ["bob-2"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unpunctuated", "Um it's well known noise Straße 5 fin हिंदी"),
        ("basic", "um it's well known noise strasse 5 fin हिंदी"),
        ("speech", "um it's well known strasse 5 fin हिंदी"),
        ("speech-en", "it's well known strasse 5 fin हिंदी"),
    ],
)
def test_normalisers(name, expected):
    metric = METRICS["wer"].build(Settings(ALPHABETIC, normalizer=name))
    assert (
        metric.units("Um, it’s 'well-known' [noise] Stra\u00adße ５ ﬁn हिंदी।") == expected.split()
    )
    assert f"|norm:{name}|" in metric.signature


def test_a_normaliser_that_would_do_nothing_or_leave_nothing_is_refused():
    with pytest.raises(S2SError, match="apply to error rates alone"):
        score(write("hyp", ["a"]), "hyp", normalize="basic")
    with pytest.raises(S2SError, match="wer is undefined"):
        wer("hyp", write("ref", ["[noise]"]), normalize="speech")


@pytest.mark.skipif(not shutil.which("sctk"), reason="sclite is not installed (Debian's sctk)")
def test_each_rows_errors_are_sclites():
    draw = random.Random(0)
    sides = [
        [" ".join(draw.choices("abcD", k=draw.randint(0, 12))) for _ in range(500)] for _ in "hr"
    ]
    for name, texts in zip(["hyp.trn", "ref.trn"], sides, strict=True):
        write(name, [f"{text} (s_{number:03})" for number, text in enumerate(texts)])
    command = "sctk sclite -r ref.trn trn -h hyp.trn trn -i spu_id -s -o pra stdout"
    printed = subprocess.check_output(command.split(), text=True)
    expected = [list(map(int, row)) for row in re.findall(r"#I\) \d+ (\d+) (\d+) (\d+)", printed)]
    metric = METRICS["wer"].build(Settings(ALPHABETIC, aligner="sclite"))
    assert metric.statistics(sides[0], list(zip(sides[1])))[:, :3].tolist() == expected
    counts = list(wer("hyp.trn", "ref.trn", align="sclite").counts.values())
    assert counts[:3] == [sum(column) for column in zip(*expected, strict=True)]


def scored(name, texts, log_prob=-6.0, token_count=5, context="line"):
    fields = {"log_prob": log_prob, "token_count": token_count, "context": context}
    return write(name, [json.dumps({"text": text} | fields) for text in texts])


def test_perplexities_and_bits_per_byte(s2s):
    lines = Path(scored("lm", [" ein  Bär\t", ""])).read_text()
    metrics = ["perplexity", "token_perplexity", "bits_per_byte"]
    found = json.loads(s2s("score", "--json", "--metric", *metrics, stdin=lines).stdout)
    expected = [math.exp(12 / 4), math.exp(12 / 10), 12 / math.log(2) / 10]
    assert [own["score"] for own in found.values()] == pytest.approx(expected)
    assert found["perplexity"]["signature"] == "unit:word|eol:yes|context:line"
    [report] = score(scored("zh", ["我爱 北京"]))
    assert list(report.scores) == ["perplexity", "bits_per_byte"]
    assert report["perplexity"] == pytest.approx(math.exp(6 / 5))
    assert report.scores["perplexity"].signature.startswith("unit:char|")


def test_options_for_text_are_refused_with_probabilities():
    for option in ("lowercase", "confusions"):
        with pytest.raises(S2SError, match=f"leave out --{option}"):
            score(scored("lm", SAID), **{option: 1})
    assert score("lm", confusions=None)[0].confusions == []


def test_unknown_words_get_a_warning(caplog):
    fields = {"log_prob": [-6.0] * 4, "token_count": [5] * 4, "context": ["line"] * 4}
    score(records("lm", text=SAID, unknown_words=[0] * 4, **fields))
    assert "unknown" not in caplog.text
    score(records("lm", id=IDS, text=SAID, unknown_words=[2, 0, 1, 0], **fields))
    assert "lm: 3 of 11 words are unknown" in caplog.text
    score(scored("spelt", SAID), save_baseline="saved")
    for baseline in ("spelt", "saved"):
        with pytest.raises(S2SError, match=f"lm has 3 unknown words and {baseline} has 0"):
            score("lm", baseline=baseline)
    assert len(score(["lm", "spelt"])) == 2


def test_an_artifact_of_scored_lines_equals_its_jsonl(caplog):
    def fill(draft):
        draft.details["context"] = "running"
        with ShardWriter(draft, "test") as writer:
            columns = {"id": IDS, "text": SAID, "log_prob": [-6.0] * 4, "token_count": [5] * 4}
            writer.write(pa.record_batch(columns | {"unknown_words": [1] * 4}))

    artifact = publish(Recipe("decode", 1, "hypotheses", "lm"), "decoded", fill)
    assert score(artifact)[0].scores == score(scored("lm", SAID, context="running"))[0].scores
    assert "decoded: 4 of 11 words are unknown" in caplog.text


def test_language_models_are_gated_and_unlike_ones_refused():
    texts = SAID * 5
    score(scored("old", texts), save_baseline="saved")
    scored("new", texts, -6.5, token_count=7)
    for baseline in ("old", "saved"):
        [report] = score("new", baseline=baseline, examples=1)
        assert report.regressions == ["perplexity", "bits_per_byte"]
        with pytest.raises(S2SError, match="context:running"):
            score(scored("running", texts, context="running"), baseline=baseline)
        with pytest.raises(S2SError, match="references"):
            score(scored("other", texts[::-1]), baseline=baseline)
    with pytest.raises(S2SError, match="number of tokens"):
        score("new", baseline="old", metrics=["token_perplexity"])
    with pytest.raises(S2SError, match="no text for bleu"):
        score("new", metrics=["bleu"])


@pytest.mark.parametrize(
    "field",
    [
        {"log_prob": math.nan},
        {"log_prob": -math.inf},
        {"log_prob": 3},
        {"token_count": 0},
        {"context": None},
    ],
)
def test_impossible_probabilities_are_refused(field):
    with pytest.raises(S2SError, match=f"lm:1: {next(iter(field))} is"):
        score(scored("lm", SAID, **field))
