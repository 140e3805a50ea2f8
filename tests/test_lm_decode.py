"""Language models in `decode` and `s2s.load`, against plain loops over their networks."""

import json
import random
from itertools import chain
from pathlib import Path

import pytest
import torch

import s2s as api
from s2s import S2SError
from s2s.ops import Packed
from s2s.stages import load as load_module
from s2s.stages.decode import decode_lines
from s2s.stages.inspect import rows
from s2s.store.publish import Recipe, publish
from s2s.tasks.lm import LanguageModel, decoder, scoring

WORDS = ["the", "a", "dog", "cat", "runs", "sees", "red", "<unk>"]
WINDOW = 8
SHAPES = {
    "lstm": {"width": 16, "hidden": 16, "layers": 2},
    "transformer-tiny": {"decoder_layers": 1, "width": 16, "heads": 2, "feed_forward": 16},
}
draw = random.Random(0)
LINES = [" ".join(draw.choices(WORDS, k=length)) for length in (3, 0, 5, 30, 1, 7, 8, 2)]
LINES.append(LINES[0])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A dataset, and for each preset a random model that tends to write its words."""
    folder = tmp_path_factory.mktemp("lm")
    (folder / "text").write_text("\n".join(LINES))
    raw = api.prepare(
        "lm", train=folder / "text", test=folder / "text", held_out=0, output=folder / "raw"
    )
    found = {"data": api.tokenize(raw, type="word", output=folder / "data")}
    for name, shape in SHAPES.items():
        torch.manual_seed(0)
        task = LanguageModel.create(found["data"], name, shape)
        task.window = WINDOW
        [ids] = task.tokenizer.encode_target([" ".join(WORDS)])
        task.network.embedding.weight.data[ids] *= 6
        recipe = Recipe("average", 1, "model", "lm", {"name": name}, {"dataset": found["data"]})
        found[name] = publish(recipe, folder / name, lambda it, task=task: task.save(it.folder))
    return found


def load(made, name, **options):
    return api.load(made[name], precision="fp32", device="cpu", **options)


@torch.no_grad()
def next_log_probs(network, before):
    prediction, _ = network.read_on(Packed.of([before]), network.first_state(1))
    return prediction.log_probs()[-1]


def plain_scores(task, lines, running):
    """Each token from scratch. A Transformer's windows begin at multiples of half their size."""
    text = [task.tokenizer.eos_id]
    for ids in task.tokenizer.encode_target(lines):
        text, total = text if running else text[-1:], 0.0
        for token in ids:
            start = 0
            while not task.network.state_size and len(text) - start > WINDOW:
                start += WINDOW // 2
            total += float(next_log_probs(task.network, text[start:])[token])
            text.append(token)
        yield total


@pytest.mark.parametrize("context", ["line", "running"])
@pytest.mark.parametrize("name", SHAPES)
def test_each_token_is_scored_once_whatever_the_blocks(made, name, context, monkeypatch):
    model = load(made, name)
    expected = list(plain_scores(model.task, LINES, context == "running"))
    assert (expected[0] == pytest.approx(expected[-1])) == (context == "line")
    for block, stretch in [(4096, 2048), (1, 2048), (2, 5)]:
        monkeypatch.setattr(load_module, "BLOCK_ROWS", block)
        monkeypatch.setattr(scoring, "PASS_TOKENS", stretch)
        monkeypatch.setattr("s2s.search.given.PASS_TOKENS", stretch)
        found = model.score(LINES, context=context)
        assert [line.log_prob for line in found] == pytest.approx(expected, abs=1e-3)
        assert [line.token_count for line in found] == [len(it.split()) + 1 for it in LINES]


@pytest.mark.parametrize("name", SHAPES)
def test_a_long_line_is_read_in_bounded_passes(made, name, monkeypatch):
    model, sizes = load(made, name), []
    read_on = model.task.network.read_on
    monkeypatch.setattr(scoring, "PASS_TOKENS", 32)
    monkeypatch.setattr("s2s.search.given.PASS_TOKENS", 32)
    model.task.network.read_on = lambda it, state: (
        sizes.append(len(it.values)) or read_on(it, state)
    )
    line = " ".join(["a dög"] * 60)
    found = model.score(line, confidence=True)
    assert max(sizes) < 64 < found.token_count == len(found.tokens)
    assert "".join(token.text for token in found.tokens) == line + "</s>"
    assert sum(token.log_prob for token in found.tokens) == pytest.approx(found.log_prob)


def test_an_ensemble_takes_the_mean_of_each_tokens_probabilities(made):
    each = [load(made, name).score(LINES[3], confidence=True).tokens for name in SHAPES]
    both = load(made, "lstm", ensemble=made["transformer-tiny"])
    expected = [(a.probability + b.probability) / 2 for a, b in zip(*each, strict=True)]
    found = both.score(LINES[3], confidence=True).tokens
    assert [token.probability for token in found] == pytest.approx(expected, rel=1e-4)
    assert both.decode("the dog", max_length=3)


