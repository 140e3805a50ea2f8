"""Imported CTC models against transformers, and the spellings that their search needs."""

import json

import numpy as np
import pytest
import tiny_speech
import tones
import torch
import transformers

import s2s
from s2s import ops
from s2s.errors import S2SError
from s2s.store.model import WEIGHTS, open_model, read_tensors, write_tensors
from s2s.text.tokenizer import Tokenizer
from s2s.text.vocabulary import train_tokenizer

VARIANTS = {
    "base": {},
    "stable": {
        "feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True,
        "num_conv_pos_embeddings": 5,
    },
    "hubert": {
        "kind": "Hubert", "feat_proj_layer_norm": False, "conv_bias": True, "normalize": False,
    },
}  # fmt: skip


@torch.no_grad()
def log_probs(model, clips):
    task = model.task
    with ops.using(model.hardware.operations()):
        frames = task.joined([task.features(torch.from_numpy(clip)) for clip in clips])
        found = task.network.log_probs(task.network.encode(frames))
    return found.split(found.values)


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_equals_transformers_whatever_shares_its_batch(variant, tmp_path):
    theirs, extractor = tiny_speech.wav2vec2(folder := tmp_path / "model", **VARIANTS[variant])
    ours = s2s.load(folder, device="cpu", precision="fp32")
    clips = [tones.say("ant bee cat dog eel ant") + 0.1, tones.say("cat")]
    *found, scrap = log_probs(ours, [*clips, clips[1][-30:]])
    assert len(scrap) == 1 and scrap.isfinite().all()
    lengths = ours.task.network.encoded_lengths(np.array([*map(len, clips), 30]))
    assert lengths.tolist() == [*map(len, found), 1]
    assert torch.equal(found[1], log_probs(ours, clips[1:])[0])
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    for clip, own in zip(clips, found, strict=True):
        logits = theirs(**extractor(clip, sampling_rate=16000, return_tensors="pt")).logits[0]
        torch.testing.assert_close(own, logits.log_softmax(1), atol=1e-3, rtol=0)
        text = tokenizer.decode(logits.argmax(1))
        for special in tiny_speech.LETTERS[:4]:
            text = text.replace(special, "")
        assert ours.decode((clip, 16000), beam=1) == " ".join(text.split())


def test_weight_norm_has_two_spellings_and_the_extractor_two_places(tmp_path):
    tiny_speech.wav2vec2(folder := tmp_path / "model")
    before = read_tensors(s2s.convert(folder).path / WEIGHTS)[0]
    names = {"parametrizations.weight.original0": "weight_g"}
    names["parametrizations.weight.original1"] = "weight_v"
    weights = read_tensors(folder / WEIGHTS)[0]
    for new, old in names.items():
        other = (new, old) if any(new in name for name in weights) else (old, new)
        weights = {name.replace(*other): tensor for name, tensor in weights.items()}
    write_tensors(folder / WEIGHTS, weights)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(S2SError, match=r"no preprocessor_config\.json"):
        s2s.convert(folder)
    whole = {"feature_extractor": {"sampling_rate": 8000}}
    (folder / "processor_config.json").write_text(json.dumps(whole))
    after = s2s.convert(folder)
    np.testing.assert_equal(read_tensors(after.path / WEIGHTS)[0], before)
    assert s2s.load(after, precision="fp32").task.sample_rate == 8000


def test_what_cannot_be_honoured_is_refused(tmp_path, edit):
    tiny_speech.wav2vec2(folder := tmp_path / "model")
    for format in ("onnx", "ctranslate2"):
        with pytest.raises(S2SError, match="only those for text"):
            s2s.convert(folder, to=format)
    for file, values, message in [
        ("config", {"architectures": ["Wav2Vec2ForPreTraining"]}, "no CTC layer"),
        ("config", {"architectures": ["Wav2Vec2ForXVector"]}, "imports Wav2Vec2ForCTC"),
        ("config", {"add_adapter": True}, "add_adapter"),
        ("config", {"conv_stride": [5, 8]}, "as long as"),
        ("config", {"conv_kernel": [10, "9", 8]}, "conv_kernel"),
        ("config", {"feat_extract_norm": "batch"}, "feat_extract_norm"),
        ("preprocessor_config", {"sampling_rate": 10}, "sample_rate=10"),
        ("vocab", {"eng": {"a": 1}}, "one table"),
        ("vocab", {"Z": 99}, "tokenizer has 100 ids"),
    ]:
        kept = (path := folder / f"{file}.json").read_text()
        edit(path, **values)
        with pytest.raises(S2SError, match=message):
            s2s.convert(folder)
        path.write_text(kept)


def test_its_alphabet_matches_case_and_text_is_never_a_control(tmp_path):
    tiny_speech.wav2vec2(folder := tmp_path / "model")
    tokenizer = Tokenizer.load(s2s.convert(folder).path)
    [ids] = tokenizer.encode_target([" a\tCat "])
    assert [tiny_speech.LETTERS[id_] for id_ in ids] == [*"A|CAT", "</s>"]
    assert tokenizer.decode([ids]) == ["A CAT"]
    assert tokenizer.spellings()[:6] == [b"", b"", b"", b"", b" ", b"E"]
    assert min(tokenizer.encode(["<pad></s>"])[0]) == tokenizer.conventions.unknown_id
    assert tokenizer.unknown_characters("a|3 t", source=False) == ["|", "3"]


def test_spellings_add_up_to_the_text(tiny, texts):
    learnt = train_tokenizer(texts, "bpe", 400, ["de", "fr"])
    imported = [Tokenizer.load(s2s.convert(tiny(name)).path) for name in ("gpt2", "t5")]
    for tokenizer in (learnt, *imported):
        spellings, lossless = tokenizer.spellings(), tokenizer is not imported[1]
        text = texts[0] + " 雪 é" * lossless
        [ids] = tokenizer.encode_target([text])
        assert b"".join(spellings[id_] for id_ in ids).decode().strip() == text
        assert not any(spellings[id_] for id_ in tokenizer.never_output)


def test_fine_tuning_leaves_the_convolutions_alone(tmp_path):
    tiny_speech.wav2vec2(folder := tmp_path / "model")
    rows = [f"{tones.write(tmp_path / f'{word}.wav', word)},{word}\n" for word in tones.WORDS]
    (tmp_path / "train.csv").write_text("".join(["audio,text\n", *rows[:3]]))
    (tmp_path / "valid.csv").write_text("".join(["audio,text\n", rows[3]]))
    (tmp_path / "test.csv").write_text("".join(["audio,text\n", rows[4]]))
    raw = s2s.prepare("asr", train="train.csv", valid="valid.csv", test="test.csv")
    settings = {"precision": "fp32"}
    run = s2s.train(s2s.tokenize(raw, like=folder), model=folder, settings=settings, max_steps=2)
    before, after = (
        read_tensors(model.path / WEIGHTS)[0] for model in (s2s.convert(folder), open_model(run))
    )
    for name, tensor in before.items():
        assert np.array_equal(tensor, after[name]) == name.startswith("front."), name
