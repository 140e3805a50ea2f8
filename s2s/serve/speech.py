"""OpenAI's `/v1/audio/speech`."""

from typing import Any

import pydantic
from aiohttp import web

from s2s.audio.encode import FORMATS
from s2s.errors import unknown_name
from s2s.schema import AUDIO
from s2s.serve.http_requests import GATEWAY, parsed, route_of
from s2s.serve.kserve import as_text
from s2s.serve.messages import Refusal

# Programs have these names built in. They stand for a server's only model, and its main speaker.
_ANY_MODEL = ("tts-1", "tts-1-hd", "gpt-4o-mini-tts")
_ANY_VOICE = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx"),
    *("sage", "shimmer", "verse", "default", ""),
)


class _Voice(pydantic.BaseModel):
    id: str


class _Body(pydantic.BaseModel):
    model: str = ""
    input: Any
    voice: str | _Voice = ""
    response_format: str = "mp3"
    speed: float | None = None
    instructions: str | None = None
    stream_format: str = "audio"


async def speak(request: web.Request) -> web.Response:
    gateway, body = request.app[GATEWAY], parsed(_Body, await request.read())
    any_model = body.model in _ANY_MODEL and body.model not in gateway.routes
    route, kind = route_of(request, None if any_model else body.model), body.response_format
    if route.card.speakers is None:
        raise Refusal(f"{route.name} is a model for {route.card.task}, and does not speak")
    if kind not in FORMATS:
        raise Refusal(str(unknown_name("response_format", kind[:200], FORMATS)))
    if body.instructions or body.stream_format != "audio":
        raise Refusal("a voice takes no instructions, and its stream_format is audio")
    if not isinstance(body.input, str):
        raise Refusal("input must be a text")
    voice = body.voice if isinstance(body.voice, str) else body.voice.id
    choices: dict[str, Any] = {} if body.speed is None else {"rate": body.speed}
    if voice not in _ANY_VOICE or (voice and voice in route.card.speakers):
        choices["speaker"] = voice
    text = as_text(body.input.encode(errors="surrogatepass"))
    [record] = await gateway.decode(route, [text], choices, kind)
    return web.Response(body=record[AUDIO], content_type=FORMATS[kind].media_type)
