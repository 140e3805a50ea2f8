"""Exports, run by their own runtimes against the model that they were made from."""

import json
import re
import sys
from pathlib import Path

import ctranslate2
import pytest
import torch

import s2s as api
from s2s import S2SError
from s2s.convert import ctranslate2 as to_ctranslate2
from s2s.models import PRESETS
from s2s.ops import Packed
from s2s.store.publish import Recipe, publish
from s2s.tasks.translate import Translation

SHAPE = {"encoder_layers": 2, "decoder_layers": 2, "width": 24, "heads": 2, "feed_forward": 40}
RELATIVE = {"positions": "relative", "relative_buckets": 8, "relative_distance": 10}
LEARNED = {"positions": "learned", "max_positions": 30, "scale_embedding": False}
T5 = RELATIVE | {"head_size": 8, "norm": "rms", "bias": False, "scale_embedding": False}
AFTER = {"norm_place": "after", "output_bias": True}
VARIANTS = {
    "preset": {},
    "t5": T5 | {"scale_output": True, "norm_epsilon": 0.1},
    "flan-t5": T5 | {"gated": True, "activation": "gelu_tanh", "tied_output": False},
    "bart": LEARNED | AFTER | {"embedding_norm": True, "activation": "gelu"},
    "marian": AFTER | {"activation": "silu"},
    "gpt2": LEARNED | {"encoder_layers": 0, "activation": "gelu_tanh"},
}


@pytest.fixture
def random_model(digits):
    """Writes a model in which no bias is zero and no gain is one, and returns its network."""

    def make(settings, preset="transformer-tiny"):
        torch.manual_seed(0)
        task = Translation.create(digits, preset, settings)
        for parameter in task.network.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        recipe = Recipe("average", 1, "model", "translate")
        publish(recipe, "model", lambda draft: task.save(draft.folder))
        return task.network.eval()

    return make


@pytest.mark.parametrize("variant", VARIANTS)
def test_ctranslate2_scores_as_the_model_does(random_model, variant):
    network = random_model(SHAPE | VARIANTS[variant])
    folder = api.convert("model", to="ctranslate2").path
    settings = json.loads((folder / "export.json").read_text())
    tokens = json.loads(next(folder.glob("*vocabulary.json")).read_text())
    source, target = list(range(20, 35)), [*range(60, 48, -1), settings["end_id"]]
    given, wanted = ([tokens[id_] for id_ in ids] for ids in (source, target))
    if settings["has_encoder"]:
        [found] = ctranslate2.Translator(str(folder)).score_batch([given], [wanted[:-1]])
    else:
        [found] = ctranslate2.Generator(str(folder)).score_batch([given + wanted])
    ours = network.predict(Packed.of([source]), Packed.of([target]).shifted(settings["start_id"]))
    expected = ours.log_probs()[range(len(target)), target].tolist()
    assert found.log_probs[-len(target) :] == pytest.approx(expected, abs=1e-4)


# Tracing takes seconds for each layer, so these two mix the families' traits. With the preset in
# the manual's test, they cover every setting.
@pytest.mark.parametrize(
    "settings",
    [
        VARIANTS["flan-t5"] | {"scale_output": True, "encoder_layers": 1, "decoder_layers": 1},
        VARIANTS["bart"] | {"encoder_layers": 0},
    ],
    ids=["relative", "no encoder"],
)
def test_onnx_scores_a_padded_batch_as_the_model_does(random_model, settings):
    random_model(SHAPE | settings)
    export = api.convert("model", to="onnx")
    assert export.manifest.details["difference"] < 1e-4
    assert ("encoder.onnx" in export.manifest.files) == bool(settings["encoder_layers"])
    assert sys.prefix.encode() not in (export.path / "decoder.onnx").read_bytes()


def test_the_code_in_the_manual(trained, s2s, capsys):
    printed = s2s("convert", "--to", "ctranslate2", "-o", "my-model-ct2", stdin=f"{trained}\n")
    assert printed.stdout == "my-model-ct2\n"
    api.convert(trained, to="onnx", output="my-model-onnx")
    capsys.readouterr()
    manual = (Path(__file__).parents[1] / "docs/export.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, {})
    assert capsys.readouterr().out == "three one four.\n" * 2


def test_a_wrong_export_is_not_published(random_model, monkeypatch):
    random_model(SHAPE)
    monkeypatch.setitem(to_ctranslate2._ACTIVATIONS, "relu", ctranslate2.specs.Activation.GELU)
    with pytest.raises(S2SError, match="does not compute what the model does"):
        api.convert("model", to="ctranslate2", output="out")
    assert not Path("out").exists()


def test_what_ctranslate2_cannot_run_is_refused(random_model):
    random_model(SHAPE | RELATIVE | {"encoder_layers": 0})
    with pytest.raises(S2SError, match="relative positions with no encoder"):
        api.convert("model", to="ctranslate2")


def test_other_families_are_refused(random_model):
    preset, family = next(row for row in PRESETS.items() if row[1] != "transformer")
    random_model({}, preset)
    with pytest.raises(S2SError, match=f"its family is {family}"):
        api.convert("model", to="onnx")


def test_a_missing_extra_is_named_with_its_install_command(random_model, monkeypatch):
    random_model(SHAPE)
    monkeypatch.delitem(sys.modules, "s2s.convert.ctranslate2")
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(S2SError, match=re.escape("ctranslate2; run `pip install 's2s[export]'`")):
        api.convert("model", to="ctranslate2")
