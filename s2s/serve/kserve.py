"""The KServe v2 protocol, apart from its wire: a model's tensors, and what a request means."""

import asyncio
import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from s2s import __version__
from s2s.audio.read import RATES
from s2s.errors import unknown_name
from s2s.schema import AUDIO, LOG_PROB, OUTPUT, SCORE
from s2s.serve.gateway import Caller, Gateway, Reply, Step
from s2s.serve.messages import FULL_SCALE, Refusal
from s2s.serve.routes import Route

_EXTENSIONS = ["sequence", "model_configuration", "binary_tensor_data", "parameters"]
SERVER = {"name": "s2s", "version": __version__, "extensions": _EXTENSIONS}
DTYPES = {"FP32": np.dtype("<f4"), "INT32": np.dtype("<i4")}
WHOLE_OUTPUTS = {"TEXT": "BYTES", "SCORE": "FP32", "JSON": "BYTES"}
SPOKEN_OUTPUTS = {"AUDIO": "BYTES", "JSON": "BYTES"}
LATTICE_OUTPUTS = ("RAW_LATTICE", "LATTICE_WORDS")

_LOUDEST = 64 * FULL_SCALE
_NOT_CHOICES = re.compile("triton_|sequence_|binary_data_output$|priority$|timeout$")
_CHUNK_PARAMETERS = {"sequence_id", "sequence_start", "sequence_end", "sample_rate"}
_LINE_END = re.compile(r"\r?\n")


class Tensor(NamedTuple):
    datatype: str
    shape: Sequence[int]
    values: Any
    """A flat array of numbers, or a list of bytes."""


class Inference(NamedTuple):
    route: Route
    parameters: Mapping[str, Any]
    inputs: Callable[[], dict[str, Tensor]]
    """It is called late, as a fault in a chunk's tensors must end that chunk's sequence."""
    outputs: tuple[str, ...]

    @property
    def is_chunk(self) -> bool:
        return bool(self.parameters.get("sequence_id")) and self.route.card.live


def index(gateway: Gateway) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "version": "1",
            "state": "READY" if gateway.is_ready(name) else "UNAVAILABLE",
        }
        for name in gateway.routes
    ]


def metadata(gateway: Gateway, route: Route) -> dict[str, Any]:
    """Shapes include the batch dimension."""
    card, chunk = route.card, gateway.settings.chunk_size
    inputs = {"WAV_DATA": ("FP32", chunk), "WAV_DATA_DIM": ("INT32", 1)} if card.live else {}
    inputs["AUDIO" if card.sample_rate else "TEXT"] = "BYTES", 1
    outputs = dict.fromkeys(_live_outputs(route) if card.live else (), "BYTES")
    outputs |= _whole_outputs(route)

    def listed(tensors: Mapping[str, tuple[str, int]]) -> list[dict[str, Any]]:
        return [{"name": k, "datatype": v[0], "shape": [-1, v[1]]} for k, v in tensors.items()]

    return {"name": route.name, "versions": ["1"], "platform": "s2s"} | {
        "inputs": listed(inputs),
        "outputs": listed({name: (kind, 1) for name, kind in outputs.items()}),
    }


def config(gateway: Gateway, route: Route) -> dict[str, Any]:
    """As the JSON form of Triton's `ModelConfig`."""
    card, settings, about = route.card, gateway.settings, metadata(gateway, route)

    def listed(side: str) -> list[dict[str, Any]]:
        return [
            {"name": it["name"], "dims": it["shape"][1:]}
            | {"data_type": "TYPE_" + it["datatype"].replace("BYTES", "STRING")}
            | ({"optional": True} if it["name"] == "AUDIO" and card.live else {})
            for it in about[side]
        ]

    found = {"name": route.name, "backend": "s2s", "max_batch_size": card.max_batch}
    found |= {"input": listed("inputs"), "output": listed("outputs")}
    kind = "KIND_CPU" if card.hardware.startswith("CPU") else "KIND_GPU"
    found["instance_group"] = [{"count": len(route.links), "kind": kind}]
    told = {"task": card.task, "hardware": card.hardware, "sample_rate": card.sample_rate}
    found["parameters"] = {k: {"string_value": str(v)} for k, v in told.items() if v}
    delay = {"max_queue_delay_microseconds": round(1e6 * settings.queue_delay)}
    if not card.live:
        return found | {"dynamic_batching": delay}
    batching = {"max_sequence_idle_microseconds": round(1e6 * settings.idle_limit)}
    oldest = {"oldest": delay | {"max_candidate_sequences": settings.max_channels}}
    found["model_transaction_policy"] = {"decoupled": True}
    return found | {"sequence_batching": batching | oldest}


async def feed(gateway: Gateway, caller: Caller, asked: Inference, reply: Reply) -> None:
    given = asked.parameters
    sequence = given["sequence_id"]
    if not isinstance(sequence, int | str) or len(str(sequence)) > 128:
        raise Refusal("sequence_id is a whole number, or a text of up to 128 characters")
    step = Step(sequence, bool(given.get("sequence_start")), bool(given.get("sequence_end")))
    read = partial(_chunk, asked, step, gateway.settings.chunk_size)
    await gateway.feed(asked.route, caller, step, read, reply)


async def infer(gateway: Gateway, asked: Inference) -> dict[str, Any]:
    """One request's outputs by name. Whatever is no `Tensor` is a parameter of the response."""
    if not asked.is_chunk:
        return await _whole(gateway, asked)
    answer = asyncio.get_running_loop().create_future()
    await feed(
        gateway, Caller(), asked, lambda it: None if answer.done() else answer.set_result(it)
    )
    if isinstance(found := await answer, Refusal):
        raise found
    return as_tensors(found)


