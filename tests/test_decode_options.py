"""The options of `decode`, on a model that spells digits."""

import json
import math
from pathlib import Path

import pytest
import torch

import s2s as api
from s2s.ops import Packed
from s2s.stages.decode import decode_lines
from s2s.stages.load import Model
from s2s.store.lines import one_line
from s2s.store.shards import read_table, split_sizes
from s2s.tasks.translate import parts

LINES = ["3 1 4.", "", "2 7.", "9 8 6 5.", "0 1."]
LONG = "1 2 3! 4 5 6! 7 8 9! 0 2 4! 6 8 1!"


@pytest.fixture(scope="module")
def model(trained):
    return api.load(trained, precision="fp32")


@pytest.fixture
def lines():
    Path("in.txt").write_text("".join(f"{line}\n" for line in LINES))
    return "in.txt"


def rows_of(hypotheses):
    return read_table(hypotheses, "test").to_pylist()


def test_n_best_outputs_differ_and_are_ranked(model):
    for line in ("3 1 4.", LONG):
        found = model.search(line, n_best=7)
        scores = [output.score for output in found.n_best]
        assert len({output.text for output in found.n_best}) == 7
        assert scores == sorted(scores, reverse=True)
        assert (found.text, found.score) == (model.decode(line, beam=7), scores[0])


def test_confidence_spells_the_output_and_sums_to_its_score(model):
    found = model.search("3 1 4.", confidence=True, length_penalty=0)
    assert "".join(token.text for token in found.tokens) == "three one four.</s>"
    assert sum(math.log(t.probability) for t in found.tokens) == pytest.approx(found.score, 1e-3)


def test_the_score_of_a_pair_is_the_training_loss(model):
    sources, targets = ["3 1 4.", "2 7.", ""], ["three one four.", "é nine", ""]
    tokenizer = model.task.tokenizer
    found = model.score(sources, targets, confidence=True)
    for source, target, output in zip(sources, targets, found, strict=True):
        ids = Packed.of(tokenizer.encode_target([target]))
        with torch.no_grad():
            read = Packed.of(tokenizer.encode_source([source])), ids.shifted(tokenizer.bos_id)
            loss = float(model.task.network(*read, ids.values, 0.0)[1])
        assert output.log_prob == pytest.approx(-loss, 1e-3)
        assert "".join(token.text for token in output.tokens) == f"{target}</s>"


def test_targets_and_references_are_scored(model, trained, lines):
    Path("out.txt").write_text("three one four.\n\nsix\nnine\nzero one.\n")
    expected = model.score(LINES, Path("out.txt").read_text().splitlines())
    printed = list(map(float, decode_lines(model, [lines], targets="out.txt")))
    assert printed == pytest.approx([output.log_prob for output in expected], abs=1e-4)
    rows = rows_of(api.decode(trained, lines, targets="out.txt", shard="0/2", precision="fp32"))
    assert [row["log_prob"] for row in rows] == pytest.approx(printed[::2], abs=1e-4)
    rows = rows_of(api.decode(trained, references=True))
    assert all(row["output"] == row["target"] and row["log_prob"] < 0 for row in rows)
    Path("out.txt").write_text("one.\n")
    with pytest.raises(api.S2SError, match=r"has 5 lines but out\.txt has 1"):
        next(decode_lines(model, [lines], targets="out.txt"))


def test_a_draw_depends_on_the_seed_and_the_row_alone(model, trained, lines):
    options = {"temperature": 3.0, "seed": 5}
    drawn = model.decode(LINES, **options)
    assert model.decode(["8.", "8.", *LINES[2:]], **options)[2:] == drawn[2:]
    assert model.decode(LINES, temperature=3.0, seed=6) != drawn
    printed = decode_lines(model, [lines], shard="1/2", **options)
    assert list(printed) == list(map(one_line, drawn[1::2]))
    shard = api.decode(trained, lines, shard=(0, 2), precision="fp32", **options)
    assert [row["output"] for row in rows_of(shard)] == drawn[::2]
    several = [output.text for output in model.search(LINES[0], n_best=6, **options).n_best]
    assert several[0] == drawn[0]
    assert len(set(several)) > 3


def test_shards_hold_every_nth_row_and_may_be_empty(trained, lines):
    shards = [api.decode(trained, lines, shard=f"{i}/6") for i in (2, 5)]
    assert [row["id"] for row in rows_of(shards[0])] == ["3"]
    assert split_sizes(shards[1]) == {}
    assert [shard.manifest.options["shard"] for shard in shards] == [[2, 6], [5, 6]]
    assert [shard.manifest.details["rows_of_whole"] for shard in shards] == [5, 5]


def test_a_prefix_goes_before_each_input_and_part_and_is_not_stored(model, trained, lines):
    assert model.decode(["1 2.", ""], prefix="7") == ["seven one two.", ""]
    pieces = model.decode([f"7 {part}!" for part in LONG[:-1].split("! ")])
    assert model.decode(LONG, prefix="7 ") == " ".join(pieces)
    assert [row["source"] for row in rows_of(api.decode(trained, lines, prefix="7"))] == LINES


def test_outputs_begin_with_their_forced_prefixes(model):
    assert model.decode("3 1 4.", force_prefix="nine ").startswith("nine ")
    first, second = model.decode(["3 1 4.", "2 7."], force_prefix=["", "two six"])
    assert (first, second[:7]) == ("three one four.", "two six")


