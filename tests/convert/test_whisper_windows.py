"""Long audio, silence and loops. A script that hears the words of `tones` stands for the search."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
import tiny_speech
import tones
import torch

import s2s
from s2s.search.requests import Hypothesis
from s2s.tasks.asr.whisper.loops import is_looping, without_loop
from s2s.tasks.asr.whisper.windows import FRAME, Window, energies
from s2s.tasks.asr.whisper.words import words_of
from s2s.tasks.asr.whisper.writer import Writer, Written


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tiny_speech.whisper(folder := tmp_path_factory.mktemp("whisper") / "model")
    converted = s2s.convert(folder, output=folder.with_name("converted"))
    return s2s.load(converted, device="cpu", precision="fp32")


@pytest.fixture
def script(model, monkeypatch):
    """Each word is a phrase. `spoil` changes what is written for a window."""
    zero, seen = model.task.controls.no_timestamps + 1, []

    def hear(window):
        loud = np.diff(np.r_[0, energies(window.samples) > 1e-3, 0]).nonzero()[0].tolist()
        tokens = []
        for start, end in zip(loud[::2], loud[1::2], strict=True):
            spectrum = np.abs(np.fft.rfft(window.samples[start * FRAME : end * FRAME], 16000))
            word = max(tones.WORDS, key=lambda word: spectrum[tones.WORDS[word][0]])
            [ids] = model.task.tokenizer.encode([word])
            tokens += [zero + start, *ids, zero + end] if window.timed else ids
        seen.append(window)
        return Written(replace(window, language="en"), Hypothesis(tokens, -1.0, -0.1), 0.0)

    def install(spoil=lambda written: written):
        monkeypatch.setattr(Writer, "write", lambda _, windows: [spoil(hear(w)) for w in windows])
        return seen

    return install


def spoken(count):
    """Slow enough that five words are no sign of a loop."""
    text = tones.sentence(count, 0)
    parts = [np.pad(tones.say(word, seed=n), (0, 24000)) for n, word in enumerate(text.split())]
    ends = np.cumsum([len(part) for part in parts]) / 16000 - 1.5
    return text, (np.concatenate(parts), 16000), ends


def with_tokens(written, tokens, **more):
    return replace(written, hypothesis=replace(written.hypothesis, tokens=tokens, **more))


@pytest.mark.parametrize("threads", [1, 2])
def test_long_audio_has_each_word_once_at_its_time(threads, model, script):
    (text, audio, ends), seen, before = spoken(50), script(), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        long, clip = model.search([audio, (tones.say("cat"), 16000)], times=True)
    finally:
        torch.set_num_threads(before)
    assert (long.text, clip.text) == (text, "cat") and len(seen) > 4
    assert max(window.seconds for window in seen) <= 30
    np.testing.assert_allclose([segment.end for segment in long.segments], ends, atol=0.03)
    assert [word.text for word in long.words] == text.split()
    times = [time for word in long.words for time in (word.start, word.end)]
    assert times == sorted(times) and 60 < times[-1] <= long.duration


@pytest.mark.parametrize("lost", [1, 2, 3, 27])
def test_speech_after_the_last_closed_phrase_is_decoded_again(lost, model, script):
    text, audio, _ = spoken(25)
    script(lambda w: w if w.window.start else with_tokens(w, w.hypothesis.tokens[:-lost]))
    found = model.search(audio, times=True).text
    if lost != 3:
        assert found == text
    else:  # One short word after a closed phrase is too little sound to doubt the model.
        assert len(found.split()) == 24


def test_long_audio_has_timestamps_only_where_its_text_is_too_sparse(model, script):
    text, audio, _ = spoken(25)
    seen = script(lambda w: with_tokens(w, w.hypothesis.tokens + w.hypothesis.tokens[::-1]))
    assert model.decode(audio) and not any(window.timed for window in seen)
    script(lambda w: w if w.window.timed else with_tokens(w, w.hypothesis.tokens[:1]))
    assert model.decode(audio) == text
    assert model.decode(spoken(5)[1]) == text.split()[0]  # A clip is left as the model wrote it.


@pytest.mark.parametrize(("early", "expected"), [(12, "ant bee cat"), (0, "ant bee bee cat")])
def test_a_word_that_a_timestamp_cuts_comes_once_and_a_repeated_one_twice(
    early, expected, model, script
):
    def stop_short(written):
        *kept, end = written.hypothesis.tokens[:6]
        return with_tokens(written, [*kept, end - early, end - early])

    script(lambda w: w if w.window.start else stop_short(w))
    samples = np.concatenate([np.pad(tones.say(word), (0, 16000)) for word in expected.split()])
    assert model.search((samples, 16000), times=True).text == expected


def test_a_loop_is_tried_again_in_halves_and_at_last_cut(model, script):
    text, audio, _ = spoken(12)
    script(lambda w: with_tokens(w, w.hypothesis.tokens[:1] * 60) if w.window.seconds > 9 else w)
    assert model.decode(audio) == text
    script(lambda w: with_tokens(w, w.hypothesis.tokens * 20, cut=True))
    found = model.search((tones.say("ant bee"), 16000))
    assert (found.text, found.cut) == ("ant bee", True)
    script()
    assert model.decode((tones.say("ant " * 20), 16000)).split() == ["ant"] * 20
    assert without_loop([1, 2, 3, 2, 3, 2, 3, 2]) == [1, 2, 3]
    assert without_loop([1, 2, 2]) == [1, 2, 2]


def test_repetition_is_no_loop_until_it_is_exact_and_more_than_the_audio_holds():
    def tokens(text):
        return [zlib.crc32(word.encode()) for word in text.replace(",", " ,").split()]

    knitting = " ".join(f"make one, knit {n}, knit two together," for n in [3, 3, 7, 7] * 3 + [1])
    counting = ", ".join(map(str, range(90)))
    chorus = "row, row, row your boat, gently down the stream, merrily, merrily, merrily, " * 3
    for text, seconds in [(knitting, 30), (counting, 10), (chorus, 10), ("no, " * 50, 30)]:
        said = tokens(text)
        assert not any(is_looping(said[:count], seconds) for count in range(len(said) + 1))
    loop = tokens("knit five, make one, " + "knit one, " * 150)
    assert next(count for count in range(450) if is_looping(loop[:count], 30)) == 121
    assert not is_looping(loop, 3)  # It could not be tried again in halves.


def test_silence_and_noise_have_no_text(model, script):
    found = model.search((np.zeros(70 * 16000, np.float32), 16000), times=True)
    assert (found.text, found.words, found.duration) == ("", [], 70)
    hiss = np.random.default_rng(0).normal(0, 0.1, 32000).astype(np.float32), 16000
    speech = tones.say("ant bee"), 16000
    for audio, no_speech, log_prob, kept in [
        (hiss, 0.3, -0.1, False),
        (speech, 0.3, -9.0, True),
        (speech, 0.7, -0.1, True),
        (speech, 0.7, -9.0, False),
        (speech, 0.9, -0.1, False),
    ]:

        def spoil(written, no_speech=no_speech, log_prob=log_prob):
            tokens = written.hypothesis.tokens
            return replace(with_tokens(written, tokens, log_prob=log_prob), no_speech=no_speech)

        script(spoil)
        assert bool(model.decode(audio)) == kept


def test_words_hold_whole_characters_and_no_pauses():
    window = Window(torch.from_numpy(np.pad(np.sin(np.arange(6400.0)), (3200, 6400))), 16000)
    pieces = ["雪".encode()[:1], "雪".encode()[1:], "犬".encode(), "。".encode()]
    frames, chances = np.array([0, 5, 20, 25, 50]), np.array([0.2, 0.4, 1, 1])
    first, second = words_of(window, pieces, frames, chances, spaced=False)
    assert (first.text, first.start, first.end) == ("雪", 1.2, 1.4)
    assert (second.text, second.start, second.end) == ("犬。", 1.4, 1.6)
    assert first.confidence == pytest.approx(0.3)
