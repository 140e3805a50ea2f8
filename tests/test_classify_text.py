"""Classifying text, from a table to labels."""

import json

import pytest
import torch
from labelled import FILLER, learn, pairs, reviews, scored

import s2s as api
from s2s.errors import S2SError
from s2s.store.model import WEIGHTS, open_model, read_config


@pytest.fixture(scope="module")
def moods(tmp_path_factory):
    return reviews(tmp_path_factory.mktemp("moods"))


@pytest.fixture(scope="module")
def run(moods):
    return learn(moods)


@pytest.mark.parametrize("model", ["bilstm", "cnn", "transformer-tiny"])
def test_each_network_learns_and_a_batch_changes_nothing(moods, model):
    run = learn(moods, model, output="run")
    assert scored(run, "accuracy") == 100
    loaded, texts = api.load(run, precision="fp32"), ["good", "we saw it and it was awful"]
    together = [output.score for output in loaded.search(texts)]
    assert together == pytest.approx([loaded.search(text).score for text in texts], abs=1e-5)


def test_the_filter_prints_names_and_on_request_probabilities(s2s, run):
    lines = s2s("decode", run.path, stdin="a great film\n\nit was fair\n").stdout
    assert lines == "1\n\nso so\n"
    record = json.loads(s2s("decode", run.path, "--confidence", stdin="bad plot\n").stdout)
    assert record["output"] == record["probabilities"][0]["label"] == "0"
    assert sum(each["probability"] for each in record["probabilities"]) == pytest.approx(1)


def test_every_part_of_a_long_text_is_read(run):
    loaded = api.load(run, precision="fp32")
    loaded.task.network.longest = 12
    start = " ".join(FILLER * 5)
    assert loaded.search(f"{start} good").score != loaded.search(f"{start} awful").score
    first, second = list(range(100, 145)), list(range(200, 203))
    for texts in [(first, []), (first, second), (second, first), (first, [n + 50 for n in first])]:
        windows = loaded.task.windows(*([text] for text in texts))
        assert max(len(window.ids) for window in windows) <= 12
        assert {id_ for window in windows for id_ in window.ids} >= {*texts[0], *texts[1]}
        assert sum(window.share for window in windows) == pytest.approx(1)
    assert all(set(second) < set(it.ids) for it in loaded.task.windows([first], [second]))


def test_pairs_keep_their_order(moods, tmp_path):
    run = learn(pairs(tmp_path), steps=150)
    assert scored(run, "accuracy") == 100
    loaded = api.load(run)
    assert loaded.decode(["a bad film\tit was good", "it was good\ta bad film"]) == ["1", "0"]
    with pytest.raises(S2SError, match=r"line 2: .* one tab"):
        loaded.decode(["bad\tgood", "good"])
    with pytest.raises(S2SError, match="the model takes pairs"):
        api.decode(run, data=moods.path.parent / "raw")


def test_a_tab_in_a_single_text_is_no_pair(run, tmp_path):
    assert api.load(run).decode("the film\twas great\t") == "1"
    with pytest.raises(S2SError, match="the model takes single texts"):
        api.decode(run, data=pairs(tmp_path).path.parent / "raw")


def test_fine_tuning_keeps_the_rows_of_shared_labels(run, tmp_path):
    data = reviews(tmp_path, labels=("1", "so so"), like=run)
    tuned = learn(data, run.path, steps=1, set={"learning_rate": 1e-9})
    assert read_config(open_model(tuned))["labels"] == ["1", "so so"]
    old, new = (api.load(each).task.network.output.weight for each in (run, tuned))
    torch.testing.assert_close(new, old[1:])


def test_models_with_other_labels_have_no_mean_and_no_score(run, tmp_path, caplog):
    (tmp_path / "other.csv").write_text("text,label\n" + "good,x\nbad,y\nfair,z\n" * 3)
    raw = api.prepare("classify", train="other.csv", valid="other.csv", test="other.csv")
    tuned = learn(api.tokenize(raw, like=run), run.path, steps=1)
    with pytest.raises(S2SError, match="different labels"):
        api.average(run.path, tuned.path)
    api.score(api.decode(run, data=raw))
    assert "have none in common" in caplog.text


def test_numbers_stand_for_an_imported_models_labels_alone(run):
    task = api.load(run).task
    task.labels = ["NEG", "POS"]
    assert task.names_among(["1", "0"]) == ["NEG", "POS"]
    task.numbered = True
    assert task.names_among(["1", ""]) == ["0", "1"]
    assert task.names_among(["1", "2"]) == task.names_among(["POS"]) == ["NEG", "POS"]


@pytest.mark.parametrize("body", ["lstm", "transformer-tiny"])
def test_transfer_from_a_language_model(body, tmp_path):
    (tmp_path / "text").write_text("".join(f"{w} good great bad awful\n" for w in FILLER * 9))
    text = api.tokenize(api.prepare("lm", train="text", valid="text", held_out=0))
    shape = {"model.width": 16} | ({"model.hidden": 32} if body == "lstm" else {})
    model = api.train(text, model=body, settings=shape, max_steps=2)
    run = learn(reviews(tmp_path, labels=("0", "1"), like=model), model.path)
    assert read_config(open_model(run))["family"] == "lm-encoder"
    assert scored(run, "accuracy") == 100


def test_resuming_is_exact(moods):
    options = {"set": {"dropout": 0.3, "schedule": "fixed", "warmup_steps": 0}}
    whole = learn(moods, steps=8, output="whole", **options)
    learn(moods, steps=4, output="halves", **options)
    halves = learn(moods, steps=8, output="halves", **options)
    last = [(it.path / "checkpoints/step-8" / WEIGHTS).read_bytes() for it in (whole, halves)]
    assert last[0] == last[1]


def test_what_does_not_apply_is_refused(moods, run, trained):
    with pytest.raises(S2SError, match="conformer-tiny is a model for audio"):
        api.train(moods, model="conformer-tiny")
    with pytest.raises(S2SError, match="start from an encoder of text or a language model"):
        api.train(moods, model=trained.path)
    with pytest.raises(S2SError, match="--beam does not apply"):
        api.load(run).decode("good", beam=2)
