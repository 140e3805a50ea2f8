"""What a window's tokens come to: its phrases, and the signs that they are not to be trusted."""

import zlib
from dataclasses import dataclass

from s2s.tasks.asr.whisper.windows import FRAME, RATE, Window
from s2s.tasks.asr.whisper.writer import Written

# These three are Radford et al.'s.
NO_SPEECH, UNSURE, REPETITIVE = 0.6, -1.0, 2.4
MAYBE_NO_SPEECH, SURELY_NO_SPEECH = 0.2, 0.85
MISSED_SECONDS = 1.5
"""This much sound after the last phrase is listened to again."""
STOCK_TOKENS = 10
"""What the model says of silence, such as "Thanks for watching!", is no longer than this."""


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


def finished(phrases: list[Phrase], window: Window) -> tuple[list[Phrase], list[Window]]:
    """Those to keep, and the rest of the window if the model stopped short of its end.

    The model says so by leaving a phrase open, but it may also just skip the last sentence.
    """
    closed = [phrase for phrase in phrases if phrase.end is not None]
    reached = (closed[-1].end or 0) if closed else 0
    if RATE <= reached * FRAME <= len(window.samples) - RATE // 2 and (
        closed != phrases or window.loud_after(reached) >= MISSED_SECONDS
    ):
        return closed, [window.part(reached * FRAME)]
    return phrases, []


def is_speechless(written: Written) -> bool:
    """The less likely the model finds it, the more the text or the sound must bear it out."""
    chance, found = written.no_speech, written.hypothesis
    return (
        (chance > SURELY_NO_SPEECH and found.length <= STOCK_TOKENS)
        or (chance > NO_SPEECH and found.log_prob / found.length < UNSURE)
        or (chance > MAYBE_NO_SPEECH and written.window.steady)
    )


def is_repetitive(text: bytes) -> bool:
    return len(text) > REPETITIVE * len(zlib.compress(text))


def without_loop(tokens: list[int]) -> list[int]:
    """If the tokens end in three or more turns of a loop, only its first turn is kept."""
    kept = len(tokens)
    for period in range(1, len(tokens) // 3 + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= 2 * period:
            kept = min(kept, end)
    return tokens[:kept]
