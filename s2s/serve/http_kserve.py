"""KServe v2 over HTTP, with Triton's extension that puts raw tensors after the JSON."""

import base64
import json
from functools import partial
from typing import Any

import pydantic
from aiohttp import web

from s2s.serve import kserve, wire
from s2s.serve.http_requests import GATEWAY, parsed, respond, route_of
from s2s.serve.kserve import Inference, Tensor
from s2s.serve.messages import Refusal, Status

_HEADER_LENGTH = "Inference-Header-Content-Length"
_BINARY = ("AUDIO", "RAW_LATTICE")
"""JSON holds these in base64."""


class _Named(pydantic.BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class _Input(_Named):
    datatype: str
    shape: list[int]
    data: list[Any] = []


class _Body(pydantic.BaseModel):
    id: str = ""
    parameters: dict[str, Any] = {}
    inputs: list[_Input]
    outputs: list[_Named] = []


async def _infer(request: web.Request) -> web.Response:
    route, content = route_of(request), await request.read()
    try:
        split = int(request.headers.get(_HEADER_LENGTH, len(content)))
    except ValueError:
        raise Refusal(f"{_HEADER_LENGTH} must be a number") from None
    body = parsed(_Body, content[:split])
    inputs, names = partial(_inputs, body, content[split:]), tuple(it.name for it in body.outputs)
    asked = Inference(route, body.parameters, inputs, names)
    return _response(route.name, body, await kserve.infer(request.app[GATEWAY], asked))


def _inputs(body: _Body, raw: bytes) -> dict[str, Tensor]:
    found = {}
    for it in body.inputs:
        content: Any = it.data
        if isinstance(size := it.parameters.get("binary_data_size"), int):
            content, raw = raw[:size], raw[size:]
        elif it.datatype == "BYTES":
            flat = [text for row in it.data for text in (row if isinstance(row, list) else [row])]
            # Lazy, so that `wire.tensor` reports what is no text, or no base64.
            strict = partial(base64.b64decode, validate=True)
            content = map(strict if it.name in _BINARY else str.encode, flat)
        found[it.name] = wire.tensor(it.name, it.datatype, it.shape, content)
    return found


def _response(model: str, body: _Body, outputs: dict[str, Any]) -> web.Response:
    usual = body.parameters.get("binary_data_output")
    binary = {it.name: it.parameters.get("binary_data", usual) for it in body.outputs}
    listed, raws = [], []
    for name, it in outputs.items():
        if not isinstance(it, Tensor):
            continue
        entry: dict[str, Any] = {"name": name, "datatype": it.datatype, "shape": it.shape}
        listed.append(entry)
        if binary.get(name, usual):
            raws.append(wire.as_raw(it))
            entry["parameters"] = {"binary_data_size": len(raws[-1])}
        elif it.datatype == "BYTES":
            values = map(base64.b64encode, it.values) if name in _BINARY else it.values
            entry["data"] = [value.decode() for value in values]
        else:
            entry["data"] = it.values.tolist()
    found: dict[str, Any] = {"model_name": model, "model_version": "1", "id": body.id}
    found["parameters"] = {k: v for k, v in outputs.items() if not isinstance(v, Tensor)}
    if not raws:
        return web.json_response(found | {"outputs": listed})
    head = json.dumps(found | {"outputs": listed}).encode()
    return web.Response(body=b"".join([head, *raws]), headers={_HEADER_LENGTH: str(len(head))})


async def _health(request: web.Request) -> web.Response:
    about, gateway = request.match_info, request.app[GATEWAY]
    if "model" in about:
        well = gateway.is_ready(about["model"], about.get("version", ""))
    else:
        well = about["state"] == "live" or gateway.ready
    return respond({about.get("state", "ready"): well}, status=200 if well else 503)


async def _server(request: web.Request) -> web.Response:
    return respond(kserve.SERVER)


async def _index(request: web.Request) -> web.Response:
    return respond(kserve.index(request.app[GATEWAY]))


async def _metadata(request: web.Request) -> web.Response:
    return respond(kserve.metadata(request.app[GATEWAY], route_of(request)))


async def _config(request: web.Request) -> web.Response:
    return respond(kserve.config(request.app[GATEWAY], route_of(request)))


async def _words(request: web.Request) -> web.Response:
    if not (words := route_of(request).card.words):
        raise Refusal("this model gives no lattices", Status.NOT_FOUND)
    return web.Response(text=words)


ROUTES = [
    web.get("/v2", _server),
    web.get("/v2/health/{state:live|ready}", _health),
    web.post("/v2/repository/index", _index),
]
for _model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
    ROUTES += [
        web.get(_model, _metadata),
        web.get(f"{_model}/ready", _health),
        web.get(f"{_model}/config", _config),
        web.get(f"{_model}/words.txt", _words),
        web.post(f"{_model}/infer", _infer),
    ]
