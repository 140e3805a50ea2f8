"""What prepare, tokenize, merge and inspect do with audio, whatever its layout."""

import json
import logging
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from sound_files import encoded, put, tone
from speech_corpora import clip, packed, stored, table

from s2s import S2SError, clean, merge, prepare, tokenize
from s2s.corpora.speech import fetching, stores
from s2s.corpora.speech.held_out import hold_out
from s2s.stages.inspect import rows
from s2s.stages.inspect_page import inspect_page
from s2s.store import shards
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter, read_table, split_sizes
from s2s.text.speech import learn_for_speech
from s2s.text.tokenizer import Conventions, Tokenizer


@pytest.fixture(autouse=True)
def everything_is_logged(caplog):
    caplog.set_level(logging.INFO, "s2s")


def test_bad_rows_are_listed_and_too_many_fail():
    path = table("a.tsv", ["a", "b", "c", "d", "e", " ", "g"])
    Path("clips/0.wav").unlink()
    for number, content in enumerate([b"", encoded(tone())[:44], tone(0.04), b"junk" * 99], 1):
        put(f"clips/{number}.wav", content)
    with pytest.raises(S2SError, match=r"over the limit of 10%.*--max-rejected\nsuch as clips/0"):
        prepare("asr", train=path)
    with pytest.raises(S2SError, match=r"6 of 7 rows .*\(3 unreadable, 1 missing"):
        prepare("asr", train=path, max_rejected=50)
    dataset = prepare("asr", train=path, max_rejected=90)
    assert stored(dataset, "train", "id", "text") == [("a:7", "g")]
    assert [reason[:22] for reason in stored(dataset, "rejected", "reason")] == [
        "missing: no such file ",
        "unreadable: is empty",
        "unreadable: holds a he",
        "too short: 40 ms",
        "unreadable: not audio ",
        "no text",
    ]


def test_a_test_clip_may_be_silent():
    assert stored(prepare("asr", test=table("a.tsv", ["a", ""])), "test", "text") == ["a", ""]


def test_identity_is_the_content_of_the_audio(monkeypatch):
    monkeypatch.setenv("S2S_CACHE", "cache")
    path = table("a.tsv", ["a", "b"])
    first = prepare("asr", test=path)
    put("clips/1.wav", clip(9))
    monkeypatch.setattr(stores, "_SETTLED_NS", -(10**9))
    second = prepare("asr", test=path)
    assert stored(second, "test", "samples")[1] == clip(9).tolist()
    shutil.copytree("clips", "copy/clips")
    assert prepare("asr", test=shutil.copy(path, "copy")).path == second.path != first.path
    tar = packed("a.tar", "clips", path)
    third = prepare("asr", test=tar)
    monkeypatch.setattr(stores, "hash_file", None)
    monkeypatch.setattr("tarfile.open", None)
    assert [prepare("asr", test=it).path for it in (path, tar)] == [second.path, third.path]


def test_shards_are_bounded_by_bytes(monkeypatch):
    monkeypatch.setattr(fetching, "BATCH_BYTES", 8000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 8000)
    dataset = prepare("asr", test=table("a.tsv", "abcde"))
    assert [entry.rows for entry in dataset.manifest.files.values()] == [2, 2, 1]
    assert stored(dataset, "test", "samples") == [clip(number).tolist() for number in range(5)]


def test_whole_speakers_are_held_out_unless_they_are_few(caplog):
    dataset = prepare("asr", train=table("a.tsv", ["a"] * 40, [f"s{n}" for n in range(20)]))
    speakers = [set(stored(dataset, it, "speaker")) for it in ("train", "valid", "test")]
    assert list(map(len, speakers)) == [18, 1, 1]
    assert len(set.union(*speakers)) == 20
    assert "36 train (4 s, 18 speakers)" in caplog.text
    few = prepare("classify", train=table("b.tsv", "xxxyyyzzzz" * 4, "abcde", "label"))
    assert stored(few, "valid", "label").count("x") == 1
    assert Counter(stored(few, "test", "label")) == dict.fromkeys("xyz", 1)
    assert "voices that training has heard" in caplog.text