def test_lengths_and_repeats(model):
    # A wider beam may hold an output that has ended, however unlikely, and that would come first.
    assert model.search("1 2 3 4.", max_length=2, beam=1).cut
    assert len(model.search("1.", min_length=30, confidence=True).tokens) > 30
    assert model.decode("2 5 5 5.", no_repeat=1).count(" five") == 1


def test_an_ensemble_mixes_its_members(model, trained, digits, toy):
    other = api.train(digits, settings=toy, max_steps=1)
    both = api.load(trained, ensemble=other, precision="fp32")
    found = both.search("3 1 4.", confidence=True)
    each = [m.score("3 1 4.", found.text, confidence=True) for m in (model, api.load(other))]
    means = [
        (a.probability + b.probability) / 2 for a, b in zip(*(e.tokens for e in each), strict=True)
    ]
    assert [token.probability for token in found.tokens] == pytest.approx(means, abs=1e-3)
    assert found.log_prob == pytest.approx(sum(map(math.log, means)), 1e-2)
    Path("a.tsv").write_text("qx\txq\n")
    raw = api.prepare("translate", train="a.tsv", valid="a.tsv", test="a.tsv")
    with pytest.raises(api.S2SError, match="its tokenizer is not that of"):
        api.load(trained, ensemble=[api.train(api.tokenize(raw), settings=toy, max_steps=1)])


def test_the_identity_holds_the_options_and_what_their_files_say(trained, lines):
    def identity(**options):
        return api.decode(trained, lines, **options).manifest.identity

    Path("terms.tsv").write_text("3\tdrei\n")
    found = [identity(), identity(no_repeat=2), identity(glossary="terms.tsv")]
    Path("terms.tsv").write_text("3\ttrois\n")
    found += [identity(glossary="terms.tsv"), identity(ensemble=trained)]
    assert len(set(found)) == len(found)
    assert identity(beam=5) == found[0]


def test_an_artifact_holds_all_that_was_asked_for(trained, lines):
    rows = rows_of(api.decode(trained, lines, n_best=2, confidence=True, alignments=True))
    assert [len(row["n_best"]) for row in rows] == [2] * 5
    assert rows[0]["n_best"][0] == {
        k: rows[0][k] for k in ("output", "score", "tokens", "alignment")
    }
    assert rows[0]["tokens"][-1]["token"] == "</s>"


def test_a_model_keeps_its_own_defaults_and_may_forbid_splitting(trained, monkeypatch):
    task = api.load(trained).task
    task.search, task.splits = {"max_length": 2}, False
    model = api.average(trained, output="model")
    task.save(model.path)
    loaded = Model(model, api.load(trained).hardware)
    assert loaded.search("1 2 3 4.", beam=1).cut
    assert loaded.decode("1 2 3 4.", max_length=30) == "one two three four."
    assert not loaded.search(LONG).split
    monkeypatch.setattr(parts, "MAX_TOKENS", 12)
    with pytest.raises(api.S2SError, match=r"input line 2: its source has \d+ tokens"):
        loaded.decode(["1.", LONG])
    rows = loaded.task.rows_of(["1.", LONG], None)
    with torch.no_grad():
        assert [bool(output.text) for output in loaded.task.greedy(rows)] == [True, False]


def test_no_output_goes_past_the_models_positions(model, monkeypatch):
    monkeypatch.setattr(model.task.network, "longest_output", lambda length: 3 * (length < 6))
    assert len(model.search("1 2.", min_length=9, max_length=50, confidence=True).tokens) == 3
    assert model.search("1 2 3 4 5 6.").split
    with pytest.raises(api.S2SError, match="its target has"):
        model.score("1.", "one two three four.")


def test_the_command_takes_them(s2s, trained, lines):
    printed = s2s("decode", trained, lines, "--n-best", 2, "--prefix", 7, "--shard", "0/2").stdout
    fields = [line.split(" ||| ") for line in printed.splitlines()]
    assert [number for number, _, _ in fields] == ["0", "0", "2", "2", "4", "4"]
    assert fields[2][1] == "seven two seven."
    Path("terms.csv").write_text("source,target\n3,drei\n")
    options = "--confidence", "--glossary", "terms.csv", "--keep", "tags", "--ensemble", trained
    row = json.loads(s2s("decode", trained, *options, stdin="<p>3 1.</p> x\n").stdout)
    assert row["output"].startswith("<p>")
    assert "drei" in row["output"]
    assert 0 < row["tokens"][0]["probability"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "2/2"}, "from 0 to N-1"),
        ({"references": True, "beam": 2}, "--beam is for a search"),
        ({"keep": "url"}, "did you mean 'urls'"),
        ({"keep": "(a"}, "not a regular expression"),
        ({"force_prefix": "one two three", "max_length": 1}, "input line 1: the forced prefix"),
    ],
)
def test_bad_options_are_named(trained, options, message):
    with pytest.raises(api.S2SError, match=message):
        api.decode(trained, **options)


def test_a_seed_alone_does_not_turn_sampling_on(model):
    assert model.search(LINES, seed=3, beam=4) == model.search(LINES, beam=4)


def test_score_refuses_references_as_outputs_and_warns_of_a_lone_shard(trained, caplog):
    with pytest.raises(api.S2SError, match="outputs are the references"):
        api.score(api.decode(trained, references=True))
    api.score(api.decode(trained, shard="0/2"))
    assert "only shard 0/2" in caplog.text
