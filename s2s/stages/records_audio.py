"""What is stored or printed of a transcript: as columns, JSON, plain lines, subtitles or CTM."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from s2s.schema import AUDIO, DURATION, ERROR, ID, LOG_PROB, OUTPUT, SCORE
from s2s.stages.decode_files import key_of
from s2s.stages.decode_inputs import FILE
from s2s.stages.decode_outputs import TIMED
from s2s.stages.records import Records, with_columns
from s2s.tasks.asr import subtitles
from s2s.tasks.asr.options import EACH
from s2s.tasks.asr.transcript import Span

_WRITERS = {"srt": subtitles.subrip, "vtt": subtitles.webvtt}
_SPAN = pa.struct(
    {"text": pa.string(), "start": pa.float64(), "end": pa.float64(), "confidence": pa.float32()}
)


@dataclass(frozen=True)
class AudioRecords(Records):
    """Its outputs are `Transcript`s."""

    formats: ClassVar[tuple[str, ...]] = (*Records.formats, *TIMED)

    def printed(self, to: str, number: int, row: Mapping[str, Any], output: Any) -> Iterator[str]:
        if to in _WRITERS:
            yield from _WRITERS[to](output)
            return
        names = {name: row[name] for name in (ID, FILE) if name in row}
        for channel, own in self.by_channel(output):
            if to == "ctm":
                yield from subtitles.ctm(key_of(row[ID]), channel or 0, own)
            elif to == "jsonl":
                chosen = {} if channel is None else {"channel": channel}
                yield json.dumps(names | chosen | self.as_json(own), ensure_ascii=False)
            else:
                yield from [""] if own.error else self.as_lines(number, own)

    def by_channel(self, output: Any) -> list[tuple[int | None, Any]]:
        return list(enumerate(output.channels or ())) or [(self.options.channel, output)]

    def as_json(self, output: Any) -> dict[str, Any]:
        record = {OUTPUT: output.text, SCORE: output.score, DURATION: round(output.duration, 3)}
        optional = {
            LOG_PROB: output.log_prob if self.scoring and not output.error else None,
            "language": output.language,
            "words": _spans(output.words),
            "segments": _spans(output.segments),
            "n_best": output.n_best and [{OUTPUT: o.text, SCORE: o.score} for o in output.n_best],
            "channels": output.channels and list(map(self.as_json, output.channels)),
            ERROR: output.error,
        }
        return record | output.more | {k: v for k, v in optional.items() if v is not None}

    def add_columns(self, batch: pa.RecordBatch, outputs: Sequence[Any]) -> pa.RecordBatch:
        options, types = self.options, {OUTPUT: pa.string(), SCORE: pa.float32()}
        types |= {LOG_PROB: pa.float32()} if self.scoring else {}
        if getattr(options, "n_best", 1) > 1 and not options.more_columns():  # Those list them.
            types["n_best"] = pa.list_(pa.struct(types))
        types |= {"language": pa.string()} if hasattr(options, "language") else {}
        if options.times or options.confidence:
            types |= dict.fromkeys(("words", "segments"), pa.list_(_SPAN))
        types |= options.more_columns()
        if options.channel == EACH:
            types["channels"] = pa.list_(pa.struct(types))
        types |= {} if DURATION in batch.schema.names else {DURATION: pa.float64()}
        records = [{ERROR: ""} | self.as_json(output) for output in outputs]
        return with_columns(batch.drop_columns(AUDIO), types | {ERROR: pa.string()}, records)


def _spans(spans: Sequence[Span] | None) -> list[dict[str, Any]] | None:
    if spans is None:
        return None
    return [
        {"text": span.text, "start": round(span.start, 3), "end": round(span.end, 3)}
        | {"confidence": round(span.confidence, 4)}
        for span in spans
    ]
