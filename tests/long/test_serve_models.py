"""Every other kind of model behind the server, TLS, overload, and the death of a process."""

import json
import re
import shutil
import ssl
import subprocess
import urllib.request
from pathlib import Path

import openai
import psutil
import pytest
import serving
import soundfile
import tiny_speech
import tones
import tritonclient.grpc as triton
from serving import Stream, text_of

import s2s as api

TEXT = "cat dog ant eel bee"
SAID = tones.say(TEXT)
ONE = ["--instances=1", "--front-ends=1", "--precision=fp32"]


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    return tones.dataset(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="module")
def streaming(spoken, tmp_path_factory):
    shape = {"streaming": True, "normalize": "running"}
    return tones.train(spoken, tmp_path_factory.mktemp("run"), 130, **shape).path


def ngram(name="ngram"):
    Path("text").write_text("".join(f"{tones.sentence(6, seed)}\n" for seed in range(200)))
    data = api.tokenize(api.prepare("lm", train="text", held_out=10), type="word")
    return api.train(data, model="ngram", output=name).path


def exact_wav(samples):
    soundfile.write("said.wav", samples, tones.RATE, "FLOAT")
    return Path("said.wav")


@pytest.mark.filterwarnings("ignore:deprecated")
def test_several_models_in_one_server(spoken, counting, tmp_path):
    tiny_speech.wav2vec2(tmp_path / "wav2vec2")
    tiny_speech.whisper(tmp_path / "whisper")
    rows = [f"{tones.write(f'{n}.wav', w, n)},{w}" for n, w in enumerate([*tones.WORDS] * 8)]
    Path("labels.csv").write_text("\n".join(["audio,label", *rows]))
    shape = {f"model.{name}": value for name, value in tones.SHAPE.items()}
    labelled = api.tokenize(api.prepare("classify", train="labels.csv", valid="labels.csv"))
    api.train(labelled, settings=shape, max_steps=5, output="labels")
    api.train(counting, settings={"model.width": 16}, max_steps=5, output="lstm")
    names = ["wav2vec2", "whisper", "labels", "lstm", ngram().name]
    models = {name: api.load(name, precision="fp32") for name in names}
    long, file = tones.say(tones.sentence(110, 0)), exact_wav(SAID)
    with serving.served(*names, *ONE) as server:
        with Stream(server) as stream:  # In overlapping windows.
            assert text_of(stream.transcribe(long)) == models["wav2vec2"].decode((long, tones.RATE))
        for name in names[:3]:
            found = server.http(f"/v1/models/{name}/decode", file.read_bytes())[1]
            assert found["output"] == models[name].decode(file)
        for name in names[3:]:
            path, line = f"/v1/models/{name}/decode", "one two" if name == "lstm" else "cat dog"
            found = server.http(path, {"input": line, "score": True})[1]
            assert found["log_prob"] == pytest.approx(models[name].score(line).log_prob)
            found = server.http(path, {"input": line, "sample": True, "max_length": 9})[1]
            assert found["output"] == models[name].decode(line, sample=True, max_length=9)
        assert "name a model" in server.http("/v1/decode", b"one")[1]["error"]["message"]
        with openai.OpenAI(base_url=f"http://{server.addresses['http']}/v1", api_key="-") as client:
            audio, own = client.audio, {"file": file, "model": "whisper"}
            wanted = models["whisper"].decode(file, language="de")
            assert audio.transcriptions.create(**own, language="de").text == wanted
            wanted = models["whisper"].decode(file, translate=True)
            assert audio.translations.create(**own).text == wanted
            assert audio.transcriptions.create(**own, response_format="verbose_json").segments
            assert audio.transcriptions.create(**own, response_format="vtt").startswith("WEBVTT")


@pytest.mark.skipif(not shutil.which("lattice-best-path"), reason="Kaldi is not on PATH")
@pytest.mark.parametrize("searched", [False, True])
def test_kaldi_reads_the_lattice(streaming, searched):
    options = ["--lm", ngram(), "--lattice-beam", 7] if searched else []
    with serving.served(f"asr={streaming}", *ONE, *options) as server, Stream(server) as stream:
        result = stream.transcribe(SAID, final=["RAW_LATTICE", "LATTICE_WORDS"])
        table = server.http("/v2/models/asr/words.txt")[1] + text_of(result, "LATTICE_WORDS")
    words = dict(line.split()[::-1] for line in table.splitlines())
    entry = b"said " + result.as_numpy("RAW_LATTICE")[0, 0]
    best = subprocess.check_output(["lattice-best-path", "ark:-", "ark,t:-"], input=entry).decode()
    assert [words[number] for number in best.split()[1:]] == TEXT.split()


