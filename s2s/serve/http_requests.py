"""What the HTTP routes share."""

import json
from functools import partial
from typing import Any

from aiohttp import web

from s2s.serve.gateway import Gateway
from s2s.serve.messages import Refusal
from s2s.serve.routes import Route

GATEWAY = web.AppKey("gateway", Gateway)

respond = partial(web.json_response, dumps=lambda it: json.dumps(it, ensure_ascii=False) + "\n")


def route_of(request: web.Request, name: str | None = None) -> Route:
    """A server of one model needs no name."""
    gateway = request.app[GATEWAY]
    if not (name := name or request.match_info.get("model")) and len(gateway.routes) > 1:
        raise Refusal(f"name a model; there are {', '.join(gateway.routes)}")
    return gateway.route(name or next(iter(gateway.routes)), request.match_info.get("version", ""))


def json_object(content: bytes) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the body is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise Refusal("the body must be a JSON object")
    return found
