from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import tones
import torch
from runs import last_weights, log_of

import s2s
from s2s.audio import clips
from s2s.audio.augment import augmented
from s2s.audio.features import Features
from s2s.audio.settings import Augmentation, FeatureSettings
from s2s.errors import S2SError
from s2s.tasks.asr.ctc_loss import disagreement
from s2s.tasks.asr.task import Recognition
from s2s.training import batches
from s2s.training.config import TrainConfig
from s2s.training.mixing import mixed
from s2s.training.task import Census, Sizes

TOY = {f"model.{name}": value for name, value in tones.SHAPE.items()}
TOY |= {"model.bands": 24, "batch_tokens": 200, "precision": "fp32", "valid_metric": "loss"}


def test_an_augmented_run_resumes_to_the_same_weights(spoken):
    settings = TOY | {"schedule": "fixed", "warmup_steps": 0, "noise": 1, "stretch": 0.1}
    whole = s2s.train(spoken, settings=settings, max_steps=4, output="whole")
    for steps in (2, 4):
        resumed = s2s.train(spoken, settings=settings, max_steps=steps, output="resumed")
    assert last_weights(whole.path) == last_weights(resumed.path)


def test_augmentation_does_not_depend_on_the_passes(spoken):
    settings = TOY | {"dropout": 0, "noise": 1}
    runs = [
        s2s.train(spoken, settings=settings | {"micro_batch_tokens": n}, max_steps=1, output=str(n))
        for n in (40, 4000)
    ]
    first, second = (log_of(run.path)[0] for run in runs)
    assert first["gradient_norm"] == pytest.approx(second["gradient_norm"], rel=1e-4)


def test_a_small_corpus_is_changed_most_and_an_imported_model_not_at_all(spoken):
    task = Recognition.create(spoken, "conformer-tiny", tones.SHAPE)
    little, some, much = (Census(1000, round(hours * 90_000), 0) for hours in (0.5, 5, 100))
    fitted = [TrainConfig(**task.defaults(each, False, False)) for each in (little, some, much)]
    assert fitted[0].time_masks > fitted[1].time_masks > fitted[2].time_masks > 0
    assert [bool(config.consistency) for config in fitted] == [True, False, False]
    assert not task.defaults(little, True, True).keys() & Augmentation.model_fields


def test_consistency_compares_two_disguises_of_one_timing():
    features, energies = Features(FeatureSettings()), torch.rand(100, 80)
    how = Augmentation(stretch=0.3, frequency_masks=2, consistency=1)
    first, second = augmented(how, features, energies, np.random.default_rng(0)).chunk(2)
    shown = (first != 0) & (second != 0)
    assert len(first) != 100 and shown.any() and torch.equal(first[shown], second[shown])
    assert not torch.equal(first, second)


def test_each_version_learns_from_the_other_and_does_not_teach_itself():
    logits = torch.randn(2, 5, 7, requires_grad=True)
    [gradient] = torch.autograd.grad(disagreement(*logits.log_softmax(2)), logits)
    torch.testing.assert_close(gradient, logits.softmax(2) - logits.softmax(2).flip(0))


def test_clips_too_short_for_their_text_or_too_long_are_dropped_and_counted(tmp_path, caplog):
    said = {"ant": "ant", "bee cat": "bee cat", "dog": "dog " * 30, "eel " * 12: "eel " * 12}
    rows = [f"{tones.write(f'{n}.wav', heard, n)},{said[heard]}" for n, heard in enumerate(said)]
    (tmp_path / "all.csv").write_text("\n".join(["audio,text", *rows]))
    data = s2s.tokenize(s2s.prepare("asr", train="all.csv", valid="all.csv", test="all.csv"))
    details = s2s.train(data, settings=TOY | {"max_length": 50}, max_steps=1).manifest.details
    assert (details["rows"], details["rows_unfit"], details["rows_too_long"]) == (2, 1, 1)
    assert "1 of 4 train rows, which have too few frames" in caplog.text
    assert "over 2 s of audio" in caplog.text


@pytest.mark.parametrize("weights", [{}, {"few": 1, "many": 1}])
def test_only_the_audio_of_an_update_is_copied(monkeypatch, weights):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 100)
    audio = [bytes([number]) * 10_000 for number in range(200)]
    columns = {"number": range(200), "audio": audio, "corpus": ["few"] * 30 + ["many"] * 170}
    table = pa.Table.from_batches(pa.table(columns).to_batches(30))
    task = SimpleNamespace(sizes=lambda rows: Sizes(*np.ones((3, len(rows)), np.int64)))
    before, epochs = pa.total_allocated_bytes(), mixed(table, ["audio", "number"], weights, 1)
    plan = batches.updates(task, epochs, TrainConfig(batch_tokens=5), batches.Position())
    for _ in range(50):
        rows = next(plan).rows
        assert rows["audio"].to_pylist() == [audio[n] for n in rows["number"].to_pylist()]
        assert pa.total_allocated_bytes() - before < 100_000


def test_processes_share_the_room_for_decoded_clips(monkeypatch, tmp_path):
    content = memoryview(tones.write(tmp_path / "ant.wav", "ant").read_bytes())
    features = Features(FeatureSettings())
    monkeypatch.setattr(clips, "KEPT_BYTES", clips.Clips(features).energies(content).nbytes)
    alone, shared = clips.Clips(features), clips.Clips(features, processes=2)
    assert alone.energies(content) is alone.energies(content)
    assert shared.energies(content) is not shared.energies(content)


def test_models_and_settings_for_the_other_kind_of_input_are_refused(spoken, digits):
    with pytest.raises(S2SError, match="transformer-tiny is a model for text; try conformer-tiny"):
        s2s.train(spoken, model="transformer-tiny")
    with pytest.raises(S2SError, match="jasper-tiny is a model for audio"):
        s2s.train(digits, model="jasper-tiny")
    with pytest.raises(S2SError, match="noise is for audio"):
        s2s.train(digits, settings={"noise": 0.5})
