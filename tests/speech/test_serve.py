"""A streaming model behind two front ends and two instances, with unmodified clients."""

import base64
import json
import os
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

import numpy as np
import openai
import pytest
import serving
import soundfile
import tones
from serving import FAULTS, Stream, requests, text_of
from tritonclient.utils import InferenceServerException

import s2s as api
from s2s.search.ctc import WordSymbols, kaldi_lattice

CHANNELS, TEXT = 12, "cat dog ant eel bee"
SAID = tones.say(TEXT)


@pytest.fixture(scope="module")
def server(streaming):
    options = ["--instances=2", "--front-ends=2", "--precision=fp32", "--max-message-mb=1"]
    options += [
        f"--max-channels={CHANNELS}",
        "--idle-limit=4",
        "--max-seconds=8",
        "--max-queue=32",
    ]
    with serving.served(f"kaldi_online={streaming.path}", *options) as server:
        yield server


@pytest.fixture(scope="module")
def model(streaming):
    return api.load(streaming, precision="fp32")


@pytest.fixture
def stream(server):
    with Stream(server) as stream:
        yield stream


def test_health_metadata_and_config(server):
    with server.client() as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("kaldi_online") and not client.is_model_ready("other")
        assert client.get_server_metadata().name == "s2s"
        first = client.get_model_metadata("kaldi_online").inputs[0]
        assert (first.name, first.datatype, first.shape[1]) == ("WAV_DATA", "FP32", 8160)
        config = client.get_model_config("kaldi_online").config
        assert config.sequence_batching.max_sequence_idle_microseconds == 4_000_000
        with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*kaldi_online"):
            client.get_model_metadata("kaldi")
        with pytest.raises(InferenceServerException, match="UNIMPLEMENTED"):
            client.load_model("kaldi_online")


def test_any_chunking_in_any_company_gives_the_text_of_decode(server, stream, model):
    # Noise makes the model unsure, so that a small difference would change its text.
    noisy = [SAID + np.random.default_rng(n).normal(0, 0.1 * n, len(SAID)) for n in range(6)]
    clips = [it.astype(np.float32) for it in [*noisy, tones.say("ant")[-900:], SAID[:0]]]
    sizes = [8160, 321, 8160, 4000, 1599, 7777, 1, 8160]
    own = [requests(*pair, sequence=n) for n, pair in enumerate(zip(clips, sizes, strict=True), 1)]
    before = server.metric("chunks_total")
    stream.send(*(it for turn in zip_longest(*own) for it in turn if it))
    found = {it.get_response().id: text_of(it) for it in [stream.answer() for _ in clips]}
    wanted = [*model.decode([(clip, tones.RATE) for clip in clips[:-1]]), ""]
    assert [found[f"end {n}"] for n in range(1, 9)] == wanted
    assert wanted[0] == TEXT and len(set(wanted)) > 3
    assert len(server.metric("chunks_total") - before) == 2


def test_partial_text_times_and_the_lattice(server, stream, model):
    final = ("RAW_LATTICE", "TEXT", "CTM", "LATTICE_WORDS")
    texts = []
    for request in requests(SAID, final=final, partial=["TEXT"], sequence=77):
        result = stream.send(request).answer()
        assert result.get_response().id == request["request_id"]
        texts.append(text_of(result))
    assert 0 < len(texts[2]) < len(texts[-1]) and texts[-1] == TEXT
    lines = [line.split() for line in text_of(result, "CTM").splitlines()]
    assert [(it[0], it[4]) for it in lines] == [("77", word) for word in TEXT.split()]
    assert [float(it[2]) for it in lines] == pytest.approx(tones.timed(TEXT)[1], abs=0.3)
    table = server.http("/v2/models/kaldi_online/words.txt")[1] + text_of(result, "LATTICE_WORDS")
    Path("words.txt").write_text(table)
    lattice = model.search((SAID, tones.RATE), lattice=True).lattice
    wanted, found = kaldi_lattice(lattice, WordSymbols.read("words.txt")), result.as_numpy(final[0])
    assert found.shape == (1, 1) and len(found[0, 0]) == len(wanted)
    assert found[0, 0][:60] == wanted[:60]


