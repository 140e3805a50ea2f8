"""Tiny random encoders of each family, with each head, against transformers."""

import json

import pytest
import tokenizers
import torch
import transformers
from convert.conftest import POSITIONS, merges, sentences
from convert.encoders import compare_encoder, load_encoder

import s2s
from s2s.errors import S2SError
from s2s.ops import Packed

_SHAPE = {"max_position_embeddings": POSITIONS, "initializer_range": 0.3}
_BERT = _SHAPE | {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
_BART = {"d_model": 16, "init_std": 0.3, "max_position_embeddings": POSITIONS} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 24}.items()
}


def word_pieces(folder):
    learner = tokenizers.BertWordPieceTokenizer()
    learner.train_from_iterator([*sentences(200), "[ ] 狗"] * 2, 90, show_progress=False)
    learner.save_model(str(folder))
    return learner.get_vocab_size()


def byte_pieces(folder):
    return merges(folder, ["<s>", "<pad>", "</s>", "<unk>"], "<mask>")


def unigram(kind, *special):
    def write(folder):
        pieces = [*special, "▁the", "▁dog", "▁", *sorted(set("".join(sentences(200))) - {" "})]
        kind(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained(folder)
        return len(pieces)

    return write


FAMILIES = {
    "bert": (word_pieces, _BERT),
    "distilbert": (
        word_pieces,
        _SHAPE | {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    ),
    "electra": (word_pieces, _BERT | {"embedding_size": 8}),
    "roberta": (byte_pieces, _BERT),
    "xlm-roberta": (
        unigram(transformers.XLMRobertaTokenizer, "<s>", "<pad>", "</s>", "<unk>", "<mask>"),
        _BERT | {"type_vocab_size": 1},
    ),
    "albert": (
        unigram(transformers.AlbertTokenizer, "<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"),
        _BERT | {"embedding_size": 8},
    ),
    "bart": (byte_pieces, _BART),
}
HEADS = {
    "classify": transformers.AutoModelForSequenceClassification,
    "tag": transformers.AutoModelForTokenClassification,
    "masked": transformers.AutoModelForMaskedLM,
}
LABELS = ["O", "B-X", "I-X"]


@pytest.fixture
def encoder(tmp_path):
    def folder_of(family, head="classify"):
        (folder := tmp_path / f"{family}-{head}").mkdir()
        write_tokenizer, shape = FAMILIES[family]
        config = transformers.AutoConfig.for_model(
            family, vocab_size=write_tokenizer(folder), id2label=dict(enumerate(LABELS)), **shape
        )
        torch.manual_seed(0)
        model = HEADS[head].from_config(config)
        for tensor in model.parameters():
            tensor.data += 0.2 * torch.randn_like(tensor) * (tensor.ndim == 1)
        model.save_pretrained(folder)
        return folder

    return folder_of


@pytest.mark.parametrize(
    ("family", "head"),
    [
        (family, head)
        for family in FAMILIES
        for head in HEADS
        if family != "bart" or head == "classify"
    ],
)
def test_an_encoder_matches_transformers(family, head, encoder, texts):
    folder = encoder(family, head)
    short = sorted(texts, key=len)[:3]
    compare_encoder(folder, [*short, "The Dóg 狗"])
    model = s2s.convert(folder)
    labels = json.loads((model.path / "config.json").read_text())["labels"]
    assert labels == ([] if head == "masked" else LABELS)
    assert model.manifest.task == ("tag" if head == "tag" else "classify")


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_text_never_becomes_a_control_token(family, encoder):
    tokenizer = load_encoder(encoder(family))[1]
    conventions = tokenizer.conventions
    [ids] = tokenizer.encode(["[CLS] a [SEP] dog </s> <s>"])
    assert not {*ids} & {*conventions.source_start, *conventions.source_end}
    assert all(tokenizer.encode_words([["\u200b", "dog"]])[0])


def test_gradients_match_transformers_though_the_last_layer_skips_rows(encoder):
    folder, rows = encoder("albert"), [[2, 5, 9, 12, 3], [2, 7, 3]]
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
def test_what_would_be_wrong_is_refused(setting, message, encoder, edit):
    edit((folder := encoder("bert")) / "config.json", **setting)
    with pytest.raises(S2SError, match=message):
        s2s.convert(folder)
