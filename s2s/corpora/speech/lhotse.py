"""Lhotse's manifests: recordings with their supervisions, or cuts."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from s2s.corpora.jsonl import parse_record
from s2s.corpora.speech.listing import (
    MISSING,
    UNSUPPORTED,
    Cut,
    Listing,
    Request,
    Utterance,
    plain_name,
    split_named,
    timed,
)
from s2s.corpora.speech.locating import locate
from s2s.corpora.speech.stores import Place
from s2s.errors import S2SError

MAX_ARRAY_CHARACTERS = 256 << 20

_KINDS = {"supervisions": "cuts", "recording_id": "supervisions", "sources": "recordings"}
"""The field by which each kind of manifest is known."""
_KEPT = ("language", "gender")

Record = Mapping[str, Any]


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    """Cuts are made from supervisions, and those from recordings, so only one kind is taken."""
    manifests = [it for it in names if plain_name(it).suffix in (".json", ".jsonl")]
    for kind in ("supervisions", "cuts", "recordings"):
        named = [it for it in manifests if kind in posixpath.basename(it) or len(names) == 1]
        found = [name for name in named if _kind_of(root / name, request) == kind]
        for name in found:
            place, read = root / name, _READERS[kind]
            if kind == "recordings" and _twin(place, kind, "supervisions").is_file():
                place, read = _twin(place, kind, "supervisions"), _read_supervisions
            stem = plain_name(place.name).stem
            yield Listing(stem, place, partial(read, place), split_named(name))
        if found:
            return


def _kind_of(place: Place, request: Request) -> str | None:
    with suppress(S2SError), closing(_records(place, request)) as records:
        for _, record in islice(records, 1):
            if "id" in record and not {"audio", "audio_filepath", "path"} & record.keys():
                return next((kind for key, kind in _KINDS.items() if key in record), None)
    return None


def _twin(place: Place, kind: str, other: str) -> Place:
    """The manifest of the `other` kind that goes with it, or else a place that is no file."""
    return place.parent / (place.name.replace(kind, other) if kind in place.name else f"{other}/")


def _records(place: Place, request: Request) -> Any:
    """Each with where it is, from JSON lines or from one array."""
    lines = request.lines(place)
    head = list(islice(lines, 1))
    if not (head and head[0][1].startswith("[")):
        yield from ((where, parse_record(line, where)) for where, line in chain(head, lines))
        return
    parts, size = [], 0
    for _, line in chain(head, lines):
        parts.append(line)
        if (size := size + len(line)) > MAX_ARRAY_CHARACTERS:
            raise S2SError(f"{place}: is over the limit of 256 MB for an array; save it as JSONL")
    array = parse_record(f'{{"array": {"".join(parts)}}}', str(place))["array"]
    for number, record in enumerate(array, 1):
        where = f"{place}: entry {number}"
        yield where, parse_record(json.dumps(record), where)


@contextmanager
def _fields_of(where: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong kind"
        raise S2SError(f"{where}: {what}, so it is not as Lhotse writes it") from error


def _by_id(place: Place, request: Request) -> dict[str, tuple[str, Record]]:
    found: dict[str, tuple[str, Record]] = {}
    for where, record in _records(place, request):
        with _fields_of(where):
            if found.setdefault(record["id"], (where, record))[1] != record:
                raise S2SError(f"{where}: {record['id']} is there twice; remove one of them")
    return found


def _read_recordings(place: Place, request: Request) -> list[Utterance]:
    utterances = []
    for name, (where, recording) in _by_id(place, request).items():
        with _fields_of(where):
            utterances.append(_utterance({"id": name, "start": 0}, recording, 0, place, request))
    locate(utterances, place.parent, request, from_cwd=True)
    return utterances


def _read_supervisions(place: Place, request: Request) -> list[Utterance]:
    if not (twin := _twin(place, "supervisions", "recordings")).is_file():
        raise S2SError(
            f"{place}: its recordings must be beside it, under its own name with "
            "`recordings` for `supervisions`"
        )
    recordings, utterances = _by_id(twin, request), []
    for where, supervision in _by_id(place, request).values():
        with _fields_of(where):
            _, recording = recordings.get(supervision["recording_id"], ("", None))
            utterances.append(_utterance(supervision, recording, 0, twin, request))
    locate(utterances, place.parent, request, from_cwd=True)
    return utterances


def _read_cuts(place: Place, request: Request) -> list[Utterance]:
    """A row for each supervision, whose times start from its cut's."""
    utterances = []
    for where, cut in _records(place, request):
        with _fields_of(where):
            if "start" not in cut:
                fault = f"{UNSUPPORTED}: a {cut['type']}"
                utterances.append(Utterance("", None, None, name=str(cut["id"]), fault=fault))
                continue
            whole = {"id": cut["id"], "start": 0, "duration": cut["duration"]}
            for supervision in cut.get("supervisions") or [whole]:
                own = {"channel": cut.get("channel")} | supervision
                utterances.append(
                    _utterance(own, cut.get("recording"), cut["start"], place, request)
                )
    locate(utterances, place.parent, request, from_cwd=True)
    return utterances


def _utterance(
    supervision: Record, recording: Record | None, origin: float, place: Place, request: Request
) -> Utterance:
    text, speaker = supervision.get("text"), supervision.get("speaker")
    utterance = Utterance(
        "",
        None,
        None if text is None else str(text),
        "" if speaker is None else str(speaker),
        str(supervision["id"]),
        metadata={key: str(supervision[key]) for key in _KEPT if supervision.get(key)},
    )
    if recording is None:
        utterance.fault = f"{MISSING}: its recording is not in the manifests"
        return utterance
    asked = supervision.get("channel")
    channels = asked if isinstance(asked, list) else [] if asked is None else [asked]
    sources = [it for it in recording["sources"] if set(channels) <= set(it["channels"])]
    if len(sources) != 1 or 1 < len(channels) < len(sources[0]["channels"]):
        utterance.fault = f"{UNSUPPORTED}: its channels are not one, nor all those of one file"
    elif recording.get("transforms"):
        utterance.fault = f"{UNSUPPORTED}: its recording has transforms"
    elif (source := sources[0])["type"] not in ("file", "url", "command"):
        utterance.fault = f"{UNSUPPORTED}: a source of type {source['type']}"
    else:
        utterance.file = source["source"].strip()
        if len(channels) == 1:
            utterance.cut = Cut(channel=source["channels"].index(channels[0]))
        if source["type"] == "command":
            utterance.audio = request.command(utterance.file, place)
        start = round(origin + supervision["start"], 8)
        timed(utterance, start, duration=supervision.get("duration", ""))
    return utterance


_READERS = {"supervisions": _read_supervisions, "cuts": _read_cuts, "recordings": _read_recordings}
