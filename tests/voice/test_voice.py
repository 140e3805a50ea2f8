"""The default voice, on the language of `tones`. One speaker of it is ten times as quiet."""

import logging
from itertools import combinations

import numpy as np
import pytest
import soundfile
import tones
import torch
from runs import last_weights

import s2s
from s2s.audio.griffin_lim import griffin_lim, rough_log_magnitudes
from s2s.audio.mel import MelSettings, mel_of
from s2s.errors import S2SError
from s2s.models.voice.aligner import best_durations
from s2s.models.voice.harmonics import HIGHEST, LOWEST, harmonics_of
from s2s.models.voice.voice import GriffinLim
from s2s.store.model import open_model, read_config

TOY = {"model.width": 32, "model.feed_forward": 64, "batch_tokens": 250, "precision": "fp32"}
SETTINGS = MelSettings(sample_rate=tones.RATE)
SPELT = dict(zip(tones.WORDS, ["hi", "nine", "cat", "dog", "eel"], strict=True))


def corpus(folder, levels, count):
    tables = {}
    for split, seeds in [("train", range(count)), ("valid", range(900, 902)), ("test", [903])]:
        rows = ["audio,text,speaker"]
        for seed in seeds:
            text, speaker = tones.sentence(2 + seed % 3, seed), list(levels)[seed % len(levels)]
            samples = levels[speaker] * tones.say(text, seed=seed)
            soundfile.write(folder / f"{seed}.wav", samples, tones.RATE)
            rows.append(f"{seed}.wav,{' '.join(map(SPELT.get, text.split()))},{speaker}")
        tables[split] = folder / f"{split}.csv"
        tables[split].write_text("\n".join(rows) + "\n")
    return s2s.prepare("tts", **tables, output=folder / "raw")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voice")
    raw = corpus(folder, {"loud": 1, "soft": 0.1}, 60)
    return s2s.tokenize(raw, language="en", output=folder / "tokenized")


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    settings = TOY | {"learning_rate": 0.02, "warmup_steps": 10, "dropout": 0}
    folder = tmp_path_factory.mktemp("run")
    return s2s.train(dataset, model="voice-tiny", settings=settings, max_steps=150, output=folder)


@pytest.fixture(scope="module")
def voice(run):
    return s2s.load(run, precision="fp32")


def words_in(samples):
    """Those whose tones are loudest, for 60 ms or more on end."""
    power = mel_of(SETTINGS).spectrum(torch.from_numpy(samples)).abs()
    bins = (torch.tensor(list(tones.WORDS.values())) * SETTINGS.window / tones.RATE).round().long()
    level, words = power[:, bins].sum(2).max(1)
    runs = torch.where(level > level.max() / 5, words, -1).unique_consecutive(return_counts=True)
    return " ".join(list(SPELT.values())[w] for w, n in zip(*runs, strict=True) if w >= 0 and n > 3)


def test_it_learns_to_say_new_sentences_as_either_speaker(voice):
    text = "eel dog nine cat"
    loud, soft = (voice.search(text, speaker=name) for name in ("loud", "soft"))
    assert words_in(loud.samples) == words_in(soft.samples) == text
    assert 5 < loud.samples.std() / soft.samples.std() < 20
    assert loud.duration == pytest.approx(4 * 0.41, rel=0.2)
    assert (np.diff(loud.alignment_matrix.argmax(1)) >= 0).all()
    assert len(loud.samples) == len(loud.mel) * SETTINGS.hop


@pytest.mark.parametrize("rate", [0.5, 2, 4])
def test_rate_divides_the_length(voice, rate):
    usual, changed = (len(voice.search("hi nine cat", rate=each).mel) for each in (1, rate))
    assert changed == pytest.approx(usual / rate, abs=2)


def test_a_line_does_not_depend_on_its_batch(voice):
    lines = ["hi nine", "", "cat dog eel " * 9, "dog"]
    for line, together in zip(lines, voice.search(lines), strict=True):
        np.testing.assert_array_equal(voice.search(line).samples, together.samples)


def test_short_lines_stop_and_numbers_are_spoken(voice):
    hi, digit, word, *empty = voice.search(["Hi. ", "9", "nine", "", " ", "..."])
    assert 0 < hi.duration < 2 and not hi.cut
    assert len(word.samples) and np.array_equal(digit.samples, word.samples)
    assert [len(each.samples) for each in empty] == [0, 0, 0]


