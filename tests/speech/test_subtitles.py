"""Cues and joins, which need no model."""

import html
from itertools import pairwise

import numpy as np
import pytest

from s2s.tasks.asr import subtitles
from s2s.tasks.asr.transcript import Span, Transcript
from s2s.tasks.asr.windows import best_join


def said(text, starts, **more):
    words = [Span(w, at, at + 0.2, 0.9) for w, at in zip(text.split(), starts, strict=True)]
    return Transcript(text, 0.0, duration=starts[-1] + 0.3, words=words, **more)


def test_cues_end_at_pauses_and_sentences_and_times_pass_an_hour():
    transcript = said("one two. three four", [0, 0.3, 0.6, 3723])
    assert "\n".join(subtitles.subrip(transcript)) == (
        "1\n00:00:00,000 --> 00:00:00,600\none two.\n\n"
        "2\n00:00:00,600 --> 00:00:01,200\nthree\n\n"
        "3\n01:02:03,000 --> 01:02:03,300\nfour\n"
    )
    assert list(subtitles.webvtt(Transcript("", 0.0, words=[]))) == ["WEBVTT", ""]


@pytest.mark.parametrize("in_one_segment", [False, True])
def test_speech_with_no_pause_is_cut_into_cues_that_can_be_read(in_one_segment):
    text = " ".join(f"word{number}" for number in range(200))
    transcript = said(text, np.arange(200) * 0.25)
    if in_one_segment:
        transcript = Transcript(text, 0.0, segments=[Span(text, 0, 50, 1)])
    cues = subtitles.cues(transcript)
    assert " ".join(cue.text for cue in cues) == text
    assert all(len(cue.text) <= 84 and 0 < cue.end - cue.start <= 7.4 for cue in cues)
    assert all(cue.end <= after.start for cue, after in pairwise(cues))


def test_text_stays_text():
    text = "<i>a</i> & {\\an8}\n\n1 --> 2"
    transcript = Transcript(text, 0.0, segments=[Span(text, 0, 1, 1)])
    *_, line, _ = subtitles.webvtt(transcript)
    assert html.unescape(line) == " ".join(text.split())
    assert not {"<", ">"} & set(line)
    _, _, line, _ = subtitles.subrip(transcript)
    assert line.replace("\u2060", "") == " ".join(text.split())
    assert not any(markup in line for markup in ("<i>", "{\\", "-->"))


def test_a_join_neither_loses_nor_doubles_a_spike_that_has_shifted():
    random = np.random.default_rng(0)
    for _ in range(300):
        places = np.cumsum(random.integers(6, 10, 6)) - 3
        tokens, paths = random.integers(1, 3, 6), np.zeros((2, 60), int)
        for path in paths:
            path[places + random.integers(-1, 2, 6)] = tokens
        cut = best_join(*np.eye(3)[paths], blank=0)
        joined = np.concatenate([paths[0, :cut], paths[1, cut:]])
        assert joined[joined > 0].tolist() == tokens.tolist()