@pytest.mark.parametrize("name", SHAPES)
def test_greedy_text_goes_on_from_the_prompt(made, name):
    model = load(made, name)
    tokenizer, prompts = model.task.tokenizer, ["the dog", "a", "red cat sees"]
    found = model.search(prompts, beam=1, min_length=4, max_length=4, confidence=True)
    for prompt, output in zip(prompts, found, strict=True):
        text = [tokenizer.eos_id, *tokenizer.encode_target([prompt])[0][:-1]]
        for _ in range(4):
            log_probs = next_log_probs(model.task.network, text)
            log_probs[[*tokenizer.never_output, tokenizer.eos_id]] = -torch.inf
            text.append(int(log_probs.argmax()))
        assert [prompt + output.text] == tokenizer.decode([text])
        assert "".join(token.text for token in output.tokens) == output.text
        assert sum(t.log_prob for t in output.tokens) == pytest.approx(output.log_prob, abs=1e-3)
    usual = {"beam": 2, "max_length": 3}
    expected = model.decode("the dog sees", **usual)
    assert model.decode("dog", prefix="the", force_prefix=" sees", **usual) == " sees" + expected


def test_a_blank_prompt_stays_blank_unless_a_line_is_drawn(made):
    model, prompts = load(made, "lstm"), ["a", "", " ", "the"]
    assert [bool(text) for text in model.decode(prompts, max_length=5)] == [1, 0, 0, 1]
    drawn = model.decode(prompts, top_k=5, max_length=5)
    assert all(drawn) and not drawn[1].startswith(" ")
    assert drawn == model.decode(prompts, top_k=5, max_length=5)
    assert drawn != model.decode(prompts, top_k=5, max_length=5, seed=2)
    assert [len(it.n_best) for it in model.search(prompts, n_best=2, max_length=5)] == [2] * 4


def test_a_prompt_past_the_window_is_continued_from_its_end(made, caplog, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_PROMPT", 6)
    for name in SHAPES:
        caplog.clear()
        texts = [f"{word} {LINES[3]}" for word in ("a", "the")]
        first, second = load(made, name).search(texts, max_length=3)
        assert first == second
        assert caplog.text.count("line 1 has 32 tokens; the model continues") == 1
        assert "from their last 6" in caplog.text


def test_a_dataset_is_scored_as_the_model_was_trained(made):
    scored = api.decode(made["lstm"], precision="fp32")
    described = api.inspect(scored)
    assert described.details == {"context": "running"}
    assert described.columns == dict.fromkeys(["id", "corpus", "text"], "string") | {
        "log_prob": "double",
        "token_count": "int32",
    }
    expected = load(made, "lstm").score(LINES, context="running")
    assert [row["log_prob"] for row in rows(scored)] == [line.log_prob for line in expected]
    with pytest.raises(S2SError, match="--context line"):
        api.decode(made["lstm"], shard="0/2")

    whole = api.decode(made["lstm"], context="line", precision="fp32")
    shards = [
        api.decode(made["lstm"], context="line", precision="fp32", shard=(i, 2)) for i in (1, 0)
    ]
    merged = api.merge(*shards)
    assert merged.manifest.details == {"context": "line"}
    assert list(rows(merged)) == [pytest.approx(row) for row in rows(whole)]


def test_continuations_are_a_corpus(made):
    written = api.decode(made["lstm"], score=False, beam=1, max_length=3)
    again = api.prepare("lm", test=written)
    assert [row["text"] for row in rows(again)] == [r["text"] + r["output"] for r in rows(written)]


def test_running_context_goes_on_across_files(made):
    Path("a").write_text("\n".join(LINES[:3]) + "\n")
    Path("b").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(LINES[3:]).encode())
    model = load(made, "transformer-tiny")
    found = map(float, decode_lines(model, ["a", "b"], context="running"))
    assert list(found) == pytest.approx(list(plain_scores(model.task, LINES, True)), abs=1e-3)


def test_the_filter_scores_lines_apart(made, s2s):
    options = "--score", "--to", "jsonl", "--precision", "fp32"
    done = s2s("decode", made["lstm"], *options, stdin="a dog\n\n a  dog \n")
    first, blank, spaced = map(json.loads, done.stdout.splitlines())
    assert list(first) == ["text", "log_prob", "token_count", "context"]
    assert (first["token_count"], blank["token_count"], first["context"]) == (3, 1, "line")
    assert spaced == pytest.approx(first | {"text": " a  dog "})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 2}, "--beam is for a search.*--no-score"),
        ({"score": False, "context": "line"}, "--context is for scoring"),
        ({"context": "page"}, "context"),
        ({"references": True}, "takes no targets"),
        ({"target_lang": "de"}, "--target-lang does not apply"),
        *(({"score": False, name: True}, "does not apply") for name in ("alignments", "glossary")),
    ],
)
def test_options_that_mean_nothing_are_refused(made, options, message):
    with pytest.raises(S2SError, match=message):
        api.decode(made["lstm"], **options)


def test_models_and_data_of_another_kind_are_refused(made, digits):
    with pytest.raises(S2SError, match="is for translate"):
        api.decode(made["lstm"], data=digits)
    Path("text").write_text(" ".join(chain(WORDS, WORDS)))
    other = api.tokenize(api.prepare("lm", train="text", test="text"), type="char")
    with pytest.raises(S2SError, match="its tokenizer is not the model's"):
        api.decode(made["lstm"], data=other)
    with pytest.raises(S2SError, match="the lines alone"):
        load(made, "lstm").score("a", "dog")


def test_an_export_has_the_models_own_start(made):
    folder = api.convert(made["transformer-tiny"], to="ctranslate2").path
    settings = json.loads((folder / "export.json").read_text())
    assert settings["source_start_ids"] == [settings["start_id"]] == [settings["end_id"]]
    assert settings["source_end_ids"] == []
    with pytest.raises(S2SError, match="only Transformers export"):
        api.convert(made["lstm"], to="onnx")
