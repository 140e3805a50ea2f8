"""The pool of streams, in its plain form and in the fixed shapes that a GPU captures."""

import pytest
import torch
from streaming import SMALL, assert_alike, clips_of, network, piece_of, streamed, taken_whole
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from s2s import ops
from s2s.tasks.asr.pool import Cursor, Pool


class Replaying(ops.Operations):
    """Its graph of a function is the function."""

    def recorder(self):
        return lambda function: function


def pool_of(model, kind=ops.Operations):
    with ops.using(kind(torch.float32)):
        return Pool(model)


@pytest.mark.parametrize("kind", [ops.Operations, Replaying])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"halvings": 3, "features": "mfcc", "kernel": 1, "decoder_layers": 1},
        {"halvings": 1, "normalize": "none", "hop_ms": 16, "window_ms": 16, "bands": 16},
    ],
)
def test_any_mix_of_streams_and_chunks_gives_the_whole_clips_outputs(shape, kind, monkeypatch):
    monkeypatch.setattr("s2s.tasks.asr.pool.GRAPH_ROWS", (8, 48))
    model, clips = network(**SMALL | shape), clips_of(130_000, 1, 9001, 511, 20_000, 992, 8160)
    found = streamed(pool_of(model, kind), clips, (1, 321, 640, 8160, 8160, 70_000))
    assert_alike(found, taken_whole(model, clips), 1e-4)


def test_a_slot_is_used_again_once_its_stream_ends_or_is_closed_or_lost():
    pool, [clip] = pool_of(network(**SMALL)), clips_of(2000)
    ended, closed, lost = Cursor(), Cursor(), Cursor()
    pool.encode([(each, piece_of(clip, each is ended)) for each in (ended, closed, lost)])
    slots = {ended.slot, closed.slot, lost.slot}
    closed.close()
    closed.close()
    del lost
    pool.encode(turn := [(Cursor(), piece_of(clip, False)) for _ in range(5)])
    assert {cursor.slot for cursor, _ in turn[:3]} == slots
    assert len({cursor.slot for cursor, _ in turn}) == 5


def test_warming_leaves_nothing_to_capture_and_disturbs_no_stream(monkeypatch):
    monkeypatch.setattr("s2s.tasks.asr.pool.GRAPH_ROWS", (16, 32))
    captured = []
    monkeypatch.setattr(Replaying, "recorder", lambda _: lambda f: captured.append(f) or f)
    model, clips = network(**SMALL), clips_of(9000, 9001, 9002)
    pool, cursor = pool_of(model, Replaying), Cursor()
    pool.encode([(cursor, first := piece_of(clips[0][:5000], False))])
    pool.warm(3)
    assert len(captured) == 3  # The pool grew, so the first is captured again.
    found = streamed(pool, clips[1:], [8160])
    pool.encode([(cursor, rest := piece_of(clips[0][5000:], True))])
    assert len(captured) == 3
    assert_alike([[first, rest], *found], taken_whole(model, clips), 1e-4)


class OffTheHost(TorchDispatchMode):
    """A meta tensor has no values, so nothing can read one or take a shape from one either."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        out = function(*arguments, **keywords or {})
        assert all(it.is_meta for it in tree_leaves((arguments, out)) if torch.is_tensor(it))
        return out


def test_a_captured_pass_leaves_the_host_alone(monkeypatch):
    def record(function):
        with OffTheHost():
            function()
        raise StopIteration

    monkeypatch.setattr(Replaying, "recorder", lambda _: record)
    model = network(**SMALL, features="mfcc", decoder_layers=1).to("meta")
    with pytest.raises(StopIteration):
        pool_of(model, Replaying).warm(2)
