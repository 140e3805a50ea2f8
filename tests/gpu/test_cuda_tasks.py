"""Every task trains, resumes and decodes on a GPU, and its models move between devices."""

import labelled
import pytest
import tones
from runs import log_of

import s2s

NUMBERS = [" ".join(str(n * 7919)[: 1 + n % 6]) + "." for n in range(1, 150)]


def resumed(data, steps, **options):
    s2s.train(data, max_steps=steps // 2, output="run", device="cuda", **options)
    run = s2s.train(data, max_steps=steps, output="run", device="cuda", **options)
    assert [record["step"] for record in log_of(run.path)] == list(range(1, steps + 1))
    return run


def on_both(run, inputs, **options):
    cpu, cuda = (
        s2s.load(run, device=device, precision=precision).search(inputs, **options)
        for device, precision in [("cpu", "fp32"), ("cuda", "fp32")]
    )
    assert [found.text for found in cuda] == [found.text for found in cpu]
    assert [found.score for found in cuda] == pytest.approx(
        [found.score for found in cpu], abs=2e-3
    )
    return [found.text for found in cuda]


def test_translation(digits, toy, monkeypatch):
    run = resumed(digits, 700, settings=toy | {"learning_rate": 0.01, "dropout": 0.0})
    for beam in (1, 4):
        assert on_both(run, ["3 1 4.", *NUMBERS], beam=beam)[0] == "three one four."
    on_both(run, NUMBERS, max_length=3)
    on_both(run, NUMBERS[:9], n_best=3, no_repeat=2, confidence=True, alignments=True)
    on_both(run, NUMBERS[:9], force_prefix="one", repetition_penalty=1.3)
    on_both(run, NUMBERS[:9], top_k=3)
    monkeypatch.setattr("s2s.search.run._run", None)  # These must go by graphs.
    for precision in ("bf16", "fp16"):
        model = s2s.load(run, precision=precision)
        for lines in (["3 1 4."], ["3 1 4.", *NUMBERS], ["3 1 4."]):
            assert model.decode(lines)[0] == "three one four."


def test_a_run_moves_from_the_cpu_to_a_gpu_and_back(digits, toy):
    settings = toy | {"precision": "fp32", "dropout": 0.0, "schedule": "fixed", "warmup_steps": 0}
    settings |= {"valid_metric": "loss"}
    for steps, device in [(2, "cpu"), (5, "cuda"), (7, "cpu")]:
        moved = s2s.train(digits, settings=settings, max_steps=steps, device=device, output="moved")
    stayed = s2s.train(digits, settings=settings, max_steps=7, device="cpu", output="stayed")
    assert log_of(moved.path)[-1]["loss"] == pytest.approx(
        log_of(stayed.path)[-1]["loss"], rel=2e-3
    )


@pytest.mark.parametrize("model", ["rnnsearch", "convs2s"])
def test_other_translators(digits, model):
    run = resumed(digits, 20, model=model, settings={"model.width": 32, "valid_metric": "loss"})
    assert len(on_both(run, NUMBERS[:6], max_length=8)) == 6


def test_relative_positions_and_gates(digits, toy):
    shape = {"positions": "relative", "gated": True, "norm": "rms", "bias": False}
    run = resumed(digits, 60, settings=toy | {f"model.{k}": v for k, v in shape.items()})
    assert len(on_both(run, NUMBERS[:6], max_length=8)) == 6


@pytest.mark.parametrize("model", ["lstm", "transformer-tiny"])
def test_language_models(counting, model):
    run = resumed(counting, 120, model=model, settings={"window": 16, "batch_tokens": 256})
    assert (
        on_both(run, ["one two three"], beam=1, min_length=2, max_length=2)[0].split()[0] == "four"
    )
    cpu, cuda = (
        s2s.load(run, device=d, precision="fp32").score("one two") for d in ("cpu", "cuda")
    )
    assert cuda.log_prob == pytest.approx(cpu.log_prob, abs=1e-3)


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    return tones.dataset(tmp_path_factory.mktemp("tones"))


@pytest.mark.parametrize(
    "model", ["conformer-tiny", "conformer-streaming-tiny", "jasper-tiny", "deepspeech2-tiny"]
)
def test_speech_recognition(spoken, model):
    settings = tones.PLAIN | {"batch_tokens": 400}
    run, text = resumed(spoken, 140, model=model, settings=settings), tones.sentence(4, seed=999)
    assert on_both(run, [tones.write("new.wav", text, seed=999)]) == [text]
    assert s2s.load(run).decode("new.wav") == text


def test_classification(tmp_path):
    rows = [
        f"{tones.write(f'{n}.wav', word, n)},{word}" for n, word in enumerate([*tones.WORDS] * 8)
    ]
    (tmp_path / "all.csv").write_text("\n".join(["audio,label", *rows]))
    data = s2s.tokenize(s2s.prepare("classify", train="all.csv", valid="all.csv"))
    assert on_both(resumed(data, 80), ["0.wav", "1.wav"]) == [*tones.WORDS][:2]


@pytest.mark.parametrize("model", ["cnn", "bilstm", "transformer-tiny"])
@pytest.mark.parametrize("corpus", [labelled.pairs, labelled.sentences])
def test_labelling_text(corpus, model, tmp_path):
    run = resumed(corpus(tmp_path), 40, model=model, settings=labelled.SHAPES[model])
    assert len(on_both(run, ["we saw Ann\tit was good", "in New York\ta bad film"])) == 2
