"""The stages round a voice. It has had two steps, so only what it writes where is checked."""

import base64
import io
import json
import re
import wave
from pathlib import Path

import numpy as np
import openai
import pytest
import serving
import soundfile
import tones

import s2s as api
from s2s.audio.read import read_audio
from s2s.errors import S2SError
from s2s.stages.decode import decode_lines
from s2s.stages.inspect import rows
from s2s.stages.inspect_page import inspect_page
from s2s.store.shards import read_table

NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
RATE = 8000


def table(folder, texts, speakers):
    lines = ["audio\ttext\tspeaker"]
    for number, (text, speaker) in enumerate(zip(texts, speakers, strict=True)):
        soundfile.write(folder / f"{number}.wav", tones.say("ant bee cat", RATE, number), RATE)
        lines.append(f"{number}.wav\t{text}\t{speaker}")
    (folder / "list.tsv").write_text("\n".join(lines) + "\n")
    return folder / "list.tsv"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voice")
    texts = [f"{NUMBERS[n % 9]} {NUMBERS[n // 9]}" for n in range(12)]
    listed = table(folder, texts, ["ann", "ann", "<i>bo"] * 4)
    raw = api.prepare("tts", train=listed, held_out=2, output=folder / "raw")
    return api.tokenize(raw, output=folder / "tokenized")


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    settings = {"model.width": 16, "model.feed_forward": 16, "precision": "fp32"}
    folder = tmp_path_factory.mktemp("run")
    return api.train(dataset, model="voice-tiny", settings=settings, max_steps=2, output=folder)


@pytest.fixture(scope="module")
def voice(run):
    return api.load(run, precision="fp32")


def say(voice, text, wav, **options):
    Path("lines.txt").write_text(text)
    return list(decode_lines(voice, ["lines.txt"], wav=wav, **options))


def frames(path):
    with wave.open(path if isinstance(path, io.BytesIO) else str(path)) as file:
        assert (file.getframerate(), file.getsampwidth(), file.getnchannels()) == (RATE, 2, 1)
        return file.getnframes()


def test_texts_are_held_out_and_every_speaker_stays():
    texts = [f"{NUMBERS[n % 9]} {NUMBERS[n // 9]}" for n in range(60)]
    speakers = ["ann"] * 60 + [f"once{n}" for n in range(20)]
    dataset = api.prepare("tts", train=table(Path(), texts + texts[:20], speakers), held_out=10)
    train, test = (list(rows(dataset, split)) for split in ("train", "test"))
    assert len(test) == 10
    assert {row["speaker"] for row in train} == set(speakers)
    assert not {row["text"] for row in train} & {row["text"] for row in test}


def test_a_row_that_cannot_be_said_is_rejected(dataset):
    details = dataset.manifest.details
    assert (details["features"], details["speakers"]) == ({"sample_rate": RATE}, ["ann", "<i>bo"])
    listed = table(Path(), ["one", "two 雨", "..."], [""] * 3)
    raw = api.prepare("tts", train=listed, held_out=0)
    with pytest.raises(S2SError, match="2 of 3 rows are rejected"):
        api.tokenize(raw, like=dataset)
    assert [it["text"] for it in rows(api.tokenize(raw, like=dataset, max_rejected=70))] == ["one"]
    with pytest.raises(S2SError, match="leave out --vocab-size"):
        api.tokenize(raw, vocab_size=50)


def test_lines_are_joined_or_get_a_file_each(voice):
    assert say(voice, "One.\n\n9\n", "all.wav") == ["all.wav"]
    paths = say(voice, "One.\n\n9\n", "each")
    assert paths == [f"each/0000{n}.wav" for n in (1, 2, 3)]
    lengths = list(map(frames, paths))
    assert lengths == [len(it.samples) for it in voice.decode(["One.", "", "nine"])]
    assert min(lengths[::2]) > 0 == lengths[1]
    assert frames("all.wav") == sum(lengths) + 0.3 * RATE
    assert say(voice, "One.\n\n9\n", stream := io.BytesIO()) == []
    assert stream.getvalue() == Path("all.wav").read_bytes()
    Path("said.jsonl").write_text("\n".join(say(voice, "one\ntwo\n", "listed", to="jsonl")))
    assert [it["text"] for it in rows(api.prepare("asr", test="said.jsonl"))] == ["one", "two"]


def test_only_its_own_files_are_replaced_and_only_by_whole_ones(voice):
    mine = tones.write(Path("mine.wav"), "ant").read_bytes()
    voice.decode("one").save("own.wav")
    say(voice, "two three", "own.wav")
    own = Path("own.wav").read_bytes()
    for text, wav, cause in [
        ("one", "mine.wav", "s2s did not write it"),
        ("one", "a.mp3", "ends in .wav"),
        ("one", None, "give --wav"),
        ("雨\n", "own.wav", "nothing that the voice can say"),
    ]:
        with pytest.raises(S2SError, match=cause):
            say(voice, text, wav)
    Path("bad.txt").write_bytes(b"one\n" * 3 + b"\xff\n")
    with pytest.raises(S2SError, match=r"bad\.txt"):
        list(decode_lines(voice, ["lines.txt", "bad.txt"], wav="own.wav"))
    assert (Path("mine.wav").read_bytes(), Path("own.wav").read_bytes()) == (mine, own)
    assert {it.name for it in Path().iterdir()} == {"mine.wav", "own.wav", "lines.txt", "bad.txt"}


