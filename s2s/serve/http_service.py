"""HTTP: KServe v2, a plain route for `curl`, OpenAI's audio routes, and the metrics."""

import re
import socket
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from s2s.serve import http_kserve, kserve, speech, transcriptions
from s2s.serve.gateway import Gateway
from s2s.serve.http_requests import GATEWAY, json_object, respond, route_of
from s2s.serve.messages import Refusal, Status
from s2s.serve.metrics import Metrics
from s2s.serve.shared import tls_context

_HEALTH = "/v2/health/"
_OWN_HOST = re.compile(r"(localhost|[\d.]+|\[.*\])(:\d+)?", re.IGNORECASE)


async def _decode(request: web.Request) -> web.Response:
    """The body is a JSON object, lines of text, or a file of audio, alone or in a form."""
    gateway, route, choices = request.app[GATEWAY], route_of(request), dict(request.query)
    if request.content_type == "multipart/form-data":
        content, fields = await transcriptions.read_form(request)
        choices |= {name: values[-1] for name, values in fields.items()}
    else:
        content = await request.read()
    if route.card.sample_rate:
        return respond(*await gateway.decode(route, [content], choices))
    form = request.content_type == "application/x-www-form-urlencoded"  # As `curl -d` labels it.
    if request.content_type != "application/json" and not (form and content.startswith(b"{")):
        text = kserve.as_text(content).removesuffix("\n").removesuffix("\r")
        return respond(*await kserve.decode_texts(gateway, route, [text], choices, file=True))
    given = (body := json_object(content)).pop("input", None)
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise Refusal('give {"input": TEXT}, or a list of texts')
    texts = [kserve.as_text(text.encode(errors="surrogatepass")) for text in texts]
    records = await kserve.decode_texts(gateway, route, texts, choices | body)
    return respond(records[0] if isinstance(given, str) else records)


async def _models(request: web.Request) -> web.Response:
    about = {"object": "model", "created": 0, "owned_by": "s2s"}
    names = request.app[GATEWAY].routes
    return respond({"object": "list", "data": [{"id": name} | about for name in names]})


async def _metrics(request: web.Request) -> web.Response:
    body = generate_latest(Metrics(request.app[GATEWAY]))
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _refuse_web_pages(request: web.Request) -> None:
    """Any site can have a browser post to loopback, or point its own name there and read."""
    settings = request.app[GATEWAY].settings
    if settings.token or settings.no_token:
        return
    own = settings.tls_cert or _OWN_HOST.fullmatch(request.headers.get("Host", "localhost"))
    if "Origin" in request.headers or not own:
        raise Refusal(
            "web pages, and names other than localhost, need a server with a token or --no-token",
            Status.PERMISSION_DENIED,
        )


@web.middleware
async def _guard(request: web.Request, handler: Any) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    limit = f"the message is over the limit of {gateway.settings.max_message_mb} MB"
    try:
        if not request.path.startswith(_HEALTH):
            gateway.authorize(request.headers.get("Authorization"))
            _refuse_web_pages(request)
        if (request.content_length or 0) > gateway.settings.message_bytes:
            raise Refusal(limit, Status.OUT_OF_RANGE)
        return await handler(request)
    except Refusal as refusal:
        text, code = refusal.text, refusal.status.value
    except web.HTTPRequestEntityTooLarge as error:
        text, code = limit, error.status
    except web.HTTPClientError as error:
        text, code = f"{error.reason}: {request.method} {request.path[:200]}", error.status
    except web.RequestPayloadError:
        text, code = "the body could not be read", 400
    # OpenAI's clients, whose routes begin so, expect an object where KServe's expect a text.
    kind = "server_error" if code >= 500 else "invalid_request_error"
    cause = {"message": text, "type": kind} if request.path.startswith("/v1/") else text
    return web.json_response({"error": cause}, status=code)


async def start(gateway: Gateway) -> list[web.AppRunner]:
    settings, runners = gateway.settings, []
    metrics = web.get("/metrics", _metrics)
    routes = [
        *http_kserve.ROUTES,
        web.get("/v1/models", _models),
        web.post("/v1/decode", _decode),
        web.post("/v1/models/{model}/decode", _decode),
        web.post("/v1/audio/{job:transcriptions|translations}", transcriptions.transcribe),
        web.post("/v1/audio/speech", speech.speak),
    ]
    for port, own in [(settings.http_port, routes), (settings.metrics_port, [metrics])]:
        app = web.Application(middlewares=[_guard], client_max_size=settings.message_bytes)
        app[GATEWAY] = gateway
        app.add_routes(own)
        runners.append(runner := web.AppRunner(app, access_log=None, shutdown_timeout=1))
        await runner.setup()
        await web.TCPSite(
            runner, settings.host, port, ssl_context=tls_context(settings), reuse_port=True,
            backlog=socket.SOMAXCONN,
        ).start()  # fmt: skip
    return runners
