"""What is stored or printed of an output: as columns, as JSON, or as plain lines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from s2s.schema import LOG_PROB, OUTPUT, SCORE, TOKEN_COUNT, UNKNOWN_WORDS, TaskSchema
from s2s.store.lines import one_line
from s2s.tasks.decoding import TextOptions
from s2s.tasks.lm.decoder import ScoredLine
from s2s.training.task import Output

_TOKEN = pa.struct({"token": pa.string(), "probability": pa.float32(), "log_prob": pa.float32()})


@dataclass(frozen=True)
class Records:
    schema: TaskSchema
    options: Any
    """Those of the task's decoder."""
    scoring: bool

    formats: ClassVar[tuple[str, ...]] = ("text", "jsonl")

    @property
    def of_lines(self) -> bool:
        """Whether the inputs themselves are scored, so that there is no output text."""
        return self.scoring and self.schema.scores_input

    @property
    def details(self) -> dict[str, Any]:
        """What a reader of the numbers must know, which a manifest or each JSON line holds."""
        return self.options.model_dump(include={"context"}) if self.of_lines else {}

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decide the result."""
        used = set(self.options.for_scoring) if self.of_lines else None
        return self.options.model_dump(mode="json", include=used)

    def printed(self, to: str, number: int, row: Mapping[str, Any], output: Any) -> Iterator[str]:
        """The lines for one row, in one of the `formats`."""
        if to == "text":
            return self.as_lines(number, output)
        given = {name: row[name] for name in self.schema.more_inputs if row.get(name)}
        record = {self.schema.input: row[self.schema.input]} | given
        record |= self.as_json(output) | self.details
        return iter([json.dumps(record, ensure_ascii=False)])

    def as_json(self, output: Output) -> dict[str, Any]:
        record: dict[str, Any] = {OUTPUT: output.text, SCORE: output.score}
        if isinstance(output, ScoredLine):
            record = {LOG_PROB: output.log_prob, TOKEN_COUNT: output.token_count}
            record |= {} if output.unknown_words is None else {UNKNOWN_WORDS: output.unknown_words}
        elif self.scoring:
            record[LOG_PROB] = output.log_prob
        if output.tokens is not None:
            record["tokens"] = [
                {"token": token.text, "probability": token.probability, "log_prob": token.log_prob}
                for token in output.tokens
            ]
        if output.alignment is not None:
            record["alignment"] = output.alignment
        if output.n_best is not None:
            record["n_best"] = [self.as_json(other) for other in output.n_best]
        return record | output.more

    def as_lines(self, number: int, output: Output) -> Iterator[str]:
        """More than the text is set out as Moses does it, in fields between `|||`."""
        for each in output.n_best or [output]:
            fields = [f"{each.log_prob:.6f}" if self.scoring else one_line(each.text)]
            if output.n_best:
                fields = [str(number), *fields, f"{each.score:.6f}"]
            if each.alignment is not None:
                fields.append(each.alignment)
            yield " ||| ".join(fields)

    def add_columns(self, batch: pa.RecordBatch, outputs: Sequence[Output]) -> pa.RecordBatch:
        types = {OUTPUT: pa.string(), SCORE: pa.float32()}
        types |= {LOG_PROB: pa.float32()} if self.scoring else {}
        if self.of_lines:
            types = {LOG_PROB: pa.float64(), TOKEN_COUNT: pa.int32()}
        if isinstance(self.options, TextOptions):
            types |= {"tokens": pa.list_(_TOKEN)} if self.options.confidence else {}
            types |= {"alignment": pa.string()} if self.settings.get("alignments") else {}
            types |= {"n_best": pa.list_(pa.struct(types))} if self.options.n_best > 1 else {}
        else:
            types |= self.options.more_columns()
        records = [self.as_json(output) for output in outputs]
        types |= {UNKNOWN_WORDS: pa.int32()} if records and UNKNOWN_WORDS in records[0] else {}
        return with_columns(batch, types, records)


def with_columns(
    batch: pa.RecordBatch, types: Mapping[str, pa.DataType], records: Sequence[Mapping[str, Any]]
) -> pa.RecordBatch:
    """They replace any columns of the same names."""
    batch = batch.select([name for name in batch.schema.names if name not in types])
    for name, kind in types.items():
        batch = batch.append_column(name, pa.array([row.get(name) for row in records], kind))
    return batch
