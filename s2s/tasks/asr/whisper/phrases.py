"""What a window's tokens come to: its phrases, and the signs that they are not to be trusted."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from s2s.tasks.asr.whisper.windows import FRAME, RATE, Window
from s2s.tasks.asr.whisper.writer import Written

# These two are Radford et al.'s.
NO_SPEECH, UNSURE = 0.6, -1.0
MAYBE_NO_SPEECH, SURELY_NO_SPEECH = 0.2, 0.85
MISSED_SECONDS = 1.5
"""This much sound after the last phrase is listened to again."""
FEWEST_TOKENS_A_SECOND = 2.5
"""Of loud sound. Read English has 3.5 to 6, and other languages have more."""
STOCK_TOKENS = 10
"""What the model says of silence, such as "Thanks for watching!", is no longer than this."""
ECHO_WORDS, ECHO_FRAMES = 2, 10
"""So many words may be heard on both sides of a cut, if most of the next frames are loud."""

Speller = Callable[[list[int]], bytes]


@dataclass(frozen=True)
class Phrase:
    tokens: list[int]
    start: int
    end: int | None
    """In encoded frames. None if no timestamp closed it."""


def phrases_of(tokens: list[int], zero: int) -> list[Phrase]:
    """`zero` is the first timestamp. A last phrase may be open, and then it may be empty."""
    phrases, text, start = [], [], None
    for token in tokens:
        if token < zero:
            text.append(token)
        elif text:
            phrases.append(Phrase(text, start or 0, token - zero))
            text, start = [], None
        else:
            start = token - zero
    return [*phrases, Phrase(text, start or 0, None)] if text or start is not None else phrases


def finished(
    phrases: list[Phrase], window: Window, spelt: Speller
) -> tuple[list[Phrase], list[Window]]:
    """Those to keep, and the rest of the window if the model stopped short of its end.

    The model says so by leaving a phrase open, but it may also just skip the last sentence.
    """
    closed = [phrase for phrase in phrases if phrase.end is not None]
    reached = (closed[-1].end or 0) if closed else 0
    if RATE <= reached * FRAME <= len(window.samples) - RATE // 2 and (
        closed != phrases or window.loud_after(reached) >= MISSED_SECONDS
    ):
        loud = window.loud_after(reached) - window.loud_after(reached + ECHO_FRAMES)
        before = spelt(closed[-1].tokens) if 2 * loud * RATE > ECHO_FRAMES * FRAME else b""
        return closed, [replace(window.part(reached * FRAME), before=before)]
    return phrases, []


def without_echo(phrase: Phrase, before: bytes, spelt: Speller) -> Phrase:
    """Less its first words if they end `before`, as a timestamp can come early."""
    tokens, last = phrase.tokens, _words(before)[-ECHO_WORDS:]
    for count in range(len(tokens) if last else 0, 0, -1):
        first = _words(spelt(tokens[:count]))
        if first and first == last[-len(first) :] and not spelt(tokens[count:])[:1].strip():
            return replace(phrase, tokens=tokens[count:])
    return phrase


def _words(text: bytes) -> list[str]:
    return re.findall(r"\w+", text.decode(errors="replace").lower())


def is_sparse(written: Written) -> bool:
    """Without timestamps, this is the only sign that the model has skipped speech."""
    return len(written.hypothesis.tokens) < FEWEST_TOKENS_A_SECOND * written.window.loud_after(0)


def is_speechless(written: Written) -> bool:
    """The less likely the model finds it, the more the text or the sound must bear it out."""
    chance, found = written.no_speech, written.hypothesis
    return (
        (chance > SURELY_NO_SPEECH and found.length <= STOCK_TOKENS)
        or (chance > NO_SPEECH and found.log_prob / found.length < UNSURE)
        or (chance > MAYBE_NO_SPEECH and written.window.steady)
    )
