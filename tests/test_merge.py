"""Merging, against what one decode or one prepare of the whole gives."""

import re
import shutil
from pathlib import Path

import pytest

import s2s as api
from s2s import S2SError
from s2s.stages.inspect import rows


def table(name, numbers, extra="", target="de"):
    lines = [f"en\t{target}" + (extra and f"\t{extra}")]
    lines += [f"number {n}\tNummer {n}" + (extra and f"\t{extra}{n}") for n in numbers]
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")
    return name


@pytest.fixture
def files():
    """Train files of one name, with different metadata, a shared pair and a pair to reject."""
    first, second = table("a/t.tsv", range(20), "topic"), table("b/t.tsv", range(19, 40), "year")
    with Path(second).open("a") as file:
        file.write("lonely\t\t1999\n")
    tests = table("x.tsv", [30, 31, 70]), table("y.tsv", [5, 80])
    return {"train": [first, second], "valid": [table("v.tsv", [50, 51])] * 2, "test": tests}


@pytest.fixture
def datasets(files):
    return [api.prepare("translate", **{k: v[i] for k, v in files.items()}) for i in range(2)]


def test_datasets_merge_to_what_one_prepare_makes(files, datasets, s2s):
    done = s2s("merge", stdin="".join(f"{dataset}\n" for dataset in datasets))
    merged = api.inspect(done.stdout.strip())
    whole = api.prepare("translate", **files | {"valid": "v.tsv"})
    for split in ("train", "valid", "test", "rejected"):
        assert list(rows(merged.path, split)) == list(rows(whole, split))
    for key in ("splits", "pairs"):
        assert merged.details[key] == whole.manifest.details[key]
    names = sorted(corpus["name"] for corpus in merged.details["corpora"])
    assert names == ["t", "t#2", "v", "x", "y"]
    assert "3 of 5 test sources also in train" in done.stderr
    assert "1 duplicate pair" in done.stderr


def test_ids_stay_unique_when_merged_again(datasets):
    both = api.merge(*datasets)
    third = api.prepare("translate", train=table("c/t.tsv", range(100, 140)))
    for order in [(both, third), (third, both)]:
        ids = [row["id"] for row in rows(api.merge(*order))]
        assert len(set(ids)) == len(ids) == 48 + 40
        assert {row["id"] for row in rows(order[0])} <= set(ids)


def test_tokenized_datasets_merge_to_what_tokenizing_the_whole_makes(datasets):
    first = api.tokenize(datasets[0])
    merged = api.merge(first, api.tokenize(datasets[1], like=first))
    whole = api.tokenize(api.merge(*datasets), like=merged)
    assert list(rows(merged)) == list(rows(whole))
    assert merged.manifest.details == whole.manifest.details


def test_unlike_datasets_are_refused(datasets):
    first = api.tokenize(datasets[0])
    french = api.prepare("translate", train=table("f.tsv", range(9), target="fr"))
    shutil.copytree(first, "copy")
    for other, message in [
        (api.tokenize(datasets[1]), "has another tokenizer than"),
        (datasets[1], f"run `s2s tokenize {datasets[1]} --like {first}`"),
        (api.tokenize(french, like=first), "no tags to tell de from fr"),
        ("copy", "are the same dataset"),
    ]:
        with pytest.raises(S2SError, match=re.escape(message)):
            api.merge(first, other)
    merged = api.tokenize(api.merge(datasets[0], french))
    assert merged.manifest.details["tokenizer"]["languages"] == ["de", "fr"]


def shards(model, count, **options):
    return [api.decode(model, shard=(number, count), **options) for number in range(count)]


def test_shards_in_any_order_are_the_unsharded_decode(trained, monkeypatch):
    monkeypatch.setattr("s2s.stages.merge.BLOCK_ROWS", 12)
    monkeypatch.setattr("s2s.stages.decode_inputs.BLOCK_ROWS", 7)
    options = {"precision": "fp32", "beam": 2, "n_best": 2}
    first, second, third = shards(trained, 3, **options)
    merged, whole = api.merge(third, first, second), api.decode(trained, **options)

    def texts(hypotheses):
        return [(r["id"], r["output"], r["n_best"][1]["output"]) for r in rows(hypotheses)]

    assert texts(merged) == texts(whole)
    assert api.score(merged)[0].scores == api.score(whole)[0].scores
    assert merged.manifest.options == whole.manifest.options
    # What the search adds to a row is no metadata of a corpus.
    again = api.inspect(api.prepare("translate", test=merged))
    assert list(again.columns) == ["id", "corpus", "source", "target", "source_lang", "target_lang"]


def test_a_shard_may_be_empty(trained):
    Path("text").write_text("1 2.\n7.\n")
    merged = api.merge(*shards(trained, 3, files="text"))
    assert [row["source"] for row in rows(merged)] == ["1 2.", "7."]


def test_missing_doubled_and_unlike_shards_are_named(trained, digits):
    first, second, third = shards(trained, 3, beam=1)
    other = api.prepare("translate", test=digits, valid=digits)
    for wrong, message in [
        ([], "missing: shard 2/3"),
        ([second, third], f"{second} and {second} are both shard 1/3"),
        ([api.decode(trained, shard="2/3", beam=2)], "differ in the option beam"),
        ([api.decode(trained, shard="2/4", beam=1)], "differ in the number of shards"),
        ([api.decode(trained, shard="2/3", beam=1, data=other)], "differ in the dataset"),
        ([api.decode(api.average(trained), shard="2/3", beam=1)], "differ in the model"),
        ([api.decode(trained, beam=1)], "is not a shard"),
        ([digits], "merge one kind at a time"),
    ]:
        with pytest.raises(S2SError, match=re.escape(message)):
            api.merge(first, second, *wrong)


def test_back_translations_left_unturned_are_warned_of(trained, caplog):
    Path("real.tsv").write_text("en\tnb\none.\t1.\n")
    Path("mono").write_text("2 3.\n")
    corpora = {"train": ["real.tsv", api.decode(trained, "mono")], "held_out": 0}
    turned = api.prepare("translate", **corpora, langs="en-nb")
    assert [row["target"] for row in rows(turned)] == ["1.", "2 3."]
    assert "back-translation" not in caplog.text
    api.prepare("translate", **corpora)
    assert "for back-translation, add --langs en-nb" in caplog.text
