"""Streams of noise through a pool, beside the same clips taken whole."""

import random

import numpy as np
import torch

from s2s import ops
from s2s.models.speech.conformer import Conformer
from s2s.tasks.asr.pool import Cursor
from s2s.tasks.asr.tracks import Piece, encode

SMALL = {"layers": 2, "width": 32, "heads": 1, "feed_forward": 32, "channels": 4, "context": 8}


def network(**shape):
    torch.manual_seed(0)
    settings = Conformer.presets["conformer-streaming"] | shape
    return Conformer(Conformer.Config.parse(settings), 12).eval()


def clips_of(*lengths):
    """Each is as loud as it likes, and grows louder, so that a running mean matters."""
    torch.manual_seed(1)
    return [torch.randn(n) * torch.linspace(0.01, 0.3, n) * 30 ** (n % 3) for n in lengths]


def piece_of(samples, last):
    return Piece(None, samples, 0, last)


@torch.no_grad()
def taken_whole(model, clips):
    with ops.using(ops.Operations(torch.float32)):
        encode(model, pieces := [piece_of(clip, True) for clip in clips])
    return [[piece] for piece in pieces]


def streamed(pool, clips, sizes):
    """The streams join one after another, and each chunk has any of these sizes."""
    draw, found = random.Random(0), [[] for _ in clips]
    waiting, going = list(enumerate(clips)), {}
    while waiting or going:
        for number, clip in waiting[: (joining := 1 + len(going))]:
            going[number] = Cursor(), clip
        waiting, turn = waiting[joining:], []
        for number, (cursor, rest) in list(going.items()):
            size = draw.choice(sizes)
            found[number].append(piece := piece_of(rest[:size], len(rest) < size))
            turn.append((cursor, piece))
            going[number] = cursor, rest[size:]
            if piece.last:
                del going[number]
        pool.encode(turn)
    return found


def assert_alike(found, expected, tolerance):
    for pieces, [whole] in zip(found, expected, strict=True):
        log_probs = np.concatenate([piece.log_probs for piece in pieces])
        np.testing.assert_allclose(log_probs, whole.log_probs, atol=tolerance)
        if whole.encoded is not None:
            encoded = torch.cat([it.encoded for it in pieces if it.encoded is not None])
            torch.testing.assert_close(encoded.cpu(), whole.encoded.cpu(), atol=tolerance, rtol=0)
