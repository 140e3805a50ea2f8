"""Tagging, from CoNLL files to entities in raw text."""

import json

import pytest
import torch
from labelled import CHINESE, NAMES, learn, scored, sentences, tokenized

import s2s as api
from s2s.errors import S2SError
from s2s.store.shards import read_table


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return sentences(tmp_path_factory.mktemp("english"))


@pytest.fixture(scope="module")
def run(english):
    return learn(english)


def found(model, text, **options):
    marked = model.search(text, **options).more["entities"]
    assert all(text[it["start"] : it["end"]] == it["text"] for it in marked)
    return [(it["label"], it["text"]) for it in marked]


@pytest.mark.parametrize("model", ["cnn", "transformer-tiny"])
def test_other_networks_learn_too(english, model):
    assert scored(learn(english, model, output="run"), "f1") == 100


def test_raw_text_gives_entities_with_offsets(s2s, run):
    assert scored(run, "f1") == 100
    lines = s2s("decode", run.path, stdin=" we saw Bob  Lee in Paris\n\nthe film\n").stdout
    assert lines == "PER 8 16 Bob Lee\tLOC 20 25 Paris\n\n\n"
    record = json.loads(s2s("decode", run.path, "--to", "jsonl", stdin="in New York\n").stdout)
    [entity] = record["entities"]
    assert entity.pop("probability") > 0.9
    assert entity == {"text": "New York", "label": "LOC", "start": 3, "end": 11}


def test_given_words_get_a_tag_each(run):
    assert api.load(run).decode("we saw Bob Lee", split_words=True) == "O O B-PER I-PER"


def test_plain_text_as_a_test_set_and_for_self_training(run, tmp_path):
    (tmp_path / "plain.txt").write_text("we saw Ann\nBob likes Paris.\n")
    guessed = api.decode(run, data=api.prepare("tag", test="plain.txt"))
    first, second = read_table(guessed, "test")["output"].to_pylist()
    assert first == "PER 7 10 Ann" and "Paris." not in second
    with pytest.raises(S2SError, match="--split-words"):
        api.prepare("tag", train=guessed, held_out=0)
    again = api.prepare("tag", train=api.decode(run, "plain.txt", split_words=True), held_out=0)
    assert read_table(again, "train")["tags"][0].as_py() == "O O B-PER"


def test_a_new_type_leaves_what_the_crf_has_learnt(run, tmp_path):
    data = sentences(tmp_path, NAMES | {"MISC": ["film plot"]}, like=run)
    tuned = learn(data, run.path, steps=1, set={"learning_rate": 1e-9})
    old, new = (api.load(each).task for each in (run, tuned))
    kept = [*map(new.labels.index, old.labels), -1]
    torch.testing.assert_close(new.transitions()[kept][:, kept], old.transitions())


def test_unspaced_chinese(tmp_path):
    model = api.load(learn(sentences(tmp_path, CHINESE, list("在的了是A1"))))
    assert found(model, "是王小明在北京的A1沪") == [
        ("PER", "王小明"),
        ("LOC", "北京"),
        ("LOC", "沪"),
    ]


def test_a_long_text_goes_in_windows_that_lose_no_word(run):
    model, text = api.load(run), "we saw Carl van Dyke in New York and " * 40
    whole = found(model, text)
    assert whole == [("PER", "Carl van Dyke"), ("LOC", "New York")] * 40
    model.task.network.longest = 25
    assert found(model, text) == whole
    assert model.decode(f"{'x' * 200} in Paris", split_words=True).endswith("O B-LOC")


def test_tags_without_prefixes_and_segmented_words(tmp_path):
    kinds = {"我们": "PN", "喜欢": "VV", "电影": "NN", "个": "M"}

    def write(draw):
        return "".join(f"{w}\t{kinds[w]}\n" for w in draw.choices(list(kinds), k=6)) + "\n"

    model = api.load(learn(tokenized(tmp_path, "tag", "conll", write), steps=30))
    assert model.decode("我们 喜欢 个 电影", split_words=True) == "PN VV M NN"
    with pytest.raises(S2SError, match="segmented words"):
        model.decode("我们喜欢电影")
