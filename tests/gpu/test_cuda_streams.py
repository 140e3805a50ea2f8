"""Streams in CUDA graphs, and features on the device, against whole clips on the CPU."""

import copy

import pytest
import torch
from streaming import SMALL, assert_alike, clips_of, network, streamed, taken_whole

from s2s import ops
from s2s.tasks.asr.pool import Pool

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1, torch.float16: 2e-2}


def pool_of(model, dtype, device):
    from s2s.ops.cuda.operations import CudaOperations

    operations = CudaOperations(dtype, device)
    if device.type == "cpu":
        operations.recorder = lambda: lambda function: function
    with ops.using(operations):
        return Pool(copy.deepcopy(model).to(device))


@pytest.mark.parametrize("dtype", list(TOLERANCE), ids=["fp32", "bf16", "fp16"])
def test_a_few_streams_in_a_pool_that_grows(dtype, device, monkeypatch):
    monkeypatch.setattr("s2s.tasks.asr.pool.GRAPH_ROWS", (8, 24))
    model = network(**SMALL | {"halvings": 3, "decoder_layers": 1})
    clips = clips_of(40_000, 1, 9001, 20_000)
    found = streamed(pool_of(model, dtype, device), clips, (321, 8160, 8160, 35_000))
    assert_alike(found, taken_whole(model, clips), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def test_many_streams_in_a_warm_pool(dtype, device):
    if device.type == "cpu":
        pytest.skip("too slow to interpret")
    model = network(layers=2)
    clips = clips_of(800_000, *range(40_000, 41_000, 7))
    (pool := pool_of(model, dtype, device)).warm(len(clips))
    found = streamed(pool, clips, (321, 8160, 8160, 8160, 30_000))
    assert_alike(found, taken_whole(model, clips), TOLERANCE[dtype])


@pytest.mark.parametrize("features", ["log-mel", "mfcc"])
def test_features_of_whole_clips_on_the_device(features, device):
    from s2s.audio.features import features_of

    settings = network(**SMALL, features=features).config
    for clip in clips_of(1, 9001, 130_000):
        found = features_of(settings, device)(clip.to(device))
        torch.testing.assert_close(found.cpu(), features_of(settings)(clip), atol=1e-3, rtol=0)