def held(speakers, recordings=None, labels=None):
    clips = [str(number) for number in range(len(speakers))]
    columns = {"audio": clips, "speaker": speakers} | ({"label": labels} if labels else {})
    found = hold_out(pa.table(columns), recordings or clips, ["valid"], None)
    return found.by, found.splits["valid"].holds(found.units).mean()


def test_the_unit_and_the_size_of_what_is_held_out():
    many = [f"s{number % 74}" for number in range(948)]
    assert held(many) == ("speaker", pytest.approx(0.065, abs=0.016))
    assert held([""] * 948, many) == ("recording", pytest.approx(0.065, abs=0.016))
    assert held(list("abcde" * 200)) == ("clip", 0.05)
    assert held(many, labels=many)[0] == "clip"  # To tell speakers apart, it must hear them all.


def test_what_train_and_test_share_is_reported(caplog):
    splits = {"train": table("a.tsv", "abc", "xy"), "test": table("b.tsv", "cd", "xz", first=2)}
    prepare("asr", **splits, held_out=0)
    assert "1 of 2 test speakers also in train" in caplog.text
    assert "1 of 2 test utterances also in train" in caplog.text
    dropped = prepare("asr", **splits, held_out=0, drop_overlap=True)
    assert stored(dropped, "train", "text") == ["a", "b"]


def decoded(dataset, outputs):
    def write(draft):
        found = read_table(dataset, "test").drop_columns("audio").append_column("output", [outputs])
        with ShardWriter(draft, "test") as writer:
            writer.write(found.to_batches()[0])

    return publish(Recipe("decode", 1, "hypotheses", "asr", {}, {"dataset": dataset}), None, write)


def test_hypotheses_and_datasets_are_corpora():
    real = prepare("asr", train=table("a.tsv", ["one", "two"], "xy"), held_out=0)
    bare = prepare("asr", test=[put(f"new/{number}.wav", clip(number)) for number in (5, 6)])
    guesses = decoded(bare, ["five", "six"])
    both = prepare("asr", train=[real, guesses], held_out=0)
    assert stored(both, "train", "text", "speaker", "samples") == [
        (text, speaker, clip(number).tolist())
        for text, speaker, number in [
            ("one", "x", 0),
            ("two", "y", 1),
            ("five", "", 5),
            ("six", "", 6),
        ]
    ]
    text = prepare("lm", train=both, held_out=0)
    assert read_table(text, "train")["text"].to_pylist() == ["one", "two", "five", "six"]
    shutil.rmtree(bare)
    with pytest.raises(S2SError, match="its dataset is no longer at"):
        prepare("asr", train=guesses, output="again")


def test_merge_inspect_and_clean():
    test = table("test.tsv", "a", "z", first=9)
    first = tokenize(prepare("asr", train=table("a.tsv", "ab", "x"), test=test, held_out=0))
    second = prepare("asr", train=table("b.tsv", "ba", "yz", first=2), test=test, held_out=0)
    whole = merge(first, tokenize(second, like=first), output="whole")
    assert stored(whole, "train", "samples") == [clip(number).tolist() for number in range(4)]
    splits = whole.manifest.details["splits"]
    assert (splits["train"]["seconds"], splits["train"]["speakers"]) == (0.5, 3)
    assert (splits["test"]["rows"], splits["test"]["speakers_in_train"]) == (1, 1)
    assert tokenize(whole).manifest.details["sample_rates"] == [16_000]
    assert json.loads(json.dumps(next(rows(whole))))["audio_bytes"] == 4044
    assert "RIFF" not in inspect_page(whole)
    clean(older_than=0, delete=True)
    assert first.path.exists()


