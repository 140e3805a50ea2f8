"""Tiny random encoders of each family, with each head, against transformers."""

import json

import pytest
import torch
import transformers
from convert.encoders import compare_encoder, load_encoder
from convert.tiny_encoders import FAMILIES, HEADS, LABELS, save_encoder

import s2s
from s2s.errors import S2SError
from s2s.ops import Packed


@pytest.mark.parametrize(
    ("family", "head"),
    [
        (family, head)
        for family in FAMILIES
        for head in HEADS
        if family != "bart" or head == "classify"
    ],
)
def test_an_encoder_matches_transformers(family, head, tmp_path, texts):
    folder = save_encoder(tmp_path, family, head)
    short = sorted(texts, key=len)[:3]
    compare_encoder(folder, [*short, "The Dóg 狗"])
    model = s2s.convert(folder)
    labels = json.loads((model.path / "config.json").read_text())["labels"]
    assert labels == ([] if head == "masked" else LABELS)
    assert model.manifest.task == ("tag" if head == "tag" else "classify")


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_text_never_becomes_a_control_token(family, tmp_path):
    tokenizer = load_encoder(save_encoder(tmp_path, family))[1]
    conventions = tokenizer.conventions
    [ids] = tokenizer.encode(["[CLS] a [SEP] dog </s> <s>"])
    assert not {*ids} & {*conventions.source_start, *conventions.source_end}
    assert all(tokenizer.encode_words([["\u200b", "dog"]])[0])


def test_gradients_match_transformers_though_the_last_layer_skips_rows(tmp_path):
    folder, rows = save_encoder(tmp_path, "albert"), [[2, 5, 9, 12, 3], [2, 7, 3]]
    ours, theirs = load_encoder(folder)[0], HEADS["classify"].from_pretrained(folder)
    tokens = Packed.of(rows)
    ours.output(ours.summaries(tokens, torch.zeros_like(tokens.values))).square().sum().backward()
    sum(theirs(torch.tensor([row])).logits.square().sum() for row in rows).backward()
    expected = theirs.albert.embeddings.word_embeddings.weight.grad
    torch.testing.assert_close(ours.embedding.weight.grad, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"id2label": {"0": "score"}}, "regression"),
        ({"id2label": {"0": "a", "1": "a", "2": "b"}}, "distinct name"),
        ({"id2label": {"0": "a", "1": "b"}}, "classifier.weight comes to"),
        ({"problem_type": "multi_label_classification"}, "problem_type"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"architectures": ["BertForQuestionAnswering"]}, "architectures"),
        ({"architectures": ["BertModel"]}, "no place for"),
    ],
)
def test_what_would_be_wrong_is_refused(setting, message, tmp_path, edit):
    edit((folder := save_encoder(tmp_path, "bert")) / "config.json", **setting)
    with pytest.raises(S2SError, match=message):
        s2s.convert(folder)


def test_an_import_decodes_and_is_not_exported(tmp_path, texts):
    folder, text = save_encoder(tmp_path, "bert"), min(texts, key=len)
    [expected] = transformers.pipeline("text-classification", str(folder), device="cpu")(text)
    assert s2s.load(folder, precision="fp32").decode([text]) == [expected["label"]]
    with pytest.raises(S2SError, match="those that write text"):
        s2s.convert(folder, to="onnx")


@pytest.mark.parametrize(("family", "head"), [("albert", "masked"), ("bart", "classify")])
def test_fine_tuning_learns_new_labels(family, head, tmp_path):
    folder, labels = save_encoder(tmp_path, family, head), {"the dog": "pet", "snow": "weather"}
    table = tmp_path / "rows.csv"
    table.write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in labels.items()) * 8)
    dataset = s2s.prepare("classify", train=[table], valid=[table], test=[table])
    settings = {"learning_rate": 0.01, "warmup_steps": 1, "dropout": 0}
    run = s2s.train(
        s2s.tokenize(dataset, like=folder), model=folder, settings=settings, max_steps=20
    )
    assert s2s.load(run).decode(list(labels)) == list(labels.values())