def test_a_sequence_may_come_through_any_connection_at_any_rate(server):
    said = tones.say(TEXT, 8000)
    for request in requests(said, 2000, sequence="call-1", parameters={"sample_rate": 8000}):
        with server.client() as client:
            result = client.infer("kaldi_online", **request)
        assert len(result.get_response().outputs) == request["sequence_end"]
    assert text_of(result) == TEXT


def test_an_id_may_be_used_again_at_once_and_every_chunk_answered(stream):
    each = [*requests(SAID, sequence=5, enable_empty_final_response=True)]
    stream.send(*each, *each)
    found = [it.get_response() for it in [stream.answer() for _ in each * 2]]
    assert sorted(it.id for it in found) == sorted(it["request_id"] for it in each * 2)
    assert [it.raw_output_contents[0][4:].decode() for it in found if it.outputs] == [TEXT] * 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_chunk_ends_its_own_sequence_alone(server, stream, fault):
    good, bad = [*requests(SAID)], [*requests(SAID, partial=["TEXT"])]
    stream.send(good[0], bad[0]).answer()
    stream.send(serving.spoil(bad[1], fault), good[1], bad[-1])
    assert FAULTS[fault][1] in stream.answer() and FAULTS[fault][1] in stream.answer()
    assert text_of(stream.send(*good[2:]).answer()) == TEXT
    server.wait_for_channels(0)


def test_no_start_and_an_id_in_use_are_refused(server, stream):
    good = [*requests(SAID, sequence=9)]
    assert "needs sequence_start" in stream.send(good[1]).answer()
    stream.send(good[0])
    server.wait_for_channels(1)
    with Stream(server) as other:
        other.send(*(rival := [*requests(tones.say("bee bee bee"), sequence=9)]))
        assert all("already open" in other.answer() for _ in rival)
    with Stream(server) as stranger:
        assert "not open here" in stranger.send(rival[-1]).answer()
    assert text_of(stream.send(*good[1:]).answer()) == TEXT
    unnamed = good[0] | {"sequence_id": 0}
    assert "need a sequence_id" in stream.send(unnamed).answer()


@pytest.mark.parametrize("ending", ["cancelled", "silent"])
def test_a_full_server_refuses_and_is_freed(server, stream, ending):
    with Stream(server) as crowd:
        crowd.send(*(next(requests(SAID)) for _ in range(CHANNELS + 3)))
        assert all("all 12 channels" in crowd.answer() for _ in range(3))
        assert [*server.metric("open_channels").values()] == [CHANNELS / 2] * 2
        if ending == "silent":
            server.wait_for_channels(0)
    server.wait_for_channels(0)
    assert text_of(stream.transcribe(SAID)) == TEXT


def test_the_limits_on_length_and_size(server, stream):
    assert "limit of 8 s" in stream.send(*requests(np.tile(SAID, 8))).answer()
    at_once = next(requests(SAID, parameters={"sample_rate": 1000}))
    with Stream(server) as other:
        assert "limit of 8 s" in other.send(at_once).answer()
    soundfile.write("long.flac", np.zeros(13 * tones.RATE), tones.RATE)
    status, body = server.http("/v1/decode", Path("long.flac").read_bytes())
    assert status == 413 and "limit of 8 s" in body["error"]["message"]
    large = [serving.tensor("AUDIO", [[b"1" * 2**21]])]
    with server.client() as client, pytest.raises(InferenceServerException, match="larger than"):
        client.infer("kaldi_online", large)
    server.wait_for_channels(0)


def test_samples_on_the_wrong_scale_bring_a_warning(stream):
    response = stream.transcribe(SAID / 32768).get_response()
    assert "full scale is 32768" in response.parameters["warning"].string_param


