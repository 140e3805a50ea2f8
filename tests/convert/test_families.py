"""Each family against transformers, and the models that must be refused."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import s2s
from s2s import S2SError
from s2s.store.model import read_config


def edit_weights(folder, **changes):
    path = folder / "model.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes()) | changes
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.numpy.save_file(kept, path, {"format": "pt"})


@pytest.mark.parametrize("name", ["t5", "t5_gated", "t5_untied", "bart", "marian", "gpt2"])
def test_logits_and_greedy_text_match_transformers(name, tiny, compare, texts):
    compare(tiny(name), texts[:4])


def test_marian_with_tags_matches_transformers(tiny, compare, texts):
    compare(tiny("marian_tagged"), [f">>deu<< {texts[0]}", f">>nld<< {texts[0]}"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision_weights(dtype, tiny, compare, texts):
    folder = tiny("bart")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype)
    model.save_pretrained(folder / "half", max_shard_size="8KB")
    (folder / "model.safetensors").unlink()
    for path in (folder / "half").glob("model*"):
        path.rename(folder / path.name)
    assert len(list(folder.glob("*.safetensors"))) > 1
    compare(folder, texts[:2])


def test_a_body_without_its_head(tiny, compare, texts):
    folder = tiny("gpt2")
    transformers.GPT2Model.from_pretrained(folder).save_pretrained(folder)
    compare(folder, texts[:2])


def test_stored_sinusoids_are_checked(tiny):
    folder = tiny("marian")
    table = (
        transformers.MarianModel.from_pretrained(folder)
        .encoder.embed_positions.weight.detach()
        .numpy()
    )
    edit_weights(folder, **{"model.encoder.embed_positions.weight": table})
    assert read_config(s2s.convert(folder))["pairs"] == [["en", "de"]]
    edit_weights(folder, **{"model.encoder.embed_positions.weight": table[::-1].copy()})
    with pytest.raises(S2SError, match="sinusoids"):
        s2s.convert(folder)


@pytest.mark.parametrize(
    ("name", "file", "values", "message"),
    [
        ("t5", "config", {"model_type": "llama"}, "is a llama model; s2s imports t5, bart"),
        ("t5", "config", {"architectures": ["T5EncoderModel"]}, "T5EncoderModel"),
        ("t5", "config", {"feed_forward_proj": "gated-mish"}, 'feed_forward_proj="gated-mish"'),
        ("t5", "config", {"d_model": "16"}, "d_model.*type int"),
        ("t5", "config", {"d_ff": 32}, r"wi.weight comes to \[24, 16\].*\[32, 16\]"),
        ("t5", "config", {"num_decoder_layers": 1}, "no place for, such as decoder.block.1"),
        ("t5", "config", {"num_layers": 10**9}, "lack encoder.block.3"),
        ("t5", "config", {"vocab_size": 100}, "tokenizer has 1.. ids"),
        ("t5", "config", {"tie_word_embeddings": False}, "lack lm_head.weight"),
        ("t5", "config", {"relative_attention_max_distance": 2}, "max_distance=2"),
        ("t5", "config", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("bart", "config", {"decoder_attention_heads": 4}, "decoder_attention_heads=4"),
        ("bart", "config", {"normalize_before": True}, "normalize_before=true"),
        ("marian", "config", {"share_encoder_decoder_embeddings": False}, "share_encoder"),
        ("marian", "tokenizer_config", {"separate_vocabs": True}, "separate_vocabs"),
        ("gpt2", "config", {"scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx"),
        ("gpt2", "config", {"n_head": 3}, "heads does not divide"),
        ("gpt2", "generation_config", {"eos_token_id": [1, 2]}, r"eos_token_id=\[1, 2\]"),
        ("bart", "generation_config", {"bad_words_ids": [[5, 6]]}, "bad_words_ids"),
        ("bart", "generation_config", {"encoder_no_repeat_ngram_size": 3}, "encoder_no_repeat"),
        ("bart", "generation_config", {"do_sample": True, "typical_p": 0.5}, "typical_p"),
        ("bart", "generation_config", {"repetition_penalty": -1}, "repetition_penalty=-1"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, file, values, message, tiny, edit):
    folder = tiny(name)
    edit(folder / f"{file}.json", **values)
    with pytest.raises(S2SError, match=message):
        s2s.convert(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder.embed_tokens.weight": np.ones((192, 16), "f4")}, "differs from shared.weight"),
        ({"shared.weight": np.ones((192, 16), "i1")}, "type I8"),
        ({"shared.weight": np.full((192, 16), np.inf, "f2")}, "not finite"),
        ({"shared.weight": None}, "lack shared.weight"),
    ],
)
def test_bad_tensors_are_refused(changes, message, tiny):
    edit_weights(folder := tiny("t5"), **changes)
    with pytest.raises(S2SError, match=message):
        s2s.convert(folder)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("t5", "config.json"),
        ("t5", "model.safetensors"),
        ("t5", "spiece.model"),
        ("gpt2", "vocab.json"),
        ("marian", "source.spm"),
    ],
)
def test_a_file_cut_short_is_refused(name, file, tiny):
    path = tiny(name) / file
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(S2SError, match=r"damaged|not valid JSON"):
        s2s.convert(path.parent)


def test_pickled_weights_are_refused(tiny):
    folder = tiny("t5")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(S2SError, match=r"(?s)pickled.*save_pretrained"):
        s2s.convert(folder)


def test_an_index_cannot_lead_out_of_its_folder(tiny, tmp_path):
    folder = tiny("t5")
    outside = (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    for path in (str(outside), "../outside.safetensors", "pytorch_model.bin"):
        index = {"weight_map": {"shared.weight": path}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        with pytest.raises(S2SError, match="not a safetensors file beside it"):
            s2s.convert(folder)


def test_generation_settings(tiny, edit, compare, texts):
    folder = tiny("bart")

    def search(**values):
        edit(folder / "generation_config.json", **values)
        return read_config(s2s.convert(folder))["search"]

    usual = search(max_length=20)
    assert (usual["beam"], usual["min_length"], "max_length" in usual) == (1, 0, False)
    own = search(num_beams=4, length_penalty=2, max_length=42, no_repeat_ngram_size=2)
    assert own == usual | {"beam": 4, "length_penalty": 2, "max_length": 40, "no_repeat": 2}
    assert search(num_beams=1, do_sample=True, top_p=0.9)["top_k"] == 50

    # With a model that would end at once, the text shows how the shortest length is counted.
    edit_weights(folder, final_logits_bias=50 * np.eye(301, dtype="f4")[2:3])
    search(do_sample=False, top_p=None, length_penalty=None, min_length=9, repetition_penalty=1.3)
    compare(folder, texts[:3])
