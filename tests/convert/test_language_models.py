"""GPT-2 as a model for the lm task."""

from pathlib import Path

import pytest
import torch
import transformers

import s2s
from s2s import S2SError
from s2s.stages.inspect import rows
from s2s.store.shards import read_batches


@torch.no_grad()
def their_log_prob(model, ids):
    ids = torch.tensor([ids])
    return -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)


def test_scores_match_the_loss_of_transformers(tiny, edit, texts):
    folder, lines = tiny("gpt2"), [" a dog  runs ", "", *texts[:1]]
    edit(folder / "generation_config.json", bos_token_id=7)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    tokenizer, end = transformers.AutoTokenizer.from_pretrained(folder), theirs.config.eos_token_id
    ids = [[*tokenizer(line).input_ids, end] for line in lines]
    Path("test.txt").write_text("\n".join(lines))
    data = s2s.tokenize(s2s.prepare("lm", test="test.txt"), like=folder)
    assert [row["text_ids"] for row in rows(data)] == ids

    apart = s2s.decode(folder, data=data, precision="fp32")
    assert (apart.manifest.task, apart.manifest.details["context"]) == ("lm", "line")
    expected = [their_log_prob(theirs, [7, *line]) for line in ids]
    assert [row["log_prob"] for row in rows(apart)] == pytest.approx(expected, abs=1e-3)
    running = s2s.decode(folder, data=data, context="running", precision="fp32")
    whole = their_log_prob(theirs, [7, *(token for line in ids for token in line)])
    assert sum(row["log_prob"] for row in rows(running)) == pytest.approx(whole, abs=1e-3)


def test_text_past_the_positions_is_scored_and_continued(tiny, texts):
    model, text = s2s.load(tiny("gpt2"), precision="fp32"), " ".join(texts * 2)
    positions = model.task.network.config.max_positions
    assert model.score(text).token_count > 2 * positions
    found = model.search(text, min_length=100, confidence=True)
    assert found.cut and len(found.tokens) == positions // 2 + 1


def test_the_loss_of_fine_tuning_is_the_score(tiny, texts):
    Path("train.txt").write_text("\n".join(texts))
    model = s2s.load(folder := tiny("gpt2"), precision="fp32")
    data = s2s.tokenize(s2s.prepare("lm", train="train.txt", held_out=0), like=folder)
    model.task.check_tokenizer(data)
    loss = float(model.task.loss(next(read_batches(data, "train")), 0.0, 0.0)[1])
    assert -loss == pytest.approx(sum(line.log_prob for line in model.score(texts)), rel=1e-5)


@pytest.mark.parametrize("window", [0, 16])
def test_fine_tuning(window, tiny, texts):
    """Lines apart must fit the model's positions. Windows take a line of any length."""
    Path("text").write_text("\n".join([*texts, "a dog " * 40]))
    folder = tiny("gpt2")
    data = s2s.tokenize(s2s.prepare("lm", train="text", valid="text", held_out=0), like=folder)
    settings = {"window": window} if window else {}
    run = s2s.train(data, model=folder, settings=settings, max_steps=8, device="cpu")
    assert run.manifest.details["rows_unfit"] == (0 if window else 1)
    before, after = (
        sum(line.log_prob for line in s2s.load(it, precision="fp32").score(texts))
        for it in (folder, run)
    )
    assert after > before


def test_it_does_not_translate(tiny):
    with pytest.raises(S2SError, match="is for lm"):
        s2s.load(tiny("bart"), ensemble=tiny("gpt2"))
    with pytest.raises(S2SError, match="--score is for a language model"):
        s2s.decode(tiny("t5"), __file__, score=True)
