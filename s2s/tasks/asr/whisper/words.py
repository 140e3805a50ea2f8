"""When each word was said: a path through cross-attention, by dynamic time warping."""

import codecs
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.models.speech.whisper import Whisper
from s2s.models.transformer.network import attention_weights
from s2s.ops import Packed
from s2s.search.given import log_probs_in
from s2s.tasks.asr.transcript import Span
from s2s.tasks.asr.whisper.controls import Controls
from s2s.tasks.asr.whisper.windows import FRAME, Window, energies

UNSPACED = ("ja", "lo", "my", "th", "yue", "zh")
"""In these languages, every run of tokens that spells whole characters counts as a word."""
_AUDIBLE = 1e-3
"""A word begins and ends with frames that have this share of its loudest one's energy."""


def follow(
    network: Whisper, controls: Controls, window: Window, prefix: list[int], text: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The frame at which each token of `text` begins, and the last ends; their probabilities."""
    assert window.encoded
    encoded = window.encoded.values[window.encoded.rows]
    frames, found = -(-len(window.samples) // FRAME), []

    def watch(layer: int, queries: Tensor, memory: Tensor) -> None:
        if heads := [head for own, head in controls.alignment_heads if own == layer]:
            found.append(attention_weights(queries, memory[:frames], network.config.heads)[heads])

    previous = Packed.of([[*prefix, *text]]).to(encoded.device)
    features = network.read_output(Packed.joining([encoded]), previous, watch)
    predicting = slice(-len(text) - 1, None)
    prediction = network.prediction(features[predicting][:-1])
    chances = log_probs_in(prediction, previous.values[len(prefix) :]).exp()

    unprompted = 1 + len(controls.opening(window.language, False, False)) + len(text)
    weights = torch.cat(found)[:, -unprompted:]  # [heads, tokens, frames]
    spread, mean = torch.std_mean(weights, dim=1, keepdim=True, correction=0)
    weights = ((weights - mean) / (spread + 1e-12))[:, predicting]
    padded = F.pad(weights, (controls.median_width // 2,) * 2, mode="replicate")
    smooth = padded.unfold(2, controls.median_width, 1).median(3).values
    return warp(-smooth.mean(0).double().cpu().numpy()), chances.cpu().numpy()


def warp(costs: np.ndarray) -> np.ndarray:
    """The column at which the cheapest path from corner to corner enters each row.

    A path moves right, down, or both. A row's best totals are a running minimum over its entries.
    """
    sums = costs.cumsum(1)
    totals, entries = [sums[0]], []
    for row_sums, row in zip(sums[1:], costs[1:], strict=True):
        above = np.minimum(totals[-1], np.concatenate([[np.inf], totals[-1][:-1]]))
        entries.append(above - row_sums + row)
        totals.append(row_sums + np.minimum.accumulate(entries[-1]))
    columns, last = np.zeros(len(costs), np.int64), costs.shape[1] - 1
    for row in range(len(costs) - 1, 0, -1):
        columns[row] = last = int(entries[row - 1][: last + 1].argmin())
        last -= bool(last and totals[row - 1][last - 1] <= totals[row - 1][last])
    return columns


def words_of(
    window: Window, pieces: Sequence[bytes], frames: np.ndarray, chances: np.ndarray, spaced: bool
) -> list[Span]:
    """From the results of `follow` for the tokens that spell these pieces."""
    decoder, texts, firsts = codecs.getincrementaldecoder("utf-8")("replace"), [], []
    for n, piece in enumerate(pieces):
        whole = not decoder.getstate()[0]
        texts.append(decoder.decode(piece, final=n == len(pieces) - 1))
        if not n or piece[:1].isspace() or (whole and not spaced and texts[-1][:1] not in _MARKS):
            firsts.append(n)
    levels, words = energies(window.samples), []
    for first, after in pairwise([*firsts, len(pieces)]):
        start, end = int(frames[first]), int(frames[after])
        if len(own := levels[start:end]):  # The path gives each pause to a word beside it.
            audible = np.flatnonzero(own >= _AUDIBLE * own.max())
            start, end = start + int(audible[0]), start + int(audible[-1]) + 1
        if text := "".join(texts[first:after]).strip():
            confidence = float(chances[first:after].mean())
            words.append(Span(text, window.time(start), window.time(end), confidence))
    return words


_MARKS = frozenset(",.!?:;\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f")
