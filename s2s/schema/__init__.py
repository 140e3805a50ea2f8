"""Each task's columns and default metrics, free of torch."""

from dataclasses import dataclass

from s2s.errors import unknown_name

SPLITS = ("train", "valid", "test")

# Columns of every dataset, and the two that decoding adds.
ID = "id"
CORPUS = "corpus"
OUTPUT = "output"
SCORE = "score"


@dataclass(frozen=True)
class TaskSchema:
    input: str
    """The column that a model reads."""
    reference: str
    """The column that its output is scored against."""
    metrics: tuple[str, ...]
    """What `score` reports by default. The first one ranks checkpoints."""
    groups: tuple[str, ...] = ()
    """Columns whose values split the rows into sets that are scored apart."""
    language: str | None = None
    """The column that names the language of the reference, where it is known."""


SCHEMAS = {
    "translate": TaskSchema(
        input="source",
        reference="target",
        metrics=("bleu", "chrf"),
        groups=("source_lang", "target_lang"),
        language="target_lang",
    ),
    "lm": TaskSchema(input="text", reference="text", metrics=("perplexity", "bits_per_byte")),
}


def schema_of(task: str) -> TaskSchema:
    if task not in SCHEMAS:
        raise unknown_name("task", task, SCHEMAS)
    return SCHEMAS[task]
