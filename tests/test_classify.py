"""Keyword spotting, on words that are glides of a tone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

import s2s as api
from s2s.audio.recording import Recording
from s2s.errors import S2SError
from s2s.stages.decode import decode_lines
from s2s.store.model import open_model
from s2s.store.shards import read_table
from s2s.tasks.classify.spotting import Detector, Labeller, SpottingOptions
from s2s.tasks.classify.task import Classification
from s2s.tasks.classify.windows import Windows
from s2s.text.labels import learn_labels
from s2s.text.tokenizer import Tokenizer
from s2s.training.config import TrainConfig
from s2s.training.task import INPUTS

RATE = 8000
GLIDES = {"1": (300, 700), "0": (1800, 1000), "go on": (2200, 3200), "new": (900, 1400)}
KNOWN = ["1", "0", "go on"]
TOY = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 64, "channels": 8, "bands": 24}
SETTINGS = {f"model.{name}": value for name, value in TOY.items()}


def word(label, random):
    count = int(RATE * random.uniform(0.3, 0.4))
    pitch = np.linspace(*GLIDES[label], count) * random.uniform(0.97, 1.03)
    loudness = random.uniform(0.05, 0.5) * np.hanning(count) ** 0.3
    return (loudness * np.sin(2 * np.pi * pitch.cumsum() / RATE)).astype(np.float32)


def dataset(folder, task="classify", **splits):
    random, files = np.random.default_rng(0), {}
    folder.mkdir(exist_ok=True)
    for split, labels in splits.items():
        lines = ["audio,label" if task == "classify" else "audio,text"]
        for number, label in enumerate(labels):
            soundfile.write(folder / f"{split}{number}.wav", word(label, random), RATE)
            lines.append(f"{split}{number}.wav,{label}")
        files[split] = folder / f"{split}.csv"
        files[split].write_text("\n".join(lines))
    return api.tokenize(api.prepare(task, **files, output=folder / "raw"), output=folder / "data")


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    return dataset(folder, train=KNOWN * 16, valid=[*KNOWN * 3, "new"], test=KNOWN * 4)


@pytest.fixture(scope="module")
def spotter(words, tmp_path_factory):
    settings = SETTINGS | {"batch_tokens": 12, "warmup_steps": 10, "frequency_masks": 0}
    return api.train(words, settings=settings, max_steps=150, output=tmp_path_factory.mktemp("run"))


def test_labels_are_names(tmp_path):
    learn_labels(["1", "1", "0", "01", "<unk>"]).save(tmp_path)
    labels = Tokenizer.load(tmp_path)
    assert labels.decode(labels.encode_target(["1", "1", "0", "01"])) == ["1", "1", "0", "01"]
    assert labels.decode(labels.encode_target(["<unk>"])) == ["<unk>"]
    assert labels.encode_target(["2"]) == [[labels.conventions.unknown_id]]
    assert labels.digest == learn_labels(["<unk>", "01", "0", "1"]).digest
    (tmp_path / "tokenizer/labels.json").write_text('{"0": 1}')
    with pytest.raises(S2SError, match="damaged"):
        Tokenizer.load(tmp_path)


def test_it_learns_and_an_unseen_label_counts_as_wrong(spotter):
    assert open_model(spotter).manifest.details["valid"]["accuracy"] == 90
    [report] = api.score(api.decode(spotter, split="test"), metrics=["accuracy", "f1"])
    assert report["accuracy"] == report["f1"] == 100


def test_the_loss_is_for_each_clip_and_agrees_with_decoding(spotter, words):
    model, rows = api.load(spotter), read_table(words, "valid").to_batches()[0]
    outputs = model.search(rows["audio"].to_pylist())
    chances = [
        entry["probability"]
        for output, label in zip(outputs, rows["label"].to_pylist(), strict=True)
        for entry in output.more["probabilities"]
        if entry["label"] == label
    ]
    assert len(chances) == 9 and model.task.sizes(rows).tokens.tolist() == [1] * 10
    assert float(model.task.loss(rows, 0, 0)[1]) == pytest.approx(-np.log(chances).sum(), abs=1e-2)


def test_silence_around_a_word_and_its_loudness_do_not_matter(spotter):
    random = np.random.default_rng(1)
    clips = [np.pad(word(name, random), (3 * RATE, RATE)) * 0.02 for name in KNOWN]
    assert api.load(spotter).decode([(clip, RATE) for clip in clips]) == KNOWN


def test_silence_gets_a_label_with_a_warning_and_is_never_detected(spotter, caplog):
    model, noise = api.load(spotter), np.random.default_rng(0).normal(0, 0.1, 5 * RATE)
    sounds = [(np.zeros(5 * RATE), RATE), (noise, RATE), (np.zeros(1), RATE)]
    assert model.decode(sounds, detect=KNOWN) == ["", "", ""]
    assert model.decode(sounds[0]) in KNOWN and "none of the labels" in caplog.text


def test_the_command_finds_words_with_their_times(spotter, s2s):
    random, said = np.random.default_rng(2), ["1", "0", "go on", "1", "1", "0"]
    samples = random.normal(0, 0.001, 8 * RATE)
    for number, name in enumerate(said):
        clip = word(name, random)
        samples[int((0.5 + 1.1 * number) * RATE) :][: len(clip)] += clip
    soundfile.write("long.wav", samples, RATE)
    options = "--detect", "1", "go on", "--threshold", 0.5, "--to", "jsonl"
    found = json.loads(s2s("decode", spotter, "long.wav", *options).stdout)
    assert found["output"] == "1 go on 1 1"
    assert [w["start"] for w in found["words"]] == pytest.approx([0.5, 2.7, 3.8, 4.9], abs=0.12)
    model, options = api.load(spotter), {"detect": ["1", "go on"], "threshold": 0.5}
    cues = list(decode_lines(model, ["long.wav"], to="srt", **options))
    assert " ".join(cues[2::4]) == found["output"]
    with pytest.raises(S2SError, match="for --n-best, give --to jsonl"):
        next(decode_lines(model, ["long.wav"], n_best=2))


def test_clips_with_no_labels_are_decoded_and_never_scored(spotter):
    Path("clips").mkdir()
    soundfile.write("clips/a.wav", word("0", np.random.default_rng(0)), RATE)
    found = api.decode(spotter, data=api.prepare("classify", test="clips"))
    assert read_table(found, "test")["output"].to_pylist() == ["0"]
    with pytest.raises(S2SError, match="every reference is empty"):
        api.score(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detect": ["go"]}, "label"),
        ({"threshold": 0.3}, "without --detect"),
        ({"detect": ["1"], "threshold": 1.5}, "less than 1"),
        ({"detect": ["1"], "n_best": 2}, "does nothing"),
        ({"beam": 3}, "does not apply"),
    ],
)
def test_options_that_mean_nothing_are_refused(spotter, options, message):
    with pytest.raises(S2SError, match=message):
        api.load(spotter).search((np.zeros(RATE), RATE), **options)


def test_a_model_of_long_clips_detects_nothing(spotter):
    task = replace(api.load(spotter).task, usual_seconds=10)
    with pytest.raises(S2SError, match="clips of up to 3 s"):
        task.decoder({}, {"detect": ["1"]})


def told(windows):
    """A perfect network, for recordings whose samples are the ids of their frames."""
    return [10 * torch.eye(3)[window[::4].long()] for window in windows]


def test_each_occurrence_comes_once_wherever_the_windows_fall():
    labels, windows = learn_labels("ab"), Windows(told, 1.6, 0.04)
    detector = Detector(windows, labels, SpottingOptions(detect=["a"]))
    spoken = [0] * 10 + [2] * 3 + [0] * 55 + [1] * 10 + [0] * 2 + [2] * 5 + [0] * 8
    ids = [np.repeat(np.float32([2] * shift + spoken), 4) for shift in range(45)]
    found = detector.recognize(Recording([samples], 100, 100) for samples in ids)
    for shift, transcript in zip(range(45), found, strict=True):
        frames = [[round(t * 25) - shift for t in (w.start, w.end)] for w in transcript.words]
        assert frames == [[0, 10], [13, 68], [85, 93]]


def test_a_long_recording_is_never_held_whole():
    read = heard = 0

    def blocks():
        nonlocal read
        for second in range(1000):
            read += 1
            yield np.full(100, 1 if second == 700 else 2, np.float32)

    def listening(windows):
        nonlocal heard
        heard += 0.4 * len(windows)
        assert read - heard < 5 and len(windows) < 50
        return told(windows)

    labeller = Labeller(Windows(listening, 1.6, 0.04), learn_labels("ab"), SpottingOptions())
    assert [each.text for each in labeller.recognize([Recording(blocks(), 100, 100)])] == ["b"]


@pytest.mark.parametrize(
    "preset", ["conformer-streaming-tiny", "quartznet-tiny", "deepspeech2-tiny", "deepasr-tiny"]
)
def test_any_family_takes_scenes_and_long_recordings(words, preset):
    task, table = Classification.create(words, preset, {}), read_table(words, "train")
    config = TrainConfig(stretch=0.2, noise=1)
    task.adapt_to(words, table, config)
    rows = table.to_batches()[0][:4]
    first, again = (
        task.inputs(rows, config, [np.random.default_rng(n) for n in range(4)]) for _ in range(2)
    )
    assert all(map(np.array_equal, first, again))
    column = pa.array([each.ravel() for each in first], pa.large_list(pa.float32()))
    task.loss(rows.append_column(INPUTS, column), 0.1, 0.1)[0].backward()
    assert all(weight.grad.isfinite().all() for weight in task.network.parameters())
    task.network.eval()
    sounds = [(np.ones(count), RATE) for count in (1, 2 * RATE)]
    outputs = task.greedy(task.rows_of(sounds, None))
    assert [output.text in KNOWN for output in outputs] == [True, True]


def test_training_goes_on_from_a_classifier_with_other_labels(spotter):
    others = dataset(Path("others"), train=["new", "1"] * 4, valid=["1", "new"])
    run = api.train(others, model=spotter, settings={"learning_rate": 1e-6}, max_steps=1)
    old, new = (api.load(each).task for each in (spotter, run))
    assert new.tokenizer.names == ["1", "new"]
    torch.testing.assert_close(
        new.network.output.weight[[0, 2]], old.network.output.weight[[1, 3]], atol=1e-4, rtol=0
    )


def test_training_starts_from_the_encoder_of_a_recogniser(words):
    speech = dataset(Path("speech"), "asr", train=["1", "0"] * 4, valid=["1", "0"])
    base = api.train(speech, settings=SETTINGS | {"model.decoder_layers": 1}, max_steps=1)
    run = api.train(words, model=base, settings={"freeze": "input.*"}, max_steps=1)
    old, new = (api.load(each).task for each in (base, run))
    assert new.name == "classify" and new.tokenizer.names == sorted(KNOWN)
    assert torch.equal(new.network.input.weight, old.network.input.weight)
