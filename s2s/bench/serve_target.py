"""The server that the load client speaks to, and the requests that it sends there."""

import functools
import ssl
import struct
import urllib.request
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import grpc
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from s2s.errors import S2SError

_USUAL_MODEL, _USUAL_RATE = "kaldi_online", 16_000
_TIMEOUT = 10


@dataclass(frozen=True)
class Target:
    url: str
    model: str = ""
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    trusted: bytes | None = None
    metrics_url: str | None = None
    rate: int = _USUAL_RATE
    chunk: int = 0
    hardware: str = "unknown"

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def channel(self, api: Any = grpc) -> Any:
        options = [("grpc.use_local_subchannel_pool", 1)]  # Or all would share one connection.
        options += [("grpc.max_receive_message_length", -1), ("grpc.enable_retries", 0)]
        if self.tls:
            return api.secure_channel(self.url, grpc.ssl_channel_credentials(self.trusted), options)
        return api.insecure_channel(self.url, options)

    def asked(self) -> "Target":
        """With what the server says of its model."""
        call: dict[str, Any] = {"metadata": self.metadata, "timeout": _TIMEOUT}
        with self.channel() as channel:
            stub, name = GRPCInferenceServiceStub(channel), self.model
            with suppress(grpc.RpcError):
                names = [
                    it.name
                    for it in stub.RepositoryIndex(pb.RepositoryIndexRequest(), **call).models
                ]
                name = name or (names[0] if len(names) == 1 else "")
            try:
                name = name or _USUAL_MODEL
                about = stub.ModelMetadata(pb.ModelMetadataRequest(name=name), **call)
                told = stub.ModelConfig(pb.ModelConfigRequest(name=name), **call).config.parameters
            except grpc.RpcError as error:
                raise S2SError(f"{self.url}: {error.details()}; check --url and --model") from None
        if not (shapes := [it.shape for it in about.inputs if it.name == "WAV_DATA"]):
            raise S2SError(f"{name} takes no WAV_DATA; only a CTC model for speech takes streams")
        rate = int(told["sample_rate"].string_value or _USUAL_RATE)
        hardware = told["hardware"].string_value or self.hardware
        return replace(self, model=name, rate=rate, chunk=shapes[0][1], hardware=hardware)

    def counts(self) -> Counter[str]:
        """The model's metrics, each summed over the server's processes of a role."""
        found: Any = Counter()
        if not self.metrics_url:
            return found
        url = self.metrics_url
        url = url if "://" in url else f"http{'s' * self.tls}://{url}/metrics"
        context = ssl.create_default_context(cadata=self.trusted and self.trusted.decode())
        try:
            request = urllib.request.Request(url, headers=dict(self.metadata))
            with urllib.request.urlopen(request, timeout=_TIMEOUT, context=context) as response:
                text = response.read().decode()
        except OSError as error:
            raise S2SError(f"{url}: {error}; check --metrics-url") from None
        for family in text_string_to_metric_families(text):
            for name, labels, value, *_ in family.samples:
                if labels.get("model", "") in ("", self.model):
                    found[labels.get("role", "") + name.removeprefix("s2s")] += value
        return found


@dataclass(frozen=True)
class Speech:
    samples: Any
    """Every utterance end to end, in shared memory, with room for a chunk after the last."""
    starts: list[int]
    lengths: list[int]
    rate: int
    chunk: int
    width: int
    """Of `WAV_DATA`. What lies beyond a chunk's own samples is stale, as the protocol allows."""


class Requests:
    """Messages end to end parse as one, so a request is a few parts that are made only once."""

    def __init__(self, model: str, speech: Speech, partials: bool, lattices: bool) -> None:
        self._speech, self._bytes = speech, memoryview(speech.samples).cast("B")
        self._size = 4 * speech.width
        wanted = {False: ["TEXT"] * partials, True: ["TEXT"] + ["RAW_LATTICE"] * lattices}
        self._heads = {}
        for start, last in [(False, False), (False, True), (True, False), (True, True)]:
            request = pb.ModelInferRequest(model_name=model, raw_input_contents=[bytes(self._size)])
            request.inputs.add(name="WAV_DATA", datatype="FP32", shape=[1, speech.width])
            request.inputs.add(name="WAV_DATA_DIM", datatype="INT32", shape=[1, 1])
            request.parameters["sequence_start"].bool_param = start
            request.parameters["sequence_end"].bool_param = last
            for name in wanted[last]:
                request.outputs.add(name=name)
            self._heads[start, last] = request.SerializeToString()[: -self._size]

    def chunk(self, sequence: int, utterance: int, first: int, count: int, last: bool) -> bytes:
        at = 4 * (self._speech.starts[utterance] + first)
        parts = self._heads[not first, last], self._bytes[at : at + self._size]
        return b"".join([*parts, _count(count), _naming(sequence, last)])


@functools.lru_cache(1024)
def _count(count: int) -> bytes:
    return pb.ModelInferRequest(raw_input_contents=[struct.pack("<i", count)]).SerializeToString()


@functools.lru_cache(1 << 14)
def _naming(sequence: int, last: bool) -> bytes:
    request = pb.ModelInferRequest(id=f"{sequence}_{last:d}")
    request.parameters["sequence_id"].int64_param = sequence
    return request.SerializeToString()
