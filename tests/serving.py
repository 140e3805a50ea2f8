"""`s2s serve` on free ports of this machine, and ways to speak to it with Triton's own client."""

import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager

import numpy as np
import tritonclient.grpc as triton
from prometheus_client.parser import text_string_to_metric_families

CHUNK, PATIENCE = 8160, 120
FREE_PORTS = [f"--{name}-port=0" for name in ("grpc", "http", "metrics")]
ids = itertools.count(1000)


class Served:
    def __init__(self, process, log, token):
        self.process, self._log = process, log
        line = process.stdout.readline()
        assert line, self.log()
        self.addresses = json.loads(line)
        self.grpc, self.model = self.addresses["grpc"], self.addresses["models"][0]
        self.headers = {"authorization": f"Bearer {token}"} if token else {}

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def client(self):
        """With a connection of its own."""
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_send_message_length", -1)]
        return triton.InferenceServerClient(self.grpc, channel_args=options)

    def http(self, path, body=None, port="http", headers=None):
        """The status, and the body, parsed if it is JSON."""
        headers = self.headers if headers is None else headers
        if isinstance(body, dict):
            body, headers = (
                json.dumps(body).encode(),
                headers | {"Content-Type": "application/json"},
            )
        request = urllib.request.Request(f"http://{self.addresses[port]}{path}", body, headers)
        try:
            response = urllib.request.urlopen(request, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers[
            "Content-Type"
        ] else text

    def metric(self, name, by="worker", **labels):
        found = Counter()
        for family in text_string_to_metric_families(self.http("/metrics", port="metrics")[1]):
            for sample in family.samples:
                if sample.name == f"s2s_{name}" and labels.items() <= sample.labels.items():
                    found[sample.labels.get(by)] += sample.value
        return found

    def wait_for_channels(self, count):
        until(lambda: self.metric("open_channels").total() == count)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def served(*arguments, token=None):
    command = [sys.executable, "-m", "s2s", "serve", *map(str, arguments), *FREE_PORTS]
    env = os.environ | ({"S2S_TOKEN": token} if token else {})
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command, "--device=cpu"], stdout=subprocess.PIPE, stderr=log, env=env
        ) as it,
    ):
        try:
            yield (server := Served(it, log, token))
        finally:
            it.terminate()
            it.wait(PATIENCE)
        assert "Traceback" not in server.log(), server.log()


def tensor(name, values):
    values = np.asarray(values)
    given = triton.InferInput(name, values.shape, triton.np_to_triton_dtype(values.dtype))
    return given.set_data_from_numpy(values)


def chunk(samples, count=None):
    """As the stock client sends it, with stale data after the samples that count."""
    data = np.full((1, CHUNK), np.nan, np.float32)
    data[0, : len(samples)] = samples * 32768
    dim = np.array([[len(samples) if count is None else count]], np.int32)
    return [tensor("WAV_DATA", data), tensor("WAV_DATA_DIM", dim)]


def requests(samples, size=CHUNK, final=("TEXT",), partial=(), sequence=None, **more):
    """The keywords of each request for one utterance. The last one's id is "end" and its own."""
    sequence, starts = sequence or next(ids), range(0, max(len(samples), 1), size)
    for at in starts:
        last = at == starts[-1]
        yield more | {
            "inputs": chunk(samples[at : at + size]),
            "outputs": list(map(triton.InferRequestedOutput, final if last else partial)),
            "request_id": f"{'end' if last else at} {sequence}",
            "sequence_id": sequence,
            "sequence_start": at == 0,
            "sequence_end": last,
        }


def text_of(result, name="TEXT"):
    return result.as_numpy(name)[0, 0].decode()


class Stream:
    """One gRPC stream. Its answers are results, or the texts of errors."""

    def __init__(self, server):
        self.client, self._model, self._answers = server.client(), server.model, queue.Queue()
        self.client.start_stream(
            lambda result, error: self._answers.put(error.message() if error else result),
            headers=server.headers,
        )

    def send(self, *each):
        for request in each:
            self.client.async_stream_infer(self._model, **request)
        return self

    def answer(self):
        return self._answers.get(timeout=PATIENCE)

    def transcribe(self, samples, **options):
        found = self.send(*requests(samples, **options)).answer()
        assert not isinstance(found, str), found
        return found

    def cancel(self):
        self.client.stop_stream(cancel_requests=True)
        self.client.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cancel()


def spoil(request, fault):
    """A malformed request, of one of the `FAULTS`."""
    return request | FAULTS[fault][0]()


def _with_data(data):
    return lambda: {"inputs": [tensor("WAV_DATA", data), chunk(np.zeros(1))[1]]}


FAULTS = {
    "NaN": (lambda: {"inputs": chunk(np.full(9, np.nan))}, "not finite"),
    "too loud": (lambda: {"inputs": chunk(np.full(9, 1e30))}, "far beyond"),
    "count over": (lambda: {"inputs": chunk(np.zeros(9), CHUNK + 1)}, "WAV_DATA_DIM is 8161"),
    "count under": (lambda: {"inputs": chunk(np.zeros(9), -1)}, "WAV_DATA_DIM is -1"),
    "no count": (lambda: {"inputs": chunk(np.zeros(9))[:1]}, "the two inputs"),
    "two rows": (_with_data(np.zeros((2, 80), np.float32)), "shape [1, 8160]"),
    "too long": (_with_data(np.zeros((1, CHUNK + 1), np.float32)), "over the chunk size"),
    "doubles": (_with_data(np.zeros((1, 80))), "FP64"),
    "output": (lambda: {"outputs": [triton.InferRequestedOutput("TXT")]}, "unknown output"),
    "rate": (lambda: {"parameters": {"sample_rate": 3}}, "sample_rate"),
    "new rate": (lambda: {"parameters": {"sample_rate": 44_100}}, "sample_rate"),
    "option": (lambda: {"parameters": {"samplerate": 8000}}, "leave out samplerate"),
}
"""How each changes a request, and what its refusal says."""
