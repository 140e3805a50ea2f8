"""The signs that the model is going round in a loop.

Speech can repeat itself too, so none of them drops text: the window is tried again in halves.
"""

import zlib

REPETITIVE = 2.4  # Radford et al.'s.
SHORTEST_SPLIT = 4.0
"""A window of fewer seconds than this is not tried again in halves."""
USUAL_TOKENS_A_SECOND = 4
LOOP_TURNS, LOOP_TOKENS = 4, 48


def is_repetitive(text: bytes) -> bool:
    return len(text) > REPETITIVE * len(zlib.compress(text))


def is_looping(text: list[int], seconds: float) -> bool:
    """Whether unfinished text is as much as the audio usually holds, and ends in a long cycle."""
    return (
        seconds >= SHORTEST_SPLIT
        and len(text) > USUAL_TOKENS_A_SECOND * seconds
        and len(text) - len(without_loop(text, LOOP_TURNS)) >= LOOP_TOKENS
    )


def without_loop(tokens: list[int], turns: int = 3) -> list[int]:
    """If the tokens end in at least so many turns of a loop, only its first turn is kept."""
    kept = len(tokens)
    for period in range(1, len(tokens) // turns + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= (turns - 1) * period:
            kept = min(kept, end)
    return tokens[:kept]
