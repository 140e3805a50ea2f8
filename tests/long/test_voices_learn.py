"""Tacotron 2, Centaur and the vocoders learn from real speech, with the defaults.

`pytest -s` shows the figures. It all takes about ten minutes on one core.
"""

import re

import jiwer
import pytest
import soundfile
import spoken_digits
import torch
from runs import log_of

import s2s
from s2s.models.voice.voice import GriffinLim
from s2s.ops import Packed
from s2s.store.model import open_model
from s2s.store.shards import read_table
from s2s.tasks.tts.vocoding import load_vocoder


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    return spoken_digits.dataset(data, tmp_path_factory.mktemp("digits"))


def digit_error_rate(texts, clips):
    """Whisper writes "3, 4", "34" or "three four" as it pleases."""
    heard = s2s.load("hf:openai/whisper-base").decode(clips, language="en")
    named = [re.sub(r"\d", lambda n: f" {spoken_digits.NAMES[int(n[0])]} ", each) for each in heard]
    return jiwer.wer(texts, [" ".join(re.findall("[a-z']+", each.lower())) for each in named])


@pytest.mark.parametrize(("model", "steps"), [("tacotron-tiny", 600), ("centaur-tiny", 1000)])
def test_it_aligns_unseen_texts_and_stops_by_itself(digits, model, steps):
    texts = spoken_digits.texts()["test"]
    speeches = s2s.load(s2s.train(digits, model=model, max_steps=steps)).search(texts)
    figures = spoken_digits.alignment_figures(speeches)
    errors = digit_error_rate(texts[:50], [(each.samples, 8000) for each in speeches[:50]])
    print(model, figures, f"WER {errors:.1%}")
    assert figures["stopped"] == 1
    assert figures["never back by over a token"] >= 0.9 and figures["first word to last"] >= 0.9
    assert figures["weight on that token"] > 0.5 and errors < 0.25


def test_style_tokens_copy_the_level_of_a_clip(data, tmp_path):
    corpus = spoken_digits.dataset(data, tmp_path, levels=(1, 0.1))
    run = s2s.train(corpus, model="centaur-tiny", settings={"model.style_tokens": 4}, max_steps=200)
    clip, voice, levels = soundfile.read(tmp_path / "test0.wav")[0], s2s.load(run), []
    for level in (1, 0.1):
        soundfile.write("style.wav", clip * level, spoken_digits.RATE)
        levels.append(voice.search("one two three", style="style.wav").samples.std())
    print("styles", levels)
    assert levels[0] > 4 * levels[1]


@torch.no_grad()
def spectral_error(vocoder, clips, mel):
    made = vocoder.waveforms(Packed.joining(list(map(mel, clips))))
    real, copy = (torch.cat([mel.spectrum(x).abs() for x in each]) for each in (clips, made))
    return float((copy - real).norm() / real.norm())


def test_the_fast_vocoder_beats_griffin_lim_on_unseen_clips(data):
    speech = s2s.tokenize(s2s.prepare("tts", train=data / "ljspeech/ljspeech_100.tar"))
    vocoder = load_vocoder(open_model(s2s.train(speech, model="vocoder-small", max_steps=300)))
    clips = list(map(vocoder.mel.read, read_table(speech, "test")["audio"].to_pylist()))
    ours, plain = (
        spectral_error(each, clips, vocoder.mel) for each in (vocoder, GriffinLim(vocoder.settings))
    )
    print("spectral convergence", ours, plain)
    assert ours < 0.93 * plain


def test_wavenet_learns_to_predict_samples(digits):
    """An even guess among the 256 levels costs 5.5 nats."""
    run = s2s.train(digits, model="wavenet-tiny", max_steps=150)
    print("wavenet", loss := log_of(run.path)[-1]["valid_loss"])
    assert loss < 4


@pytest.mark.parametrize("model", ["tacotron-tiny", "centaur-tiny", "vocoder-tiny", "wavenet-tiny"])
def test_it_trains_in_two_processes_under_zero_3(digits, model):
    """The pre-net's dropout differs by process, so only the vocoders' steps are the same."""
    settings = {"precision": "fp32", "optimizer": "adamw", "valid_rows": 2}
    one = s2s.train(digits, model=model, settings=settings, max_steps=2, output="one")
    two = s2s.train(digits, model=model, settings=settings, max_steps=2, procs=2, zero=3)
    near = 1e-3 if model in ("vocoder-tiny", "wavenet-tiny") else 0.1
    for ours, theirs in zip(log_of(one.path), log_of(two.path), strict=True):
        assert ours["gradient_norm"] == pytest.approx(theirs["gradient_norm"], rel=near)
