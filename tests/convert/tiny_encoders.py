"""Tiny random encoders of each family, saved by transformers."""

import tokenizers
import torch
import transformers
from convert.conftest import POSITIONS, merges, sentences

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


def save_encoder(parent, family, head="classify"):
    (folder := parent / f"{family}-{head}").mkdir()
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
