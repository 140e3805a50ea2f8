"""The text to score, from a file or an artifact, as rows that can be read again."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from s2s.errors import S2SError
from s2s.metrics.likelihood import Likelihood
from s2s.schema import OUTPUT, TaskSchema, schema_of
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile, explain_line_counts

# Read as lines, these would have their markup or their other columns scored.
_STRUCTURED = (
    ".tsv",
    ".tab",
    ".csv",
    ".jsonl",
    ".ndjson",
    ".json",
    ".tmx",
    ".sgm",
    ".sgml",
    ".xml",
)

log = logging.getLogger(__name__)


class Segment(NamedTuple):
    text: str
    input: str | None = None
    """What the model read, where that is recorded."""
    labels: tuple[str, ...] = ()
    """Its values in the task's group columns, each empty where unknown."""
    language: str = ""
    likelihood: Likelihood | None = None

    @property
    def group(self) -> str:
        """The set of rows that it is also scored in, such as "en-de"."""
        return "-".join(label or "?" for label in self.labels) if any(self.labels) else ""


@dataclass(frozen=True)
class Segments:
    """One system's output, or one set of references."""

    name: str
    rows: int
    read: Callable[[], Iterator[Segment]]
    artifact: Artifact | None = None
    split: str | None = None
    file: InputFile | None = None
    context: str | None = None


def hypotheses_in(source: InputFile | Artifact, encoding: str) -> Segments:
    if isinstance(source, InputFile):
        first = next(source.lines(encoding), "")
        if first.startswith("{") and '"log_prob"' in first:

            def read() -> Iterator[Segment]:
                for row in map(json.loads, source.lines(encoding)):
                    line = Likelihood(row["log_prob"], row["token_count"])
                    yield Segment(row["text"], likelihood=line)

            rows = sum(1 for _ in read())
            return Segments(source.name, rows, read, context=json.loads(first)["context"])
        return _lines(source, encoding)
    artifact = Artifact.open(source, "hypotheses")
    if artifact.manifest.options.get("scored") == "references":
        raise S2SError(f"{artifact}: its outputs are the references; decode without --references")
    if (shard := artifact.manifest.options.get("shard")) and shard[1] > 1:
        log.warning("%s is only shard %d/%d; `s2s merge` joins them all", artifact, *shard)
    return _column(artifact, None, "text" if artifact.manifest.task == "lm" else OUTPUT)


def references_in(source: InputFile | Artifact, split: str | None, encoding: str) -> Segments:
    if isinstance(source, InputFile):
        return _lines(source, encoding)
    return reference_column(Artifact.open(source, "dataset"), split)


def reference_column(artifact: Artifact, split: str | None) -> Segments:
    return _column(artifact, split, schema_of(artifact.manifest.task).reference)


def check_counts(hypotheses: Segments, references: Sequence[Segments], encoding: str) -> None:
    for reference in references:
        if reference.rows != hypotheses.rows:
            files = [side.file for side in (hypotheses, reference) if side.file]
            cause = explain_line_counts(files, encoding) if len(files) == 2 else None
            raise S2SError(
                f"{hypotheses.name} has {hypotheses.rows:,} hypotheses, but {reference.name} has "
                f"{reference.rows:,} references; {cause or 'they must match line for line'}"
            )


def aligned(
    hypotheses: Segments, references: Sequence[Segments]
) -> Iterator[tuple[Segment, list[str]]]:
    """Each hypothesis with its references, and with its group and language if any side has them."""
    sides = [hypotheses, *references]
    for number, row in enumerate(zip(*(side.read() for side in sides), strict=True), 1):
        inputs = {tuple(segment.input.split()) for segment in row if segment.input is not None}
        labels = [
            set(values) - {""}
            for values in zip_longest(*(segment.labels for segment in row), fillvalue="")
        ]
        if len(inputs) > 1 or any(len(known) > 1 for known in labels):
            names = " and ".join(side.name for side in sides if side.artifact)
            groups = sorted({segment.group for segment in row} - {""})
            differing = "input" if len(inputs) > 1 else f"group ({', '.join(groups)})"
            raise S2SError(
                f"row {number:,} of {names} differs in its {differing}; "
                "give --ref the dataset and --split that were decoded"
            )
        hypothesis = row[0]._replace(
            labels=tuple(max(known, default="") for known in labels),
            language=max(segment.language for segment in row),
        )
        yield hypothesis, [segment.text for segment in row[1:]]


def _lines(file: InputFile, encoding: str) -> Segments:
    if (suffix := file.plain_name.suffix).lower() in _STRUCTURED:
        raise S2SError(
            f"{file.name}: score reads plain text, one segment a line, and not {suffix} files; "
            "extract the text, or give --ref the dataset that `s2s prepare --test` makes of it"
        )
    rows = sum(1 for _ in file.lines(encoding))
    if not rows:
        raise S2SError(f"{file.name}: is empty, so there are no rows to score")
    return Segments(file.name, rows, lambda: map(Segment, file.lines(encoding)), file=file)


def _column(artifact: Artifact, split: str | None, column: str) -> Segments:
    """`column` of `split`. Hypotheses have one split, and a dataset's default is test."""
    from s2s.store.shards import read_batches, split_sizes  # Plain text is scored without Arrow.

    sizes = split_sizes(artifact)
    if not sizes:
        raise S2SError(f"{artifact.path}: has no rows to score")
    chosen = split or (next(iter(sizes)) if artifact.manifest.kind == "hypotheses" else "test")
    if column not in next(read_batches(artifact, chosen)).schema.names:
        raise S2SError(f"{artifact.path}: has no {column} column; give the references with --ref")
    schema = schema_of(artifact.manifest.task)

    def read() -> Iterator[Segment]:
        wanted = {column, schema.input, schema.language, *schema.groups, *Likelihood._fields}
        for batch in read_batches(artifact, chosen):
            for row in batch.select(list(wanted.intersection(batch.schema.names))).to_pylist():
                yield _segment(row, column, schema)

    return Segments(
        str(artifact.path),
        sizes[chosen],
        read,
        artifact,
        chosen,
        context=artifact.manifest.details.get("context"),
    )


def _segment(row: dict[str, Any], column: str, schema: TaskSchema) -> Segment:
    return Segment(
        text=row[column] or "",
        input=row.get(schema.input),
        labels=tuple(row.get(name) or "" for name in schema.groups),
        language=row.get(schema.language or "") or "",
        likelihood=Likelihood(row["log_prob"], row["token_count"]) if "log_prob" in row else None,
    )