def test_the_openai_package(server):
    url = f"http://{server.addresses['http']}/v1"
    file = tones.write(Path("said.flac"), text := f"{TEXT} {TEXT} ant")
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        create = client.audio.transcriptions.create
        assert [it.id for it in client.models.list()] == ["kaldi_online"]
        assert create(file=file, model="whisper-1", language="en").text == text
        own = {"file": file, "model": "kaldi_online"}
        assert create(**own, response_format="text") == f"{text}\n"
        assert create(**own, response_format="srt").startswith("1\n00:00:00,")
        found = create(**own, response_format="verbose_json", timestamp_granularities=["word"])
        assert [it.word for it in found.words] == text.split()
        assert [*create(**own, stream=True)][-1].text == text
        with pytest.raises(openai.NotFoundError, match="unknown model"):
            create(file=file, model="other")
        with pytest.raises(openai.BadRequestError, match="not audio"):
            create(file=("said.wav", b"hello"), model="kaldi_online")


def test_files_over_http_and_never_by_name(server):
    path, content = "/v2/models/kaldi_online/infer", tones.write(Path("a.wav"), TEXT).read_bytes()
    assert server.http("/v1/decode", content)[1]["output"] == TEXT

    def audio(content):
        data = [base64.b64encode(content).decode()]
        return {"inputs": [{"name": "AUDIO", "datatype": "BYTES", "shape": [1, 1], "data": data}]}

    assert server.http(path, audio(content))[1]["outputs"][0]["data"] == [TEXT]
    status, body = server.http(path, audio(os.fsencode(Path("a.wav").resolve())))
    assert status == 400 and "not audio" in body["error"]
    for option in ("lm", "hotwords", "beam"):
        assert server.http(f"/v1/decode?{option}=3", content)[0] == 400


def test_web_pages_are_refused(server):
    for headers in [{"Origin": "https://site.example"}, {"Host": "site.example:8000"}]:
        assert server.http("/v1/decode", b"1", headers=headers)[0] == 403
        assert server.http("/metrics", port="metrics", headers=headers)[0] == 403
    for host in ["localhost:8000", "[::1]:8000"]:
        assert server.http("/v1/models", headers={"Host": host})[0] == 200


def test_the_load_client(server, spoken, s2s):
    options = ["--url", server.grpc, "--metrics-url", server.addresses["metrics"], "--streams", 4]
    run = json.loads(s2s("bench", "serve", spoken.path, *options, "--json").stdout)["run"]
    assert (run["answered"], run["refused"], run["failed"], run["wer"]) == (8, 0, 0, 0)
    assert [*run["latency"]] == ["mean", "p50", "p90", "p95", "p99"]
    assert run["server"]["batch_size"] >= 1
    Path("wav.scp").write_text(f"one {tones.write('a.wav', 'cat dog')}\n")
    paced = ["--real-time", "--ramp", 0.1, "--print", "partial", "--iterations", 1]
    lines = s2s("bench", "serve", "wav.scp", *options, *paced).stdout.splitlines()
    assert lines[0].startswith("one\tpartial\t") and "one\tfinal\tcat dog" in lines


def test_the_example_streams_stdin(server):
    script = Path(__file__).parents[2] / "examples/stream.py"
    pcm = (SAID * 32767).astype("<i2").tobytes()
    command = [sys.executable, script, server.grpc, "kaldi_online"]
    assert subprocess.run(command, input=pcm, capture_output=True).stdout.decode() == f"{TEXT}\n"


def test_a_signal_drains(server, stream):
    """It ends the server, so it comes last."""
    first, *rest = requests(SAID, partial=["TEXT"])
    stream.send(first).answer()
    server.process.terminate()
    serving.until(lambda: not stream.client.is_server_ready())
    assert "shutting down" in stream.send(next(requests(SAID))).answer()
    assert [text_of(stream.send(request).answer()) for request in rest][-1] == TEXT
    assert server.process.wait(serving.PATIENCE) == 143
