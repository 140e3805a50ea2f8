"""An s2s model behind Triton's Python backend, as `serve_speed.py` sets it up.

It has the protocol of NVIDIA's Kaldi backend, and all of s2s's own streaming code, so that only the
servers differ. Triton's sequence batcher decides what `execute` is given.
"""

import gc
import json

import numpy as np
import triton_python_backend_utils as backend

import s2s
from s2s.serve.outputs import Outputs

START = backend.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
END = backend.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END
FINAL = backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def _input(request, name):
    return backend.get_input_tensor_by_name(request, name).as_numpy()[0]


class TritonPythonModel:
    def initialize(self, arguments):
        given = json.loads(
            json.loads(arguments["model_config"])["parameters"]["s2s"]["string_value"]
        )
        model = s2s.load(given["model"], device="cpu", threads=given["threads"])
        self.listener = model.listener(**given["search"], lattice=True)
        self.listener.warm(given["channels"])
        self.outputs, self.streams = Outputs(self.listener.recognizer), {}
        gc.freeze()

    def execute(self, requests):
        streams = []
        for request in requests:
            key, flags = request.correlation_id(), request.flags()
            if flags & START:
                self.streams[key] = self.listener.open(self.listener.recognizer.sample_rate)
            data, count = (_input(request, name) for name in ("WAV_DATA", "WAV_DATA_DIM"))
            self.streams[key].feed(data[: count[0]] / 32768, bool(flags & END))
            streams.append(self.streams.pop(key) if flags & END else self.streams[key])
        self.listener.advance(streams)
        for request, stream in zip(requests, streams, strict=True):
            response = None
            if request.flags() & END:
                names = tuple(request.requested_output_names())
                found = self.outputs.final(stream.finish(), names, request.correlation_id())
                tensors = [backend.Tensor(k, np.array([[v]], object)) for k, v in found.items()]
                response = backend.InferenceResponse(tensors)
            request.get_response_sender().send(response, flags=FINAL)
