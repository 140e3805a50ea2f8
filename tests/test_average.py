"""`s2s average`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import s2s as api
from s2s.store.manifest import write_json
from s2s.store.model import best_first, checkpoints, write_tensors
from s2s.store.publish import Recipe, publish


def weights(model):
    return load_file(Path(model) / "model.safetensors")


def handmade(name, step, tensors, tokenizer="one"):
    def write(draft):
        write_tensors(draft.folder / "model.safetensors", tensors)
        write_json(draft.folder / "config.json", {"tokenizer": tokenizer})
        draft.details |= {"step": step, "origin": "seed 1"}

    return publish(Recipe("average", 0, "model", "translate", {"name": name}), name, write)


@pytest.mark.parametrize("option", ["--best", "--last"])
def test_a_runs_checkpoints(s2s, trained, option):
    found = checkpoints(trained.path)
    chosen = best_first(found)[:2] if option == "--best" else found[-2:]
    model = s2s("average", option, 2, stdin=f"{trained}\n").stdout.strip()
    for name, mean in weights(model).items():
        assert np.allclose(mean, (weights(chosen[0])[name] + weights(chosen[1])[name]) / 2)


def test_floats_are_summed_widely_and_integers_are_the_newests():
    values = {10: 3e38, 9: 3e38, 2: -3e38}
    models = [
        handmade(f"m{step}", step, {"w": np.float32([value]), "count": np.int64([step])})
        for step, value in values.items()
    ]
    mean = weights(api.average(*models))
    assert mean["w"] == pytest.approx(1e38)
    assert (mean["w"].dtype, mean["count"].tolist()) == (np.float32, [10])


def test_unlike_models_are_refused(trained):
    one = handmade("one", 1, {"w": np.float32([1])})
    for other, message in [
        (handmade("two", 1, {"w": np.float32([1])}, tokenizer="two"), "different tokenizers"),
        (handmade("wide", 1, {"w": np.float32([1, 2])}), "different tensors"),
        (trained, "different shapes"),
    ]:
        with pytest.raises(api.S2SError, match=message):
            api.average(one, other)


def test_the_mean_finds_its_dataset_after_the_run_is_gone(digits, toy):
    run = api.train(digits, settings=toy, max_steps=3)
    model = api.average(run)
    shutil.rmtree(run)
    assert (
        api.decode(model, split="valid").manifest.inputs["dataset"].digest == digits.manifest.digest
    )


def test_a_checkpoint_is_never_overwritten(trained):
    with pytest.raises(api.S2SError, match="holds training"):
        api.average(trained, output=checkpoints(trained.path)[0])