def test_a_decoding_graph(streaming):
    import kaldifst

    model = api.load(streaming)
    blank, lines = model.task.blank + 1, []
    for number, word in enumerate(tones.WORDS, 1):  # Any of a word's tokens says the whole word.
        for token in model.task.tokenizer.encode([word])[0]:
            lines += [f"0 {number} {token + 1} {number}", f"{number} {number} {token + 1} 0"]
        lines += [f"{number} 0 {blank} 0", str(number)]
    kaldifst.compile("\n".join([f"0 0 {blank} 0", *lines, "0", ""])).write("graph.fst")
    Path("words.txt").write_text(
        "".join(f"{w} {n}\n" for n, w in enumerate(["<eps>", *tones.WORDS]))
    )
    wanted = api.load(streaming, precision="fp32").decode(
        (SAID, tones.RATE), graph="graph.fst", words="words.txt"
    )
    options = ["--graph=graph.fst", "--words=words.txt", "--max-active=50"]
    with serving.served(streaming, *ONE, *options) as server, Stream(server) as stream:
        stream.send(
            *(each := [*serving.requests(SAID, final=["TEXT", "RAW_LATTICE"], partial=["TEXT"])])
        )
        assert [text_of(stream.answer()) for _ in each][-1] == wanted != ""


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_tls_and_a_token(streaming, spoken, s2s):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    )
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    options = ["--tls-cert=cert.pem", "--tls-key=key.pem"]
    with serving.served(streaming, *ONE, *options, token="sesame") as server:
        with triton.InferenceServerClient(
            server.grpc, ssl=True, root_certificates="cert.pem"
        ) as it:
            assert it.is_server_ready()
        with server.client() as plain, pytest.raises(triton.InferenceServerException):
            plain.is_server_ready()
        url, file = f"https://{server.addresses['http']}/v1/decode", exact_wav(SAID)
        request = urllib.request.Request(url, file.read_bytes(), server.headers)
        context = ssl.create_default_context(cafile="cert.pem")
        with urllib.request.urlopen(request, context=context) as response:
            assert json.load(response)["output"] == TEXT
        load = ["bench", "serve", spoken.path, "--url", server.grpc, "--tls-ca=cert.pem"]
        load += ["--metrics-url", server.addresses["metrics"]]
        assert "16 answered" in s2s(*load, env={"S2S_TOKEN": "sesame"}).stdout
        assert "Bearer" in s2s(*load, code=2).stderr


def test_twice_the_channels_and_the_search_for_the_most(streaming, spoken, s2s):
    """The bound is so loose that only refusals break it."""
    with serving.served(streaming, *ONE, "--max-channels=6") as server:
        load = ["bench", "serve", spoken.path, "--url", server.grpc, "--json", "--duration=3"]
        load += ["--ramp=1", "--chunk-size=800"]
        run = json.loads(s2s(*load, "--real-time", "--streams=12", "--procs=2").stdout)["run"]
        assert run["refused"] > 0 and run["answered"] > 0 and run["failed"] == run["wer"] == 0
        found = json.loads(s2s(*load, "--find-max=30", "--streams=3").stdout)
        assert 3 <= found["most_streams"] <= 8
        server.wait_for_channels(0)


def test_a_dead_instance_ends_the_server_and_a_dead_server_its_processes(streaming):
    for victim in ("instance", "server"):
        with serving.served(streaming, *ONE) as server:
            children = psutil.Process(server.process.pid).children()
            (children[-1] if victim == "instance" else server.process).kill()
            status = server.process.wait(serving.PATIENCE)
            serving.until(lambda own=children: not any(map(is_alive, own)))
            if victim == "instance":
                assert status == 2 and re.search("instance 0 of .* status -9", server.log())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_options_that_do_not_fit_end_it_at_the_start(streaming, s2s):
    done = s2s("serve", streaming, *serving.FREE_PORTS, *ONE, "--top-k=3", code=2)
    assert "--top-k does not apply" in done.stderr and not done.stdout
