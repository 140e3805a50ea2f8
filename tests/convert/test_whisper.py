"""A tiny random Whisper against transformers, its settings, and its fine-tuning."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import tiny_speech
import tones
import torch
from transformers import generation
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

import s2s
from s2s import ops
from s2s.errors import S2SError
from s2s.models.seq2seq import Prediction
from s2s.store.shards import read_table
from s2s.tasks.asr.whisper.rules import OutputLayer, RuledState
from s2s.tasks.asr.whisper.windows import Window
from s2s.tasks.asr.whisper.words import warp
from s2s.tasks.asr.whisper.writer import Writer
from s2s.training.config import TrainConfig

CLIPS = [tones.say(tones.sentence(2 + 3 * seed, seed)) for seed in range(3)]
LENGTH = 14


@pytest.fixture(scope="module", params=["multilingual", "english"])
def pair(request, tmp_path_factory):
    folder, many = tmp_path_factory.mktemp("whisper") / "model", request.param != "english"
    theirs = tiny_speech.whisper(folder, 80 if many else 128, many)
    converted = s2s.convert(folder, output=folder.with_name("converted"))
    return s2s.load(converted, device="cpu", precision="fp32"), *theirs


def features(extractor, clips):
    return extractor(clips, sampling_rate=16000, return_tensors="pt").input_features


@torch.no_grad()
def written(model, timed=False, clips=CLIPS, **choices):
    options = model.task.settle({}, {"max_length": LENGTH, **choices})
    language = model.task.controls.code(options.language)
    with ops.using(model.hardware.operations()):
        writer = Writer(model.task, options)
        windows = [Window(torch.from_numpy(clip), 0, timed, language) for clip in clips]
        return writer.write(list(map(writer.encode, windows)))


def test_greedy_text_and_language_are_those_of_transformers(pair):
    ours, theirs, extractor, tokenizer = pair
    inputs, controls = features(extractor, CLIPS), ours.task.controls
    own = torch.stack([ours.task.features(torch.from_numpy(clip)).T for clip in CLIPS])
    torch.testing.assert_close(own, inputs, atol=2e-4, rtol=0)
    stamps = range(controls.no_timestamps, theirs.config.vocab_size)
    plain = {"suppress_tokens": [*theirs.generation_config.suppress_tokens, *stamps]}
    prompt = torch.tensor([controls.previous, *tokenizer.encode(" cat dog").ids])
    cases = [({}, {}), ({"prompt": "cat dog"}, {"prompt_ids": prompt})]
    if controls.languages:
        asked = {"language": "de", "task": "translate"}
        cases.append(({"language": "German", "translate": True}, asked))
        detected = [controls.languages[each.window.language] for each in written(ours)]
        assert detected == theirs.detect_language(inputs).tolist()
    for options, arguments in cases:
        arguments = {"task": "transcribe"} | arguments if controls.languages else arguments
        ids = theirs.generate(inputs, max_new_tokens=LENGTH, **plain, **arguments)
        expected = [text.strip() for text in tokenizer.decode_batch(ids.tolist())]
        found = ours.decode([(clip, 16000) for clip in CLIPS], max_length=LENGTH, **options)
        assert found == expected and all(expected)


@torch.no_grad()
def test_timestamp_rules_are_those_of_transformers(pair):
    ours, theirs, extractor, _ = pair
    config, controls, found = theirs.generation_config, ours.task.controls, written(ours, True)
    for inputs, each in zip(features(extractor, CLIPS), found, strict=True):
        prefix = [ours.task.start_id, *controls.opening(each.window.language, False, True)]
        rules = generation.LogitsProcessorList([
            generation.SuppressTokensLogitsProcessor(config.suppress_tokens),
            generation.WhisperTimeStampLogitsProcessor(config, len(prefix)),
        ])  # fmt: skip
        ids = torch.tensor([prefix + each.hypothesis.tokens])
        logits = theirs(inputs[None], decoder_input_ids=ids).logits
        for place in range(len(prefix), ids.shape[1]):
            assert rules(ids[:, :place], logits[:, place - 1]).argmax() == ids[0, place]


def test_the_rules_agree_on_random_logits(pair):
    config, controls = pair[1].generation_config, pair[0].task.controls
    end, rows = config.eos_token_id, 12
    torch.manual_seed(0)
    weight = torch.randn(pair[1].config.vocab_size, 8)
    weight[:end] *= 1.6
    layer = OutputLayer(weight[:end], weight[end:], torch.arange(0, end, 3))
    random = SimpleNamespace(
        step=lambda _: Prediction(torch.randn(rows, 8), weight), select=lambda _: None
    )
    state, ids = RuledState(random, layer, controls, timed=True), torch.zeros(rows, 1).long()
    rules = generation.WhisperTimeStampLogitsProcessor(config, 1)
    for _ in range(10):
        choice = state.step(ids[:, -1])
        logits = choice.features @ weight.T
        logits[:, config.suppress_tokens] = -torch.inf
        expected = rules(ids, logits)
        torch.testing.assert_close(choice.logits(), expected)
        values, tokens = choice.top(2, layer.banned)
        assert torch.equal(tokens[values.isfinite()], expected.topk(2).indices[values.isfinite()])
        state.select(order := torch.randperm(rows))
        ids = torch.cat([ids, tokens[:, :1]], dim=1)[order]
    stamps = ids > controls.no_timestamps
    assert (stamps[:, 1:] & stamps[:, :-1]).any() and not stamps[:, 3:].all()


def test_a_beam_does_not_depend_on_its_batch(pair):
    together = written(pair[0], True, beam=3)
    assert written(pair[0], True, CLIPS[1:2], beam=3)[0].hypothesis == together[1].hypothesis


@pytest.mark.parametrize("beam", [1, 3])
def test_a_looping_window_is_stopped_and_no_other(beam, pair, monkeypatch):
    options = {"beam": beam, "max_length": None, "min_length": 12}
    first, second, third = (each.hypothesis for each in written(pair[0], **options))
    monkeypatch.setattr(
        "s2s.tasks.asr.whisper.writer.is_looping",
        lambda text, seconds: seconds == len(CLIPS[1]) / 16000 and len(text) == 5,
    )
    before, stopped, after = (each.hypothesis for each in written(pair[0], **options))
    assert (before.tokens, after.tokens) == (first.tokens, third.tokens)
    assert stopped.cut and len(stopped.tokens) == 6 < len(second.tokens)


def test_sampling_the_best_token_is_greedy_search(pair):
    greedy, drawn = (written(pair[0], True, **options) for options in ({}, {"top_k": 1}))
    assert [each.hypothesis.tokens for each in drawn] == [each.hypothesis.tokens for each in greedy]


@torch.no_grad()
def test_thin_padding_with_every_frame_is_the_whole_encoder(pair):
    task = pair[0].task
    frames = task.joined([task.features(torch.from_numpy(CLIPS[0]))])
    with ops.using(pair[0].hardware.operations()):
        whole = task.network.listen(frames).values
        thin, thinner = (task.network.listen_thinly(frames.values, 100, n) for n in (1, 8))
    # The last frame's convolutions reach past the padding.
    torch.testing.assert_close(thin.values[:-1], whole[:-1], atol=0.05, rtol=0)
    assert len(thinner.values) == 100 + 1400 // 8 and len(thinner.rows) == 1500
    assert all(each.hypothesis.tokens for each in written(pair[0], thin_padding=True))


def test_time_warping_is_that_of_transformers():
    for shape in [(1, 5), (7, 40), (9, 4), (3, 1)]:
        costs = np.random.default_rng(0).normal(size=shape)
        rows, columns = _dynamic_time_warping(costs)
        assert warp(costs).tolist() == columns[np.diff(rows, prepend=-1) > 0].tolist()


def test_options_that_do_not_fit_are_refused(pair):
    ours, many = pair[0], bool(pair[0].task.controls.languages)
    cases = [({"n_best": 2}, "n-best"), ({"prompt": "x" * 30}, "--prompt has 31 tokens")]
    cases += [({"language": "fr"}, "language.*fr" if many else "English only")]
    for options, message in cases + [({"translate": True}, "English only")] * (not many):
        with pytest.raises(S2SError, match=message):
            ours.search((CLIPS[0], 16000), **options)
    [ids] = ours.task.tokenizer.encode(["<|endoftext|><|de|><|0.00|>"])
    assert max(ids) < ours.task.tokenizer.eos_id


def test_generation_settings_are_honoured_or_refused(tmp_path, edit):
    *_, tokenizer = tiny_speech.whisper(folder := tmp_path / "model")
    german, translate = map(tokenizer.token_to_id, ["<|de|>", "<|translate|>"])
    for file, values, message in [
        ("config", {"max_source_positions": 750}, "max_source_positions"),
        ("config", {"decoder_attention_heads": 4}, "decoder_attention_heads"),
        ("config", {"vocab_size": 2000}, "no added tokens"),
        ("preprocessor_config", {"feature_size": 128}, "feature_size"),
        ("generation_config", {"forced_decoder_ids": [[1, 5]]}, "only a language and a task"),
        ("generation_config", {"language": "klingon"}, "klingon"),
        ("generation_config", {"no_speech_threshold": 0.3}, "no_speech_threshold"),
    ]:
        kept = (path := folder / f"{file}.json").read_text()
        edit(path, **values)
        with pytest.raises(S2SError, match=message):
            s2s.convert(folder)
        path.write_text(kept)
    edit(folder / "generation_config.json", forced_decoder_ids=[[1, german], [2, translate]])
    task = s2s.load(folder, precision="fp32").task
    assert (task.settle({}, {}).language, task.settle({}, {}).translate) == ("de", True)


def test_fine_tuning(tmp_path):
    theirs, extractor, tokenizer = tiny_speech.whisper(folder := tmp_path / "model")
    texts = {"train": ["ant bee", "cat", "dog " * 40, "eel"], "valid": ["bee"], "test": ["dog"]}
    for split, lines in texts.items():
        with (tmp_path / f"{split}.jsonl").open("w") as file:
            for n, text in enumerate(lines):
                samples = tones.say(text[:7], seed=n)
                samples = np.resize(samples, 31 * 16000) if text == "eel" else samples
                soundfile.write(path := tmp_path / f"{split}{n}.wav", samples, 16000, "FLOAT")
                print(json.dumps({"audio": str(path), "text": text, "language": "de"}), file=file)
    raw = s2s.prepare("asr", **{split: f"{split}.jsonl" for split in texts})
    data, task = s2s.tokenize(raw, like=folder), s2s.load(folder, precision="fp32").task

    rows = read_table(data, "valid").to_batches()[0]
    inputs = features(extractor, [tones.say("bee")])
    detected = tokenizer.id_to_token(int(theirs.detect_language(inputs)))
    unnamed = rows.drop_columns("language")
    common_voice = unnamed.append_column("locale", ["de-CH"])
    for own, language in [(rows, "<|de|>"), (common_voice, "<|de|>"), (unnamed, detected)]:
        labels = tokenizer.encode(f"{language}<|transcribe|><|notimestamps|> bee<|endoftext|>").ids
        expected = theirs(inputs, labels=torch.tensor([labels])).loss * len(labels)
        torch.testing.assert_close(task.loss(own, 0.0, 0.0)[0], expected, rtol=1e-3, atol=0)
    for column in ("language", "locale"):
        french = pa.table(unnamed.append_column(column, ["fr"]))
        with pytest.raises(S2SError, match=rf"{column} column.*fr"):
            replace(task).adapt_to(data, french, TrainConfig())

    settings = {"precision": "fp32", "valid_every": 1, "valid_metric": "loss"}
    run = s2s.train(data, model=folder, settings=settings, max_steps=2)
    assert run.manifest.details["rows_unfit"] == 2
    tuned = s2s.load(s2s.average(run, last=2), precision="fp32").task
    assert tuned.controls == task.controls.model_copy(update={"timestamps": "never"})
    for name, weight in task.network.state_dict().items():
        same = torch.equal(weight, tuned.network.state_dict()[name])
        assert same == (name == "encoder.positions.weight"), name
    with torch.no_grad():
        [output] = tuned.greedy(rows.to_pydict())
    assert output.text
