"""A model for text behind a token, and what the server refuses at its start."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import serving
from tritonclient.grpc import InferRequestedOutput
from tritonclient.utils import InferenceServerException

import s2s as api
from s2s.cli.serve import serve
from s2s.errors import S2SError
from s2s.serve.messages import Inbox, framed
from s2s.serve.scheduler import Job, Scheduler
from s2s.serve.server import Server
from s2s.serve.settings import ServeSettings, named

INFER = "/v2/models/digits/infer"


@pytest.fixture(scope="module")
def server(trained):
    options = ["--name=digits", "--instances=1", "--front-ends=1", "--precision=fp32"]
    options += ["--queue-delay=0.03", "--max-queue=40", "--max-message-mb=1"]
    with serving.served(trained.path, *options, token="sesame") as server:
        yield server


def test_each_line_gets_a_line(server):
    assert server.http("/v1/decode", {"input": "3 1."})[1]["output"] == "three one."
    assert server.http("/v1/decode", b"3 1.\n\n \n4.\n")[1]["output"] == "three one.\n\n\nfour."
    found = server.http("/v1/models/digits/decode", {"input": ["3 1.", "", " ", "4."]})[1]
    assert [it["output"] for it in found] == ["three one.", "", "", "four."]


def test_ten_requests_at_once_are_batched_and_as_one_at_a_time(server, trained):
    model = api.load(trained, precision="fp32")
    options = [{}, {"temperature": 3.0, "seed": 4}] * 5
    asked = [{"input": [f"{n} 7 {n}.", "2 5."]} | own for n, own in enumerate(options)]
    before = server.metric("batch_size_count").total()
    with ThreadPoolExecutor(10) as threads:
        found = [it[1] for it in threads.map(server.http, ["/v1/decode"] * 10, asked)]
    wanted = [model.decode(it["input"], **own) for it, own in zip(asked, options, strict=True)]
    assert [[it["output"] for it in own] for own in found] == wanted
    assert server.metric("batch_size_count").total() - before < 10


def test_kserve_over_grpc_and_json(server):
    given = [serving.tensor("TEXT", np.array([["3 1."], ["4."]], object))]
    outputs = list(map(InferRequestedOutput, ["TEXT", "SCORE", "JSON"]))
    with server.client() as client:
        own = {"outputs": outputs, "parameters": {"n_best": 2}, "headers": server.headers}
        result = client.infer("digits", given, **own)
    assert result.as_numpy("TEXT").tolist() == [[b"three one."], [b"four."]]
    record = json.loads(result.as_numpy("JSON")[0, 0])
    assert len(record["n_best"]) == 2
    assert record["score"] == pytest.approx(result.as_numpy("SCORE")[0, 0])
    with serving.Stream(server) as stream:
        assert serving.text_of(stream.send({"inputs": given}).answer()) == "three one."
    text = {"name": "TEXT", "datatype": "BYTES", "shape": [1], "data": ["4."]}
    found = server.http(INFER, {"id": "a", "inputs": [text]})[1]
    assert (found["id"], found["outputs"][0]["data"]) == ("a", ["four."])
    assert server.http("/v2/models/digits")[1]["inputs"][0]["name"] == "TEXT"


def test_all_but_health_needs_the_token(server):
    for headers in [{}, {"authorization": "Bearer sesam"}]:
        assert server.http("/v1/decode", {"input": "4."}, headers=headers)[0] == 401
        assert server.http("/metrics", port="metrics", headers=headers)[0] == 401
        assert server.http("/v2/health/ready", headers=headers)[0] == 200
        with server.client() as client:
            assert client.is_server_ready(headers)
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("digits", [serving.tensor("TEXT", [b"4."])], headers=headers)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/decode", {"input": "4.", "glossary": "terms.tsv"}, 400, "unknown setting"),
        ("/v1/decode", {"input": "4.", "beam": 10_000}, 400, "less than or equal to 16"),
        ("/v1/decode", {"input": "4.", "language": "en"}, 400, "does not apply"),
        ("/v1/decode", {"input": "4.", "score": True}, 400, "for a language model"),
        ("/v1/decode", {"input": 4}, 400, "a list of texts"),
        ("/v1/decode", {"input": "\ud800"}, 400, "UTF-8"),
        ("/v1/decode", {"input": ["4."] * 41}, 413, "40 lines"),
        ("/v1/decode", b"\n" * 99, 413, "40 lines"),
        ("/v1/decode", b"\xff\xfe", 400, "UTF-8"),
        ("/v1/audio/transcriptions", b"4.", 400, "must be a form"),
        ("/v1/models/digit/decode", b"4.", 404, "did you mean"),
        (INFER, b"[", 400, "not JSON"),
        (INFER, {"inputs": [{"name": "TEXT"}]}, 400, "inputs.0.datatype"),
        (INFER, {"inputs": [{"name": "TEXT", "datatype": "BYTES", "shape": [2]}]}, 400, "shape"),
    ],
)
def test_bad_requests_are_refused_clearly(server, path, body, status, cause):
    found = server.http(path, body)
    assert found[0] == status and cause in str(found[1]["error"])


@pytest.mark.parametrize(
    ("names", "cause"), [(["file"] * 2, "two fields"), (["file", *["seed"] * 70], "fewer than")]
)
def test_no_part_of_a_form_is_ignored(server, names, cause):
    parts = (f'--b\r\nContent-Disposition: form-data; name="{it}"\r\n\r\n4\r\n' for it in names)
    headers = server.headers | {"Content-Type": "multipart/form-data; boundary=b"}
    found = server.http("/v1/decode", f"{''.join(parts)}--b--\r\n".encode(), headers=headers)
    assert found[0] == 400 and cause in found[1]["error"]["message"]


def test_a_message_too_large_is_refused_unread(server):
    found = server.http("/v1/decode", b"4.", headers=server.headers | {"Content-Length": "9000000"})
    assert found[0] == 413 and "limit of 1 MB" in found[1]["error"]["message"]


def test_a_full_queue_refuses(server):
    given = {"inputs": [serving.tensor("TEXT", [b"4."] * 30)]}
    with serving.Stream(server) as stream:
        stream.send(*[given] * 8)
        errors = [it for it in [stream.answer() for _ in range(8)] if isinstance(it, str)]
    assert 0 < len(errors) < 8 and all("queue of 40" in it for it in errors)


def test_what_is_refused_before_anything_starts(s2s):
    assert "--no-token" in s2s("serve", "model", "--host", "0.0.0.0", code=2).stderr
    assert "not empty" in s2s("serve", "model", env={"S2S_TOKEN": ""}, code=2).stderr
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        taken = f"--grpc-port={other.getsockname()[1]}"
        assert (
            "change --grpc-port" in s2s("serve", "model", *serving.FREE_PORTS, taken, code=2).stderr
        )


def test_a_server_that_is_still_starting_keeps_its_port():
    first = Server([], ServeSettings(grpc_port=0))
    with first._stack:
        second = Server([], ServeSettings(grpc_port=first._reserve("grpc")))
        with second._stack, pytest.raises(S2SError, match="change --grpc-port"):
            second._reserve("grpc")


def test_the_help_gives_the_real_defaults():
    for option in serve.params:
        field = ServeSettings.model_fields.get(option.name)
        if field and field.default and not option.is_flag:
            shown = option.help.rpartition("[default: ")[2][:-1]
            assert type(field.default)(shown) == field.default


def test_names():
    assert named("runs/a=b/best") == ("best", "runs/a=b/best")
    assert named("asr=runs/a") == ("asr", "runs/a")
    assert named("hf:openai/whisper-base@main")[0] == "whisper-base"


def test_a_batch_has_the_most_pressing_jobs_of_one_group():
    scheduler, jobs = Scheduler(max_batch=4, delay=60), [Job() for _ in range(4)]
    for job, values in zip(jobs, [(3, 3, "a"), (2, 1, "b"), (1, 2, "a"), (4, 1, "a")], strict=True):
        job.due, job.size, job.group = values
        scheduler.add(job)
    assert scheduler.patience() == 0
    assert scheduler.take() == [(jobs[2], 2), (jobs[0], 2)]
    assert scheduler.patience() > 0
    assert scheduler.take() == [(jobs[1], 1)]


def test_messages_survive_any_cutting():
    inbox, data = Inbox(), framed([1, "two"]) + framed([b"3" * 99])
    assert [it for byte in data for it in inbox.feed(bytes([byte]))] == [1, "two", b"3" * 99]
