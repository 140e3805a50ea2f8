"""Which tokens Whisper may write next, worked out with no logits for its 50,000 pieces of text.

With timestamps, a phrase is `<start> text <end>`, times never run backwards, and a timestamp is
written whenever all of them together are likelier than any one piece.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from s2s.models.seq2seq import DecoderState, Prediction
from s2s.tasks.asr.whisper.controls import Controls


@dataclass(frozen=True)
class OutputLayer:
    """In two parts: the text, and the rest from the end token on."""

    text: Tensor
    rest: Tensor
    banned: Tensor
    """Pieces of text that are never written."""

    def best_text(self, features: Tensor, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[rows, k] logits and their tokens, and [rows] the log of the sum over all text."""
        log_probs, tokens = Prediction(features, self.text).top(k, self.banned)
        total = (features * self.text[tokens[:, 0]]).sum(1) - log_probs[:, 0]
        return (log_probs + total[:, None]).cpu().numpy(), tokens.cpu().numpy(), total.cpu().numpy()

    def rest_logits(self, features: Tensor) -> np.ndarray:
        return Prediction(features, self.rest).logits().cpu().numpy()


def log_sum(logits: np.ndarray) -> np.ndarray:
    """Over each row."""
    return torch.from_numpy(logits).logsumexp(1).numpy()


@dataclass(frozen=True)
class Choice:
    """A `Distribution` over the tokens that the rules allow."""

    layer: OutputLayer
    features: Tensor
    rest: np.ndarray
    """The logits from the end token on, with -inf for those that are ruled out."""
    closed: np.ndarray
    """The rows that may not write text."""
    excluded: list[int]
    """Pieces of text that no row may write now."""

    def __getitem__(self, rows: Any) -> "Choice":
        own = {name: getattr(self, name)[rows] for name in ("features", "rest", "closed")}
        return replace(self, **own)

    def top(self, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
        """The layer knows what is `banned`."""
        text, tokens, total = self.layer.best_text(self.features, k + len(self.excluded))
        for token in self.excluded:
            text[tokens == token] = -math.inf
        rest, closed = self._settled(text.max(1))
        text[closed] = total[closed] = -math.inf
        gains = np.hstack([text, rest]) - np.logaddexp(total, log_sum(rest))[:, None]
        others = np.broadcast_to(len(self.layer.text) + np.arange(rest.shape[1]), rest.shape)
        best = torch.from_numpy(gains).topk(min(k, gains.shape[1]))
        return best.values, torch.from_numpy(np.hstack([tokens, others])).gather(1, best.indices)

    def logits(self) -> Tensor:
        text = Prediction(self.features, self.layer.text).logits().cpu()
        text[:, self.layer.banned] = text[:, self.excluded] = -math.inf
        rest, closed = self._settled(text.amax(1).numpy())
        text[closed] = -math.inf
        return torch.cat([text, torch.from_numpy(rest)], dim=1)

    def log_probs(self) -> Tensor:
        return self.logits().log_softmax(1)

    def _settled(self, best_text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`rest` and `closed`, once the rows have been found that must write a timestamp."""
        rest = self.rest.copy()
        best = np.maximum(np.where(self.closed, -math.inf, best_text), rest[:, 0])
        due = log_sum(rest[:, 1:]) > best
        rest[due, 0] = -math.inf
        return rest, self.closed | due


class RuledState:
    """A decoder's state under the rules. Its first step is given the last token of the prefix."""

    def __init__(
        self, state: DecoderState, layer: OutputLayer, controls: Controls, timed: bool
    ) -> None:
        self._state, self._layer, self._controls, self._timed = state, layer, controls, timed
        self._started = False
        self._after_time = np.zeros(0, np.bool_)
        self._latest = np.zeros(0, np.int64)
        """Each row's last timestamp."""

    def step(self, tokens: Tensor) -> Choice:
        layer, end = self._layer, len(self._layer.text)
        features = self._state.step(tokens).features
        if self._timed:
            rest = layer.rest_logits(features)
            closed = self._keep_time(tokens.numpy(), rest)
        else:
            rest = (features * layer.rest[0]).sum(1, keepdim=True).cpu().numpy()
            closed = np.zeros(len(tokens), np.bool_)
        excluded = [] if self._started else self._controls.never_first
        if end in excluded:
            rest[:, 0] = -math.inf
        self._started = True
        return Choice(layer, features, rest, closed, [id_ for id_ in excluded if id_ < end])

    def select(self, rows: Tensor) -> None:
        self._state.select(rows)
        if self._timed:
            self._after_time = self._after_time[rows.numpy()]
            self._latest = self._latest[rows.numpy()]

    def _keep_time(self, tokens: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Rule out timestamps in `rest`, and return the rows that may not write text."""
        end, zero = len(self._layer.text), self._controls.no_timestamps + 1
        if not self._started:
            rest[:, : zero - end] = -math.inf
            rest[:, zero - end + self._controls.latest_start + 1 :] = -math.inf
            self._after_time, self._latest = np.ones(len(tokens), np.bool_), np.zeros_like(tokens)
            return self._after_time
        is_time = tokens >= zero
        opens, closes = is_time & self._after_time, is_time & ~self._after_time
        self._after_time, self._latest = is_time, np.where(is_time, tokens, self._latest)
        earliest = np.where(opens, rest.shape[1], self._latest + ~closes - end)
        for row, column in zip(rest, earliest.tolist(), strict=True):
            row[1:column] = -math.inf
        return closes
