"""N-gram models through the stages: training, decoding, scoring and converting."""

import json
import logging
import math
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from kenlm_peer import kenlm_scores

import s2s as api
from s2s import S2SError
from s2s.convert import arpa as arpa_import
from s2s.stages.inspect import rows
from s2s.stages.train_ngram import train_ngram
from s2s.store.cache import cache_folder
from s2s.store.lines import read_lines
from s2s.text.tokenizer import Tokenizer

TRAIN = [
    *["the dog runs", "the dog sees the cat", "a cat sees a <unk>", "the dog runs home"] * 2,
    *["a <s> tag ends in </s>", "say \\<s> or <UNK>", "ein\u00a0Wort  und\tmehr", "the cat runs"],
]
TEST = ["the cat sees the dog", "a zebra sees a <unk> gnu", "the cat sees the dog", "a </s> tag"]


def prepared(folder):
    for name, lines in (("train", TRAIN), ("test", TEST)):
        Path(folder, name).write_text("\n".join(lines))
    splits = {"train": folder / "train", "valid": folder / "test", "test": folder / "test"}
    return api.prepare("lm", **splits, output=folder / "data")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("ngram"))


@pytest.fixture(scope="module")
def model(dataset):
    return train_ngram(dataset, {"order": 3}, dataset.path.parent / "model")