def prose(words):
    draw = random.Random(0)
    return ["".join(draw.choices("etaoinshrdlu   ", k=60)) for _ in range(words // 10)]


@pytest.mark.parametrize(
    ("hours", "size", "type", "ids"),
    [
        (3, None, "char", 273),
        (20, None, "bpe", 448),
        (900, None, "bpe", 1024),
        (3, 128, "bpe", 128),
    ],
)
def test_the_vocabulary_suits_the_hours(hours, size, type, ids):
    tokenizer = learn_for_speech(prose(5000), hours, None, size)
    assert (tokenizer.type, tokenizer.vocab_size) == (type, ids)
    assert tokenizer.decode(tokenizer.encode([" the  \tsun "])) == ["the sun"]


def test_few_words_each_get_a_piece():
    tokenizer = learn_for_speech(["yes no"] * 99 + ["perhaps"], 1, None, None)
    assert len(tokenizer.encode(["perhaps  yes"])[0]) == 2
    with pytest.raises(S2SError, match=r"minimum for this text is 17 \(13 characters and 4"):
        learn_for_speech(prose(100), 1, None, 10)


@pytest.fixture
def capitals():
    letters = list(enumerate(" 'ABCDEFGHIJKLMNOPQRSTUVWXYZ", 4))
    files = {"alphabet.json": json.dumps({"letters": letters, "unknown": 3}).encode()}
    conventions = Conventions(32, 1, 2, [], [], unknown_id=3, silent=[0, 1, 2, 3])
    tokenizer = Tokenizer("alphabet", files, conventions=conventions)
    return publish(Recipe("convert", 1, "model", "asr"), "m", lambda it: tokenizer.save(it.folder))


def test_transcripts_are_fitted_to_an_alphabet(capitals, caplog):
    texts = ["It\u2019s  well-known, sir!", "room 101", "a %"]
    raw = prepare(
        "asr", train=table("a.tsv", texts), test=table("b.tsv", ["b 2"], first=5), held_out=0
    )
    with pytest.raises(S2SError, match=r"2 of 3 rows .*\nsuch as a:2: unknown characters: '1' '0'"):
        tokenize(raw, like=capitals)
    dataset = tokenize(raw, like=capitals, max_rejected=70)
    decode = Tokenizer.load(dataset.path).decode
    assert stored(dataset, "train", "text") == texts[:1]
    assert decode(stored(dataset, "train", "text_ids")) == ["IT'S WELL KNOWN SIR"]
    assert stored(dataset, "test", "text", "text_ids") == [("b 2", [7, 2])]
    assert split_sizes(dataset)["rejected"] == 2
    assert dataset.manifest.details["splits"]["train"]["seconds"] == 0.125
    assert "dropped 3 punctuation marks" in caplog.text
    assert "test: 1 rows hold characters" in caplog.text


def test_a_learnt_tokenizer_keeps_its_case_too():
    first = tokenize(prepare("asr", train=table("a.tsv", ["YES", "NO"]), held_out=0))
    second = tokenize(prepare("asr", test=table("b.tsv", ["yes", "No"])), like=first)
    assert stored(second, "test", "text_ids") == stored(first, "train", "text_ids")
    assert "features" not in first.manifest.details


def test_labels_are_names_and_unseen_ones_are_reported(caplog, capitals):
    paths = table("a.tsv", "110", column="label"), table("b.tsv", "02", column="label", first=3)
    for number in range(5):
        put(f"clips/{number}.wav", encoded(clip(number), rate=8000))
    raw = prepare("classify", train=paths[0], test=paths[1], held_out=0)
    dataset = tokenize(raw)
    assert stored(dataset, "train", "label_ids") == [[1], [1], [0]]
    assert stored(dataset, "test", "label_ids") == [[0], [2]]
    assert "will count as errors: '2'" in caplog.text
    assert dataset.manifest.details["features"] == {"sample_rate": 8000, "bands": 40}
    for options in ({"vocab_size": 9}, {"like": capitals}):
        with pytest.raises(S2SError, match="leave out"):
            tokenize(raw, **options)


def test_the_commands_pipe(s2s):
    tar = packed("a.tgz", table("a.tsv", "abc"), "clips")
    raw = s2s("prepare", "asr", "--train", "-", "--held-out", 0, stdin=Path(tar).read_bytes())
    assert [row["text"] for row in rows(raw.stdout.strip())] == list("abc")
    script = "import s2s, sys; s2s.tokenize(s2s.prepare('asr', train='a.tsv')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert {b"torch", b"av"}.isdisjoint(loaded.stdout.split())


def test_options_of_other_tasks_are_refused():
    with pytest.raises(S2SError, match="--langs does not apply to asr"):
        prepare("asr", train="a.tsv", langs="en-de")
    with pytest.raises(S2SError, match="--channel does not apply to lm"):
        prepare("lm", train="a.txt", channel=0)
