"""An imported encoder beside transformers' own."""

import torch
import transformers

import s2s
from s2s import ops
from s2s.models import FAMILIES
from s2s.ops import Hardware, Packed
from s2s.store.model import WEIGHTS, read_config, read_tensors
from s2s.text.tokenizer import Tokenizer


def load_encoder(name):
    model = s2s.convert(name)
    config, tokenizer = read_config(model), Tokenizer.load(model.path)
    family, weights = FAMILIES[config["family"]], read_tensors(model.path / WEIGHTS, "pt")[0]
    shape = family.Config.parse(config["model"])
    return family.with_weights(shape, tokenizer.vocab_size, weights), tokenizer


@torch.no_grad()
def compare_encoder(name, texts):
    """Check ids and logits, or the states if there is no head; return the largest difference."""
    (network, tokenizer), path = load_encoder(name), str(name).removeprefix("hf:")
    [architecture] = transformers.AutoConfig.from_pretrained(path).architectures
    theirs = getattr(transformers, architecture).from_pretrained(path, dtype=torch.float32)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    frame, pieces = tokenizer.conventions, tokenizer.encode(texts)
    first = [*frame.source_start, *pieces[0], *frame.pair_separator]
    rows = [*tokenizer.encode_source(texts), [*first, *pieces[1], *frame.source_end]]
    tokens = Packed.of(rows)
    segments = (torch.arange(len(tokens.values)) >= tokens.offsets[-2] + len(first)).long()

    typed = {"return_token_type_ids": True} if theirs.config.model_type == "albert" else {}
    inputs = [
        their_tokenizer(*given, return_tensors="pt", **typed) for given in [*zip(texts), texts[:2]]
    ]
    assert rows == [each.input_ids[0].tolist() for each in inputs]
    _compare_words(tokenizer, path, " ".join(texts).split())

    with ops.using(Hardware.choose("cpu", "fp32").operations()):
        if architecture.endswith("SequenceClassification"):
            found = network.output(network.summaries(tokens, segments))
        else:
            found, inputs = network.states(Packed.of(rows[:-1])), inputs[:-1]
            found = network.output(found) if network.config.labels else found
    body = theirs if network.config.labels else theirs.base_model
    expected = torch.cat([body(**each)[0].reshape(-1, found.shape[1]) for each in inputs])
    difference = float((found - expected).abs().max())
    assert difference < 1e-3
    return difference


def _compare_words(tokenizer, path, words):
    theirs = transformers.AutoTokenizer.from_pretrained(path, add_prefix_space=True)
    split = theirs(words, is_split_into_words=True, add_special_tokens=False)
    expected = [[] for _ in words]
    for word, id_ in zip(split.word_ids(), split.input_ids, strict=True):
        expected[word].append(id_)
    unknown = [tokenizer.conventions.unknown_id]
    assert tokenizer.encode_words([words]) == [[ids or unknown for ids in expected]]
