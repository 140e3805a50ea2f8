"""A transcript with its times, as SubRip or WebVTT subtitles, or as NIST's CTM."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from s2s.messages import printable
from s2s.tasks.asr.transcript import Span, Transcript

LINE_CHARACTERS = 42
"""A cue has two lines of about this many at most."""
LONGEST_SECONDS = 7.0
PAUSE_SECONDS = 0.8
"""A pause this long ends a cue."""
LINGER_SECONDS = 0.4
"""A cue made of words stays this long after the last, if the next cue leaves room."""

_SENTENCE_END = re.compile(r"[.?!\u3002\uff1f\uff01][\"'\u201d)]*$")
_BETWEEN_IDEOGRAPHS = re.compile(r"(?<=[\u3000-\u9fff]) (?=[\u3000-\u9fff])")
# SubRip has no escapes. An invisible word joiner stops players from seeing a tag or a time.
_SUBRIP_MARKUP = re.compile(r"[<{\\]|--(?=>)")


def subrip(transcript: Transcript) -> Iterator[str]:
    for number, (channel, cue) in enumerate(_in_time_order(transcript), 1):
        text = cue.text if channel is None else f"[{channel}] {cue.text}"
        yield from (str(number), _times(cue).replace(".", ","))
        yield from (_SUBRIP_MARKUP.sub("\\g<0>\u2060", line) for line in _wrapped(text))
        yield ""


def webvtt(transcript: Transcript) -> Iterator[str]:
    yield from ("WEBVTT", "")
    for channel, cue in _in_time_order(transcript):
        first, *rest = (html.escape(line, quote=False) for line in _wrapped(cue.text))
        voice = "" if channel is None else f"<v channel {channel}>"
        yield from (_times(cue), voice + first, *rest, "")


def ctm(key: str, channel: int, transcript: Transcript) -> Iterator[str]:
    """Channels count from 1 here. `key` has no white space."""
    for span in transcript.words or transcript.segments or []:
        for word in _words_of(span):
            times = f"{word.start:.2f} {word.end - word.start:.2f}"
            yield f"{key} {channel + 1} {times} {printable(word.text)} {word.confidence:.2f}"


def cues(transcript: Transcript) -> list[Span]:
    """The model's own phrases, cut where they are too long to read; or else runs of its words."""
    words = [word for word in transcript.words or [] if word.text.strip()]
    if not transcript.segments:
        found = [_cue(run) for phrase in _phrases(words) for run in _readable(phrase)]
        limits = [cue.start for cue in found[1:]] + [transcript.duration]
        return [
            replace(cue, end=max(min(cue.end + LINGER_SECONDS, limit), cue.end))
            for cue, limit in zip(found, limits, strict=False)
        ]
    found, done = [], 0
    for segment in transcript.segments:
        own = _words_of(segment)
        timed = words[done : (done := done + len(own))]
        alike = [word.text.strip() for word in timed] == [word.text for word in own]
        runs = list(_readable(timed if alike else own)) if own else []
        found += [segment] if len(runs) == 1 else map(_cue, runs)
    return found


def _phrases(words: Sequence[Span]) -> Iterator[Sequence[Span]]:
    ends = [
        number
        for number, (word, following) in enumerate(pairwise(words), 1)
        if following.start - word.end >= PAUSE_SECONDS or _SENTENCE_END.search(word.text)
    ]
    return (words[start:end] for start, end in pairwise([0, *ends, len(words)]) if end)


def _readable(words: Sequence[Span]) -> Iterator[Sequence[Span]]:
    """Runs that fit a cue. Each ends at the longest pause in the second half of what would fit."""
    start = 0
    while start < len(words):
        end, characters = start + 1, len(words[start].text)
        while end < len(words):
            characters += 1 + len(words[end].text)
            seconds = words[end].end - words[start].start
            if characters > 2 * LINE_CHARACTERS or seconds > LONGEST_SECONDS:
                choices = range(end, (start + end) // 2, -1)
                end = max(choices, key=lambda at: round(words[at].start - words[at - 1].end, 2))
                break
            end += 1
        yield words[start:end]
        start = end


def _cue(words: Sequence[Span]) -> Span:
    text = _BETWEEN_IDEOGRAPHS.sub("", " ".join(word.text.strip() for word in words))
    return Span(text, words[0].start, words[-1].end, min(word.confidence for word in words))


def _words_of(span: Span) -> list[Span]:
    """They share its time by their lengths."""
    words = span.text.split()
    places = [0, *accumulate(map(len, words))]
    times = [span.start + (span.end - span.start) * at / (places[-1] or 1) for at in places]
    return [
        Span(word, start, end, span.confidence)
        for word, (start, end) in zip(words, pairwise(times), strict=True)
    ]


def _in_time_order(transcript: Transcript) -> list[tuple[int | None, Span]]:
    channels = enumerate(transcript.channels) if transcript.channels else [(None, transcript)]
    found = [(channel, cue) for channel, own in channels for cue in cues(own)]
    return sorted(found, key=lambda pair: pair[1].start)


def _wrapped(text: str) -> list[str]:
    """One line, or two of like length."""
    text = printable(" ".join(text.split()))
    if len(text) <= LINE_CHARACTERS:
        return [text]
    if not (spaces := [found.start() for found in re.finditer(" ", text)]):
        return textwrap.wrap(text, LINE_CHARACTERS)
    middle = min(spaces, key=lambda at: abs(2 * at - len(text)))
    return [text[:middle], text[middle + 1 :]]


def _times(cue: Span) -> str:
    start = round(cue.start * 1000)
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
        for ms in (start, max(round(cue.end * 1000), start + 1))
    )
