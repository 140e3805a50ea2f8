"""Every family that hears learns through the real stages, alone and in two processes."""

import pytest
import tones
from runs import log_of

import s2s

PLAIN = tones.PLAIN | {"batch_tokens": 400}


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    return tones.dataset(tmp_path_factory.mktemp("tones"))


@pytest.mark.parametrize("name", ["wave2letter", "jasper", "quartznet", "deepspeech2", "deepasr"])
def test_it_learns_to_hear_tones(spoken, name):
    steps = 300 if name == "wave2letter" else 120  # It has no residual connections.
    run = s2s.train(spoken, model=f"{name}-tiny", settings=PLAIN, max_steps=steps)
    text = tones.sentence(4, seed=999)
    assert s2s.load(run).decode(tones.write("new.wav", text, seed=999)) == text


@pytest.mark.parametrize("zero", [0, 3])
def test_two_processes_take_the_updates_that_one_does(spoken, zero):
    settings = {f"model.{name}": value for name, value in tones.SHAPE.items()}
    settings |= {"dropout": 0, "noise": 1, "precision": "fp32", "optimizer": "adamw"}
    one = s2s.train(spoken, settings=settings, max_steps=3, output="one")
    two = s2s.train(spoken, settings=settings, max_steps=3, procs=2, zero=zero, output="two")
    for ours, theirs in zip(log_of(one.path), log_of(two.path), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)
        assert ours["gradient_norm"] == pytest.approx(theirs["gradient_norm"], rel=1e-3)


@pytest.mark.parametrize("name", ["jasper", "deepasr", "deepspeech2", "conformer"])
def test_zero_3_gathers_the_weights_of_every_layer(spoken, name):
    """DeepSpeed leaves small weights whole, so the convolutions here are large."""
    settings = {"dropout": 0, "precision": "fp32", "optimizer": "adamw", "batch_tokens": 200}
    settings |= {} if name == "jasper" else {"model.channels": 128}
    options = {"model": f"{name}-tiny", "settings": settings, "max_steps": 2}
    one = s2s.train(spoken, **options, output="one")
    two = s2s.train(spoken, **options, procs=2, zero=3, output="two")
    for ours, theirs in zip(log_of(one.path), log_of(two.path), strict=True):
        assert ours["gradient_norm"] == pytest.approx(theirs["gradient_norm"], rel=1e-3)
