"""The rows to score, from a file or an artifact, in a form that can be read again."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from s2s.errors import S2SError
from s2s.metrics.distortion import Sounds
from s2s.metrics.likelihood import CONTEXTS, UNKNOWN_WORDS, Likelihood
from s2s.schema import AUDIO, ERROR, ID, LOG_PROB, OUTPUT, SPLITS, TEXT, TOKEN_COUNT, schema_for
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile


class Segment(NamedTuple):
    """What one file says of one row."""

    text: str = ""
    references: tuple[str, ...] = ()
    id: str | None = None
    input: str | None = None
    """What the model read, where that is recorded."""
    columns: Mapping[str, str] | None = None
    error: str | None = None
    """Why there is no output."""
    speech: Sounds | None = None
    likelihood: Likelihood | None = None


@dataclass(frozen=True)
class Segments:
    """One system's output, a set of references, or a column."""

    name: str
    rows: int
    read: Callable[[], Iterator[Segment]]
    keyed: bool = False
    """Whether its rows have ids to be joined by."""
    references: int = 0
    """How many references each row holds."""
    columns: Collection[str] = ()
    context: str | None = None
    """Set for a language model's probabilities."""
    format: str = "lines"
    guessed: bool = False
    """Whether ids were only recognised by their looks."""
    artifact: Artifact | None = None
    split: str | None = None
    file: InputFile | None = None
    in_shards: bool = False
    """Whether it came from several files, so that the order of its rows means nothing."""
    inputs_are_paths: bool = False
    other_texts: Collection[str] = ()
    """Where `text` was taken for the output: the other fields that could be it."""
    task: str | None = None
    """An artifact's, or the one that a file's fields point to."""

    @property
    def holds(self) -> str:
        """The field of its rows that is scored."""
        return "likelihood" if self.context else "speech" if self.task == "tts" else "text"


def hypotheses_of(artifact: Artifact, split: str | None, columns: Collection[str]) -> Segments:
    artifact = Artifact.open(artifact, "hypotheses")
    manifest = artifact.manifest
    if context := manifest.details.get("context"):
        check_context(context, str(artifact))
    elif schema_for(manifest).scores_input:
        raise S2SError(f"{artifact}: holds generated text, not probabilities; decode with --score")
    elif manifest.options.get("scored") == "references":
        raise S2SError(f"{artifact}: its outputs are the references; decode without --references")
    needed = LOG_PROB if context else OUTPUT
    rows = _rows(artifact, split, needed, columns, context)
    if rows.holds != "speech":
        return rows
    if AUDIO not in rows.columns:
        raise S2SError(
            f"{artifact}: has no recordings to compare with; decode a dataset, "
            "or score what a recogniser hears: `s2s decode RECOGNISER --data -`"
        )
    names = [name for name in rows.columns if name not in (AUDIO, OUTPUT)]
    wanted = set(columns) & set(names)
    return replace(rows, read=lambda: _spoken(artifact, str(rows.split), wanted), columns=names)


def references_of(artifact: Artifact, split: str | None, columns: Collection[str]) -> Segments:
    artifact = Artifact.open(artifact, "dataset")
    if artifact.manifest.task == "tts":
        raise S2SError(f"{artifact}: hypotheses from it hold their references; leave out --ref")
    return _rows(artifact, split or "test", schema_for(artifact.manifest).reference, columns)


def _spoken(artifact: Artifact, split: str, columns: Collection[str]) -> Iterator[Segment]:
    """As text, a reference is what was said and its recording's hash, which a baseline checks."""
    from s2s.store.shards import read_batches

    for batch in read_batches(artifact, split):
        for place in range(len(batch)):
            [row] = batch.slice(place, 1).to_pylist()
            reference = f"{row[TEXT]}[{hashlib.sha256(row[AUDIO]).hexdigest()[:12]}]"
            values, sounds = column_values(row, columns), (row[OUTPUT], row[AUDIO])
            yield Segment("", (reference,), row[ID], row[TEXT], values, speech=sounds)


def check_context(context: Any, where: str) -> str:
    if context not in CONTEXTS:
        raise S2SError(
            f"{where}: context is {context!r:.40}; it must be 'line' if lines were scored apart, "
            "or 'running' if as one text"
        )
    return context


def column_values(record: Mapping[str, Any], names: Collection[str]) -> dict[str, str]:
    return {name: str(record[name]) for name in names if record.get(name) not in (None, "")}


def _rows(
    artifact: Artifact,
    split: str | None,
    needed: str,
    columns: Collection[str],
    context: str | None = None,
) -> Segments:
    try:
        from s2s.store.shards import read_batches, split_sizes  # Text is scored without Arrow.
    except ModuleNotFoundError as error:
        raise S2SError(f"{artifact}: reading an artifact needs `pip install pyarrow`") from error

    sizes = split_sizes(artifact)
    if not sizes:
        raise S2SError(f"{artifact}: has no rows to score")
    chosen = split or next(iter(sizes))
    present = next(read_batches(artifact, chosen)).schema.names
    schema = schema_for(artifact.manifest)
    if needed not in present:
        raise S2SError(f"{artifact}: has no {needed} column, so it cannot be scored")
    useful = {ID, needed, TOKEN_COUNT, UNKNOWN_WORDS, schema.input, schema.reference, *columns}
    # Beside an output, `error` is decode's. In a dataset it would be the corpus's own.
    errors = needed == OUTPUT and schema.input == AUDIO
    present = [name for name in present if name != AUDIO or schema.input != AUDIO]
    wanted = (useful | ({ERROR} if errors else set())) & set(present)
    with_references = schema.reference in present

    def read() -> Iterator[Segment]:
        number = 0
        for batch in read_batches(artifact, chosen, list(wanted)):
            for row in batch.to_pylist():
                where = f"{artifact}, row {(number := number + 1):,}"
                yield Segment(
                    row.get(OUTPUT) or "",
                    (row[schema.reference] or "",) if with_references else (),
                    row.get(ID),
                    None if context else row.get(schema.input),
                    column_values(row, columns),
                    row.get(ERROR) if errors else None,
                    likelihood=Likelihood.of(row, where) if context else None,
                )

    return Segments(
        str(artifact),
        sizes[chosen],
        read,
        # Decoding a text file numbers its lines, and those numbers are no one else's ids.
        keyed=ID in present and chosen in SPLITS,
        references=int(with_references),
        columns=present,
        context=context,
        format="artifact",
        artifact=artifact,
        split=chosen,
        task=artifact.manifest.task,
    )
