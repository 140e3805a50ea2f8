"""The line that shows how training is going."""

from collections import deque
from statistics import fmean

from s2s.training.schedule import State


class Display:
    """Loss, speed and time left, each over the last steps."""

    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=20)
        self._marks: deque[tuple[float, int, float | None]] = deque(maxlen=200)

    def status(self, state: State, loss: float, done: float | None) -> str:
        self._losses.append(loss)
        self._marks.append((state.seconds, state.tokens, done))
        text = (
            f"step {state.step}, epoch {state.position.epochs:.1f}, loss {fmean(self._losses):.3f}"
        )
        then, tokens_then, done_then = self._marks[0]
        if state.seconds > then:
            text += f", {(state.tokens - tokens_then) / (state.seconds - then):,.0f} tokens/s"
        if done and done_then and done > done_then:
            left = round(max(1 - done, 0) * (state.seconds - then) / (done - done_then))
            text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        return text