def test_the_command_prints_the_path_and_names_what_it_left_out(s2s, run):
    done = s2s("decode", run.path, "--wav", "a.wav", "--rate", 2, stdin="Nine 雨.\n")
    assert done.stdout == "a.wav\n"
    assert "'雨'" in done.stderr
    assert frames("a.wav") > 0


def test_hypotheses_hold_the_speech_and_are_scored(run, voice):
    hypotheses = api.decode(run, split="test", precision="fp32")
    first = read_table(hypotheses, "test").to_pylist()[0]
    said = voice.decode(first["text"], speaker=first["speaker"])
    assert read_audio(first["output"])[0] == pytest.approx(said.samples, abs=1e-4)
    assert next(rows(hypotheses))["output_bytes"] == len(first["output"])
    [report] = api.score(hypotheses, by=["speaker"])
    assert 1 < report["mcd"] < 40
    shards = [api.decode(run, shard=(n, 2), precision="fp32") for n in (0, 1)]
    assert api.score(shards)[0]["mcd"] == pytest.approx(report["mcd"], rel=1e-2)
    usual, faster = (api.decode(run, split="train", rate=it, precision="fp32") for it in (1, 2))
    api.score(usual, save_baseline="saved")
    both = [api.score(faster, baseline=it, examples=1)[0] for it in (usual, "saved")]
    assert both[0].scores["mcd"].baseline == both[1].scores["mcd"].baseline
    with pytest.raises(S2SError, match="use mcd"):
        api.score(hypotheses, metrics=["wer"])


def test_a_recogniser_hears_the_hypotheses(run, dataset):
    spoken = api.decode(run, split="test", precision="fp32")
    corpus = api.tokenize(api.prepare("asr", train=dataset, valid=spoken, held_out=0), type="char")
    recogniser = tones.train(corpus, "recogniser", steps=1)
    for data in (spoken, dataset):
        heard = api.decode(recogniser, data=data, precision="fp32")
        [report] = api.score(heard)
        assert "norm:spoken-en" in report.scores["wer"].signature
    seconds = [row["duration"] for row in rows(api.decode(recogniser, data=spoken))]
    assert seconds == [row["output_duration"] for row in rows(spoken)]


def test_the_page_plays_and_draws_samples(run):
    page = inspect_page([run])
    sounds = re.findall(r'<audio src="data:audio/wav;base64,([^"]+)"', page)
    assert len(sounds) == 4
    assert all(frames(io.BytesIO(base64.b64decode(it))) for it in sounds)
    assert page.count('<img src="data:image/png;base64,') == 6
    assert "media-src data:" in page
    assert "<i>" not in page


def test_it_is_served(run, voice):
    wanted = voice.decode("Nine two.", speaker="<i>bo", rate=0.5)
    options = ["--name=voice", "--instances=1", "--front-ends=1", "--precision=fp32"]
    with serving.served(run.path, *options) as server:
        client = openai.OpenAI(base_url=f"http://{server.addresses['http']}/v1", api_key="none")

        def create(**own):
            asked = {"model": "tts-1", "input": "Nine two.", "voice": "<i>bo", "speed": 0.5}
            return client.audio.speech.create(**asked | own).content

        for kind in ("wav", "flac"):
            samples, _ = read_audio(create(response_format=kind))
            assert samples == pytest.approx(wanted.samples, abs=1e-4)
        for own in [{}, {"response_format": "opus"}, {"response_format": "aac"}]:
            samples, rate = read_audio(create(**own))
            assert len(samples) / rate == pytest.approx(wanted.duration, abs=0.12)
        assert len(create(response_format="pcm")) / 48_000 == pytest.approx(wanted.duration, 0.02)
        assert create(voice="alloy") == create(voice="ann")
        for own in [{"voice": "cy"}, {"input": "雨"}, {"speed": 9}, {"instructions": "Shout."}]:
            with pytest.raises(openai.BadRequestError):
                create(**own)
        assert server.http("/v1/decode", {"input": "a" * 5000})[0] == 413
        record = server.http("/v1/decode", {"input": "9\n雨 two"})[1]
        assert record["unknown_characters"] == ["雨"]
        with server.client() as triton:
            given = [serving.tensor("TEXT", np.array([["nine two"]], object))]
            [[wav]] = triton.infer("voice", given).as_numpy("AUDIO")
        assert wav == base64.b64decode(record["audio"])
        assert json.dumps(server.http("/v2/models/voice")[1]["outputs"]).count("AUDIO") == 1