def as_tensors(answer: Mapping[str, Any] | None) -> dict[str, Any]:
    return {
        name: Tensor("BYTES", (1, 1), [value]) if isinstance(value, bytes) else value
        for name, value in (answer or {}).items()
    }


async def decode_texts(
    gateway: Gateway, route: Route, texts: list[str], choices: Mapping[str, Any], file: bool = False
) -> list[dict[str, Any]]:
    """A text of several lines gives as many, with each one's own record under "lines".

    A voice reads on from line to line. A label is for a whole text, unless that is a `file`.
    """
    if route.card.speakers is not None or (route.card.task in ("classify", "tag") and not file):
        return await gateway.decode(route, texts, choices)
    most = gateway.settings.max_queue  # A text with more line ends than this is refused.
    parted = [_LINE_END.split(text, maxsplit=most) for text in texts]
    found = iter(await gateway.decode(route, [it for lines in parted for it in lines], choices))
    records = [[next(found) for _ in lines] for lines in parted]
    return [own[0] if len(own) == 1 else _joined(own) for own in records]


def as_json(value: Any) -> str:
    """Audio is written in base64."""
    return json.dumps(value, ensure_ascii=False, default=lambda it: base64.b64encode(it).decode())


def as_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal("this model takes text, in UTF-8") from None


def _joined(records: list[dict[str, Any]]) -> dict[str, Any]:
    if OUTPUT not in records[0]:
        return {LOG_PROB: sum(it[LOG_PROB] for it in records), "lines": records}
    score = sum(it[SCORE] for it in records) / len(records)
    return {OUTPUT: "\n".join(it[OUTPUT] for it in records), SCORE: score, "lines": records}


async def _whole(gateway: Gateway, asked: Inference) -> dict[str, Any]:
    route, inputs = asked.route, asked.inputs()
    name = "AUDIO" if route.card.sample_rate else "TEXT"
    if inputs.keys() != {name} or inputs[name].datatype != "BYTES":
        more = "; chunks of WAV_DATA need a sequence_id" * route.card.live
        raise Refusal(f"{route.name} takes the one input {name}, of type BYTES{more}")
    known = _whole_outputs(route)
    _check_outputs(names := asked.outputs or tuple(known)[:1], known)
    choices = {k: v for k, v in asked.parameters.items() if not _NOT_CHOICES.match(k)}
    if name == "AUDIO":
        records = await gateway.decode(route, inputs[name].values, choices)
    else:
        texts = list(map(as_text, inputs[name].values))
        records = await decode_texts(gateway, route, texts, choices)
    columns = {
        "TEXT": [it.get(OUTPUT, "").encode() for it in records],
        "AUDIO": [it.pop(AUDIO, b"") for it in records],
        "SCORE": np.array([it.get(SCORE, it.get(LOG_PROB)) for it in records], DTYPES["FP32"]),
        "JSON": [as_json(it).encode() for it in records],
    }
    return {it: Tensor(known[it], inputs[name].shape, columns[it]) for it in names}


def _whole_outputs(route: Route) -> dict[str, str]:
    """The first is the default."""
    return WHOLE_OUTPUTS if route.card.speakers is None else SPOKEN_OUTPUTS


def _chunk(asked: Inference, step: Step, size: int) -> tuple[np.ndarray, int, tuple[str, ...]]:
    inputs, outputs = asked.inputs(), asked.outputs
    data, dim = inputs.get("WAV_DATA"), inputs.get("WAV_DATA_DIM")
    if not data or not dim or len(inputs) != 2:
        raise Refusal("a chunk has the two inputs WAV_DATA and WAV_DATA_DIM")
    if data.datatype != "FP32" or len(data.shape) != 2 or data.shape[0] != 1:
        raise Refusal(f"WAV_DATA must be FP32 of shape [1, {size}]")
    if dim.datatype != "INT32" or len(dim.values) != 1:
        raise Refusal("WAV_DATA_DIM must be INT32 of shape [1, 1]")
    if len(data.values) > size:
        raise Refusal(f"WAV_DATA has {len(data.values)} samples, over the chunk size of {size}")
    if not 0 <= (count := int(dim.values[0])) <= len(data.values):
        raise Refusal(f"WAV_DATA_DIM is {count}, and WAV_DATA has {len(data.values)} samples")
    samples = data.values[:count]
    if count and not np.abs(samples).max() <= _LOUDEST:
        raise Refusal(f"WAV_DATA holds samples that are not finite, or far beyond {FULL_SCALE}")
    for name in asked.parameters.keys() - _CHUNK_PARAMETERS:
        if not _NOT_CHOICES.match(name):
            raise Refusal(f"a chunk's only option is sample_rate; leave out {name[:200]}")
    rate = asked.parameters.get("sample_rate", asked.route.card.sample_rate * step.start)
    if "sample_rate" in asked.parameters and (type(rate) is not int or rate not in RATES):
        raise Refusal("sample_rate is a whole number, such as 8000")
    if outputs:
        _check_outputs(outputs, _live_outputs(asked.route))
    if step.end:
        return samples, rate, outputs or ("TEXT",)
    return samples, rate, ("TEXT",) * ("TEXT" in outputs)


def _live_outputs(route: Route) -> tuple[str, ...]:
    return "TEXT", "CTM", *(LATTICE_OUTPUTS if route.card.words else ())


def _check_outputs(names: Sequence[str], known: Any) -> None:
    for name in names:
        if name not in known:
            raise Refusal(str(unknown_name("output", name[:200], known)))
