"""OpenAI's `/v1/audio/transcriptions` and `/v1/audio/translations`."""

import json
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from s2s.errors import unknown_name
from s2s.schema import DURATION, OUTPUT
from s2s.serve.http_requests import GATEWAY, respond, route_of
from s2s.serve.kserve import as_text
from s2s.serve.messages import Refusal

FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_SUBTITLES = ("srt", "vtt")
_HINTS = ("language", "prompt")
"""They are passed to a model that can use them."""
_ANY_MODEL = "whisper-1"
"""Programs have this name built in. It stands for a server's only model."""
_MOST_FIELDS = 64


async def read_form(request: web.Request) -> tuple[bytes, dict[str, list[str]]]:
    """The content of the field `file`, and the other fields. Nothing goes to disk."""
    content, size = None, 0
    fields: dict[str, list[str]] = {}
    try:
        parts = await request.multipart()
        for _ in range(_MOST_FIELDS):
            if not isinstance(part := await parts.next(), BodyPartReader):
                break
            value = bytearray()
            while block := await part.read_chunk(1 << 18):
                if (size := size + len(block)) > request.client_max_size:
                    raise web.HTTPRequestEntityTooLarge(request.client_max_size, size)
                value += block
            if part.name != "file":
                fields.setdefault(str(part.name), []).append(as_text(bytes(value)))
            elif content is None:
                content = bytes(value)
            else:
                raise Refusal("the form has two fields `file`; send each in a request of its own")
        else:
            raise Refusal(f"a form must have fewer than {_MOST_FIELDS} fields")
    except (ValueError, AssertionError, KeyError, HttpProcessingError):
        raise Refusal("the body must be a form, as from `curl -F file=@talk.wav`") from None
    if content is None:
        raise Refusal("the form has no field `file`")
    return content, fields


async def transcribe(request: web.Request) -> web.Response:
    gateway, (content, fields) = request.app[GATEWAY], await read_form(request)
    given = {name: values[-1] for name, values in fields.items()}
    name, kind = given.get("model"), given.get("response_format", "json")
    route = route_of(request, None if name == _ANY_MODEL and name not in gateway.routes else name)
    if not route.card.sample_rate:
        raise Refusal(f"{route.name} takes text, and no audio")
    if kind not in FORMATS:
        raise Refusal(str(unknown_name("response_format", kind[:200], FORMATS)))
    choices: dict[str, Any] = {
        k: given[k] for k in _HINTS if given.get(k) and k in route.card.options
    }
    choices |= {"times": True} if kind not in ("json", "text") else {}
    choices |= {"translate": True} if request.match_info["job"] == "translations" else {}
    [record] = await gateway.decode(route, [content], choices, kind if kind in _SUBTITLES else None)
    if given.get("stream") == "true":  # The whole text is its only piece.
        events = [("delta", "delta"), ("done", "text")]
        lines = (json.dumps({"type": f"transcript.text.{t}", k: record[OUTPUT]}) for t, k in events)
        body = "".join(f"data: {line}\n\n" for line in lines)
        return web.Response(text=body, content_type="text/event-stream")
    if kind == "verbose_json":
        return respond(_verbose(record, "word" in fields.get("timestamp_granularities[]", ())))
    if kind == "json":
        return respond({"text": record[OUTPUT]})
    return web.Response(text=record.get(kind, f"{record[OUTPUT]}\n"))


def _verbose(record: dict[str, Any], with_words: bool) -> dict[str, Any]:
    """A model that makes no phrases has one, from its first word to its last."""
    words = record.get("words") or []
    whole = [words[0] | {"end": words[-1]["end"], "text": record[OUTPUT]}] if words else []
    segments = [
        {"id": number, "start": it["start"], "end": it["end"], "text": it["text"]}
        for number, it in enumerate(record.get("segments") or whole)
    ]
    found = {"task": "transcribe", "language": record.get("language", ""), "text": record[OUTPUT]}
    found |= {DURATION: record[DURATION], "segments": segments}
    timed = [{"word": it["text"].strip(), "start": it["start"], "end": it["end"]} for it in words]
    return found | ({"words": timed} if with_words else {})