def test_a_paragraph_is_split_at_its_sentences_and_loses_nothing(voice):
    sentences = ["Hi nine cat dog.", "Eel hi dog cat.", "Nine dog hi eel."]
    whole, *parts = voice.search([" ".join(sentences), *sentences])
    assert whole.split and not parts[0].split
    np.testing.assert_array_equal(whole.samples[: len(parts[0].samples)], parts[0].samples)
    np.testing.assert_array_equal(whole.samples[-len(parts[2].samples) :], parts[2].samples)
    unbroken = voice.search("hi nine " * 20)
    assert unbroken.split and words_in(unbroken.samples).split() == ["hi", "nine"] * 20


def test_unknown_characters_are_reported_once(voice, caplog):
    with caplog.at_level(logging.WARNING):
        odd, alone, plain = voice.search(["hi 雨 nine", "雨", "hi nine"])
    assert caplog.text.count("雨") == 1
    assert np.array_equal(odd.samples, plain.samples) and not len(alone.samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocoder": GriffinLim(MelSettings())}, "sample_rate=22050.*sample_rate=16000"),
        ({"vocoder": GriffinLim(MelSettings(sample_rate=tones.RATE, bands=40))}, "bands=40"),
        ({"speaker": "lout"}, "loud"),
        ({"style": "clip.wav"}, "style tokens"),
        ({"rate": 0}, "rate"),
        ({"beam": 4}, "does not apply"),
    ],
)
def test_what_it_cannot_honour_is_refused(voice, options, message):
    with pytest.raises(S2SError, match=message):
        voice.search("hi", **options)


def test_a_run_resumes_to_the_same_weights(dataset):
    settings = {"model": "voice-tiny", "settings": TOY | {"schedule": "fixed", "warmup_steps": 0}}
    whole = s2s.train(dataset, **settings, max_steps=4, output="whole")
    for steps in (2, 4):
        resumed = s2s.train(dataset, **settings, max_steps=steps, output="resumed")
    assert last_weights(whole.path) == last_weights(resumed.path)


def test_fine_tuning_adds_a_speaker_and_keeps_the_others(run, tmp_path):
    data = s2s.tokenize(corpus(tmp_path, {"new": 0.5}, 6), like=run)
    tuned = s2s.train(data, model=run, settings={"precision": "fp32"}, max_steps=2)
    known = read_config(open_model(tuned))["voice"]
    assert (set(known["speakers"]), known["main_speaker"]) == ({"loud", "soft", "new"}, "new")
    speech = s2s.load(tuned, precision="fp32").search("cat hi", speaker="soft")
    assert words_in(speech.samples) == "cat hi"


def test_the_search_finds_the_best_of_all_alignments():
    scores = torch.randn(3, 4, 9, generator=torch.Generator().manual_seed(0))
    tokens, frames, expected = [4, 1, 3], [9, 5, 3], []
    for own, count, length in zip(scores, tokens, frames, strict=True):
        cuts = [np.diff([0, *cut, length]) for cut in combinations(range(1, length), count - 1)]
        totals = [own[np.arange(count).repeat(cut), np.arange(length)].sum() for cut in cuts]
        expected += cuts[np.argmax(totals)].tolist()
    assert best_durations(scores, torch.tensor(tokens), torch.tensor(frames)).tolist() == expected


@pytest.mark.parametrize("hertz", [110, 205, 330])
def test_a_pitch_is_read_from_frames_and_survives_griffin_lim(hertz):
    times, mel = torch.arange(8000) / tones.RATE, mel_of(SETTINGS)
    frames = mel(sum(torch.sin(2 * torch.pi * hertz * n * times) / n for n in range(1, 20)) / 4)
    rebuilt = mel(griffin_lim(mel, rough_log_magnitudes(mel, frames)))
    pitches, voiced = harmonics_of(SETTINGS, frames.device).pitches(rebuilt[3:-3])
    assert voiced.all()
    assert ((LOWEST * HIGHEST) ** 0.5 * 2**pitches).tolist() == pytest.approx([hertz] * 26, 0.03)


def test_the_transform_is_torchs_and_has_an_inverse():
    mel, samples = mel_of(SETTINGS), torch.randn(1000)
    theirs = torch.stft(
        samples, 1024, 256, window=mel.window, pad_mode="constant", return_complex=True
    )
    torch.testing.assert_close(mel.spectrum(samples), theirs.T, atol=1e-4, rtol=0)
    torch.testing.assert_close(mel.samples(theirs.T)[:1000], samples)