@pytest.fixture(autouse=True)
def own_imports(model, tmp_path, monkeypatch):
    """Imported files are kept apart from the user's, and the compiled kernels are shared."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "kernels").symlink_to(cache_folder().absolute() / "kernels")
    monkeypatch.setenv("S2S_CACHE", str(tmp_path / "cache"))


def log_probs(model, lines):
    return [line.log_prob for line in api.load(model).score(lines)]


def exported(model):
    return api.convert(model, to="arpa").path / "model.arpa"


def kenlm_log_probs(path, lines):
    return [sum(each) * math.log(10) for each in kenlm_scores(path, list(map(" ".join, lines)))]


def test_the_penn_treebank_5_gram_has_the_published_perplexity(data):
    files = {split: data / "ptb" / f"ptb.{split}.txt.xz" for split in ("train", "valid", "test")}
    model = train_ngram(api.prepare("lm", **files), {})
    [report] = api.score(hypotheses := api.decode(model))
    assert report["perplexity"] == pytest.approx(141, rel=0.02)
    assert "context:line" in report.scores["perplexity"].signature
    assert not any(row["unknown_words"] for row in rows(hypotheses))
    lines = [line.split() for line in read_lines(files["test"])]
    expected = kenlm_log_probs(exported(model), lines)
    assert [row["log_prob"] for row in rows(hypotheses)] == pytest.approx(expected, abs=1e-4)


def test_unknown_words_are_scored_as_unk_and_counted(model, caplog):
    found = list(rows(api.decode(model)))
    assert [row["unknown_words"] for row in found] == [0, 2, 0, 0]
    assert "2 of 19 words (10.5%) are unknown to the model" in caplog.text
    assert "'zebra' 'gnu'" in caplog.text
    assert model.manifest.details["valid"]["unknown_words"] == 2
    assert found[0]["log_prob"] == found[2]["log_prob"]
    assert [found[1]["log_prob"]] == log_probs(model, ["a <unk> sees a <UNK> <unk>"])
    api.load(model).decode("THE DOG")
    assert "2 of 2 words" in caplog.text and "most of them in lower case" in caplog.text


def test_markers_in_text_are_ordinary_words_through_arpa_and_back(model):
    lines = ["a <s> tag ends in </s>", "say \\<s>", "ein\u00a0Wort und zebra", ""]
    spelt = ["a \\<s> tag ends in \\</s>", "say \\\\<s>", *lines[2:]]
    ours, arpa = log_probs(model, lines), exported(model)
    split = [[word for word in line.split(" ") if word] for line in spelt]
    assert ours == pytest.approx(kenlm_log_probs(arpa, split), abs=1e-4)
    assert log_probs(arpa, lines) == ours
    assert api.load(arpa).decode("tag ends", beam=1) == " in </s>"


@pytest.mark.parametrize("type", ["bpe", "char"])
def test_subwords(dataset, type, caplog):
    model = train_ngram(api.tokenize(dataset, type=type), {"order": 6})
    tokenizer, lines = Tokenizer.load(model.path), ["the dog runs", "zèbre <s>"]
    pieces = [[tokenizer.vocabulary()[id_] for id_ in ids] for ids in tokenizer.encode(lines)]
    arpa = exported(model)
    assert log_probs(model, lines) == pytest.approx(kenlm_log_probs(arpa, pieces), abs=1e-3)
    assert "unknown" not in caplog.text and (arpa.parent / "tokenizer").is_dir()
    assert api.load(model).decode("a cat sees a", beam=1) == " <unk>"


def test_a_word_tokenizer_limits_the_words_only_if_it_was_given_a_size(dataset, model, caplog):
    same = train_ngram(api.tokenize(dataset, type="word"), {"order": 3})
    assert same.manifest.digest == model.manifest.digest
    whole = api.tokenize(dataset, type="word", vocab_size=1000).manifest.details["tokenizer"]
    fewer = api.tokenize(dataset, type="word", vocab_size=whole["vocab_size"] - 8)
    limited = train_ngram(fewer, {"order": 3}).manifest.details["ngrams"]["1-grams"]
    assert limited < model.manifest.details["ngrams"]["1-grams"]
    assert "training words are not in the tokenizer's vocabulary" in caplog.text
    more = api.tokenize(api.prepare("lm", test=dataset.path.parent / "train"), like=fewer)
    merged = train_ngram(api.merge(fewer, more), {"order": 3})
    assert merged.manifest.details["ngrams"]["1-grams"] == limited


def test_its_words_can_tokenize_other_text(model, caplog):
    data = api.tokenize(api.prepare("lm", train=model.path.parent / "test", held_out=0), like=model)
    counts = data.manifest.details["splits"]["train"]
    assert (counts["rows_with_unk"], counts["unknown_words"]) == (1, ["zebra", "gnu"])
    assert "1 rows hold words that this tokenizer lacks" in caplog.text
    other = train_ngram(data, {"order": 2})
    assert "2 training words are not in the tokenizer's vocabulary" in caplog.text
    assert Tokenizer.load(other.path).digest == Tokenizer.load(model.path).digest


def test_the_search_finds_the_likeliest_continuation(model):
    loaded, prompts = api.load(model), ["the", "a cat", "the dog sees"]
    words = [word for word in loaded.task.tokenizer.vocabulary() if "s>" not in word]
    endings = [f" {' '.join(some)}" for n in (1, 2) for some in product(words, repeat=n)]
    found = loaded.search(prompts, beam=50, max_length=3, length_penalty=0)
    for prompt, output in zip(prompts, found, strict=True):
        totals = log_probs(model, [prompt + ending for ending in endings])
        assert output.text == endings[totals.index(max(totals))]
        own = loaded.score(prompt, confidence=True).tokens[:-1]
        assert output.log_prob + sum(t.log_prob for t in own) == pytest.approx(max(totals))


def test_samples_follow_the_model(model):
    loaded = api.load(model)
    draws = loaded.search("the", sample=True, n_best=1000, min_length=0, max_length=1).n_best
    share = sum(draw.text == " dog" for draw in draws) / len(draws)
    expected = loaded.score("the dog", confidence=True).tokens[1].probability
    assert share == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("network", [False, True])
def test_an_ensemble_interpolates(dataset, model, network):
    if network:
        data, settings = api.tokenize(dataset, like=model), {"model.width": 16, "model.hidden": 32}
        other = api.train(data, model="lstm", settings=settings, max_steps=1)
    else:
        other = train_ngram(dataset, {"order": 1})
    each = [api.load(it).score(TEST[1], confidence=True).tokens for it in (model, other)]
    expected = sum(
        math.log((a.probability + b.probability) / 2) for a, b in zip(*each, strict=True)
    )
    assert api.load(model, ensemble=[other]).score(TEST[1]).log_prob == pytest.approx(expected)


def test_it_is_made_once_and_replaced_for_other_settings(dataset, caplog):
    caplog.set_level(logging.INFO, "s2s")
    first = train_ngram(dataset, {"order": "3", "prune": "0,0,1"}, "model")
    assert train_ngram(dataset, {"order": 3, "prune": [0, 0, 1]}, "model") == first
    assert "up to date" in caplog.text
    assert len(train_ngram(dataset, {"order": 20}, "model").manifest.details["ngrams"]) == 8
    assert "the model is of order 8" in caplog.text
    assert api.inspect("model").options["model.order"] == 20


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"order": 0}, "model.order=0"),
        ({"order": 33}, "less than or equal to 32"),
        ({"oder": 3}, "did you mean 'model.order'"),
        ({"prune": "1"}, "start at 0"),
        ({"prune": "0,2,1"}, "never fall"),
        ({"prune": "0,x"}, "model.prune=x"),
    ],
)
def test_bad_settings(dataset, shape, message):
    with pytest.raises(S2SError, match=message):
        train_ngram(dataset, shape)


def test_what_it_cannot_do_is_refused(dataset, model, digits):
    with pytest.raises(S2SError, match="no weights to average"):
        api.average(model, best=2)
    with pytest.raises(S2SError, match="scores each line apart"):
        api.load(model).score("the dog", context="running")
    with pytest.raises(S2SError, match="cannot be trained further"):
        api.train(api.tokenize(dataset), model=model, max_steps=1)
    with pytest.raises(S2SError, match="prepare lm"):
        train_ngram(digits, {})


def test_an_arpa_file_is_a_model_and_is_imported_again_when_it_changes(model, s2s, tmp_path):
    arpa = tmp_path / "no suffix"
    arpa.write_text(text := exported(model).read_text())
    done = s2s("decode", arpa, "--score", "--to", "jsonl", stdin="the zebra\n")
    assert json.loads(done.stdout)["unknown_words"] == 1 and "'zebra'" in done.stderr
    assert [json.loads(done.stdout)["log_prob"]] == log_probs(model, ["the zebra"])
    arpa.write_text(text.replace("dog", "fox"))
    assert log_probs(arpa, ["the fox"]) == log_probs(model, ["the dog"])
    arpa.write_text(text[: text.index("\\3-grams")])
    assert "the file is cut short" in s2s("convert", arpa, code=2).stderr


def test_an_arpa_file_is_imported_again_by_a_newer_importer(model, monkeypatch):
    first = api.convert(file := exported(model)).manifest.identity
    monkeypatch.setattr(arpa_import, "REVISION", arpa_import.REVISION + 1)
    assert api.convert(file).manifest.identity != first


def test_training_and_converting_need_no_torch(dataset):
    program = f"""
import sys, s2s
from s2s.stages.train_ngram import Artifact, train_ngram
export = s2s.convert(train_ngram(Artifact.open({str(dataset)!r}), {{}}), to="arpa")
s2s.convert(export.path / "model.arpa", output="again")
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
