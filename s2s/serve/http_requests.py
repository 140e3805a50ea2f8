"""What the HTTP routes share."""

import json
from functools import partial
from typing import Any

import pydantic
from aiohttp import web

from s2s.serve.gateway import Gateway
from s2s.serve.kserve import as_json
from s2s.serve.messages import Refusal
from s2s.serve.routes import Route

GATEWAY = web.AppKey("gateway", Gateway)

respond = partial(web.json_response, dumps=lambda it: as_json(it) + "\n")


def route_of(request: web.Request, name: str | None = None) -> Route:
    """A server of one model needs no name."""
    gateway = request.app[GATEWAY]
    if not (name := name or request.match_info.get("model")) and len(gateway.routes) > 1:
        raise Refusal(f"name a model; there are {', '.join(gateway.routes)}")
    return gateway.route(name or next(iter(gateway.routes)), request.match_info.get("version", ""))


def parsed[Body: pydantic.BaseModel](kind: type[Body], content: bytes) -> Body:
    try:
        return kind.model_validate(json_object(content))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise Refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def json_object(content: bytes) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the body is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise Refusal("the body must be a JSON object")
    return found
