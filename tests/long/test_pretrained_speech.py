"""Published speech models against transformers, and on long audio and silence."""

import io
import re
import tarfile

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers

import s2s

RATE = 16_000
TINY, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def speech(data):
    """The first clips of LibriSpeech, each with its text."""
    with tarfile.open(data / "librispeech" / "dev_flac.tar") as archive:
        names = sorted(archive.getnames())
        listing = next(name for name in names if name.endswith(".trans.txt"))
        rows = [
            line.split(" ", 1) for line in archive.extractfile(listing).read().decode().splitlines()
        ]
        files = {name.rpartition("/")[2]: name for name in names}
        contents = (archive.extractfile(files[f"{id_}.flac"]).read() for id_, _ in rows[:8])
        clips = [soundfile.read(io.BytesIO(content), dtype="float32")[0] for content in contents]
    return clips, [text for _, text in rows[:8]]


def plain(text):
    return re.sub(r"[^\w' ]", " ", text.lower())


def load(name, precision="fp32"):
    return s2s.load(f"hf:{name}", device="cpu", precision=precision)


@torch.no_grad()
def test_wav2vec2_writes_the_text_of_transformers(speech):
    clips = [speech[0][0][: 6 * RATE], speech[0][1][: 3 * RATE]]
    processor = transformers.AutoProcessor.from_pretrained(WAV2VEC2)
    theirs, expected = transformers.AutoModelForCTC.from_pretrained(WAV2VEC2), []
    for clip in clips:
        logits = theirs(**processor(clip, sampling_rate=RATE, return_tensors="pt")).logits
        expected += processor.batch_decode(logits.argmax(-1))
    assert load(WAV2VEC2).decode([(clip, RATE) for clip in clips], beam=1) == expected


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        (TINY, [{}, {"language": "de"}, {"prompt": "Knitting, by Mrs. Beeton."}, {"times": True}]),
        ("openai/whisper-base", [{}]),
    ],
)
def test_whisper_writes_the_text_of_transformers(name, cases, speech):
    processor, ours = transformers.AutoProcessor.from_pretrained(name), load(name)
    theirs = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    for clip, options in zip(speech[0], cases, strict=False):
        clip = clip[: 6 * RATE]
        inputs = processor(clip, sampling_rate=RATE, return_tensors="pt").input_features
        arguments = {"language": options.get("language"), "return_timestamps": "times" in options}
        if "prompt" in options:
            arguments["prompt_ids"] = processor.get_prompt_ids(options["prompt"], "pt")
        [ids] = theirs.generate(inputs, **arguments)
        expected = processor.decode(ids, skip_special_tokens=True).strip()
        assert ours.search((clip, RATE), beam=1, **options).text == expected


def test_long_audio_keeps_its_words_and_their_times(speech):
    (clips, texts), model = speech, load(TINY, "int8")
    gap = np.random.default_rng(0).normal(0, 1e-3, 70 * RATE).astype(np.float32)
    parts = [*clips[:4], gap, *clips[4:]]
    found = model.search((np.concatenate(parts), RATE), times=True)
    apart = " ".join(model.decode([(clip, RATE) for clip in clips]))
    whole, each = (jiwer.wer(plain(" ".join(texts)), plain(text)) for text in (found.text, apart))
    assert whole < each + 0.05 and found.language == "en"
    start, end = np.cumsum([len(part) for part in parts])[3:5] / RATE
    assert not [word for word in found.words if start + 1 < word.start and word.end < end - 1]
    assert [word.text for word in found.words] == found.text.split()
    assert found.duration - 2 < found.words[-1].end <= found.duration


def test_noise_has_no_text():
    random, times = np.random.default_rng(1), np.arange(5 * RATE) / RATE
    sounds = [random.normal(0, level, seconds * RATE) for level, seconds in [(1e-3, 2), (0.02, 25)]]
    sounds.append(0.1 * np.sin(2 * np.pi * 100 * times))
    assert load(TINY, "int8").decode([(sound, RATE) for sound in sounds]) == [""] * 3
