"""What a window's tokens come to: its phrases, and the signs that they are not to be trusted."""

import zlib
from dataclasses import dataclass

NO_SPEECH, UNSURE = 0.6, -1.0
"""A window has no text if no speech is likelier than the first, and its tokens have a mean
log-probability below the second (Radford et al. 2023, as is `REPETITIVE`)."""
SURELY_NO_SPEECH = 0.85
REPETITIVE = 2.4
"""Text that compresses by more than this may be a loop."""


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


def is_speechless(no_speech: float, mean_log_prob: float) -> bool:
    return no_speech > (NO_SPEECH if mean_log_prob < UNSURE else SURELY_NO_SPEECH)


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
