"""Vocoders through the real stages."""

import io

import numpy as np
import pytest
import soundfile
import tones
from runs import last_weights

import s2s
from s2s.errors import S2SError
from s2s.store.shards import read_table

TOY = {"batch_tokens": 2, "precision": "fp32", "schedule": "fixed", "warmup_steps": 0}
WAVENET = {"model.cycle_layers": 2, "model.hop": 16, "model.bands": 8, "model.piece": 8}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Some clips are shorter than an excerpt."""
    folder, tables = tmp_path_factory.mktemp("vocoding"), {}
    for split, lengths in [
        ("train", [9000, 2200, 9500]),
        ("valid", [2000]),
        ("test", [3000, 1900]),
    ]:
        rows = ["audio,text"]
        for size in lengths:
            text = tones.sentence(3, size)
            soundfile.write(
                folder / f"{size}.wav", tones.say(text)[-size - 3000 : -3000], tones.RATE
            )
            rows.append(f"{size}.wav,{text}")
        tables[split] = folder / f"{split}.csv"
        tables[split].write_text("\n".join(rows) + "\n")
    raw = s2s.prepare("tts", **tables, output=folder / "raw")
    return s2s.tokenize(raw, type="char", output=folder / "tokenized")


@pytest.mark.parametrize(("model", "shape"), [("vocoder-tiny", {}), ("wavenet-tiny", WAVENET)])
def test_it_resumes_exactly_and_copies_a_datasets_clips(dataset, model, shape):
    options = {"model": model, "settings": TOY | shape}
    whole = s2s.train(dataset, **options, max_steps=2, output="whole")
    for steps in (1, 2):
        resumed = s2s.train(dataset, **options, max_steps=steps, output="resumed")
    assert last_weights(whole.path) == last_weights(resumed.path)
    for row in read_table(s2s.decode(whole, precision="fp32"), "test").to_pylist():
        real, copy = (soundfile.read(io.BytesIO(row[name]))[0] for name in ("audio", "output"))
        assert 0 <= len(copy) - len(real) < 256 and np.abs(copy).max() > 0.01
        assert shape or copy.std() == pytest.approx(real.std(), rel=0.3)


def test_a_voice_takes_a_vocoder_of_its_own_frames_and_nothing_else(dataset):
    def trained(model, **shape):
        settings = TOY | {f"model.{name}": value for name, value in shape.items()}
        return s2s.train(dataset, model=model, settings=settings, max_steps=1)

    run, vocoder = trained("centaur-tiny", token_seconds=0.01), trained("vocoder-tiny")
    voice = s2s.load(run, precision="fp32")
    plain, vocoded = (voice.search("ant", vocoder=each) for each in (None, vocoder))
    assert len(plain.samples) == len(vocoded.samples) and (plain.samples != vocoded.samples).any()
    with pytest.raises(S2SError, match=r"bands=40.*bands=80"):
        voice.search("ant", vocoder=trained("vocoder-tiny", bands=40))
    with pytest.raises(S2SError, match="is no vocoder"):
        voice.search("ant", vocoder=run)
    with pytest.raises(S2SError, match="reads no text"):
        s2s.load(vocoder, precision="fp32").search("ant")
    with pytest.raises(S2SError, match="noise does nothing"):
        s2s.train(dataset, model="vocoder-tiny", settings={"noise": 0.5})
