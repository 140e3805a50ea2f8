"""Each task's columns and default metrics, free of torch."""

from dataclasses import dataclass
from typing import Protocol

from s2s.errors import unknown_name

SPLITS = ("train", "valid", "test")

# Columns of every dataset, and the two that decoding adds.
ID = "id"
CORPUS = "corpus"
OUTPUT = "output"
SCORE = "score"
UNKNOWN_WORDS = "unknown_words"
"""A column that scoring with an n-gram model adds."""

# A language model's input, and what scoring adds to it.
TEXT = "text"
LOG_PROB = "log_prob"
TOKEN_COUNT = "token_count"

AUDIO = "audio"
"""The content of a file that holds one channel of the row's audio, and nothing else."""
DURATION = "duration"
"""In seconds, of the samples that the audio decodes to."""
ERROR = "error"
"""A column of hypotheses that says why a row's audio could not be read."""
SPEAKER = "speaker"
LABEL = "label"
TEXT_PAIR = "text_pair"
"""The second text of a pair to classify, or "" for a single text."""
TAGS = "tags"
"""One for each word of the text. Both are joined by single spaces."""
WORD_SIZES = "word_sizes"
"""How many of the text's ids each of those words has."""
SAMPLE_RATES = "sample_rates"
"""In the details of a dataset: all that its audio has."""


@dataclass(frozen=True)
class TaskSchema:
    input: str
    """The column that a model reads."""
    reference: str
    """The column that its output is scored against."""
    metrics: tuple[str, ...]
    """What `score` reports by default. The first one ranks checkpoints."""
    texts: tuple[str, ...]
    """The columns of text, which `tokenize` turns into ids."""
    unit: str
    """What a row is called."""
    continuous: bool = False
    """Whether the rows in order are one running text, of which even blank ones are part."""
    languages: tuple[str, ...] = ()
    """The columns that name the language of the input and of the reference, if it has them."""
    groups: tuple[str, ...] = ()
    """Columns whose values split the rows into sets that are scored apart."""
    language: str | None = None
    """The column that names the language of the reference, where it is known."""
    more_inputs: tuple[str, ...] = ()
    """Columns that a model reads beside `input`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of every row that `prepare` writes."""
        if AUDIO in (self.input, self.reference):
            return ID, CORPUS, AUDIO, DURATION, *self.texts, SPEAKER
        own = self.input, *self.more_inputs, self.reference, *self.languages
        return tuple(dict.fromkeys((ID, CORPUS, *own)))

    @property
    def scores_input(self) -> bool:
        """Whether a model is judged by how likely it finds its input, and not by what it writes."""
        return self.input == self.reference

    @property
    def token_columns(self) -> tuple[str, ...]:
        ids = tuple(f"{text}_ids" for text in self.texts)
        return (*ids, WORD_SIZES) if self.reference == TAGS else ids


SCHEMAS = {
    "translate": TaskSchema(
        input="source",
        reference="target",
        metrics=("bleu", "chrf"),
        texts=("source", "target"),
        unit="pair",
        languages=("source_lang", "target_lang"),
        groups=("source_lang", "target_lang"),
        language="target_lang",
    ),
    "lm": TaskSchema(
        input=TEXT,
        reference=TEXT,
        metrics=("perplexity", "bits_per_byte"),
        texts=(TEXT,),
        unit="line",
        continuous=True,
    ),
    "asr": TaskSchema(
        input=AUDIO, reference=TEXT, metrics=("wer", "cer"), texts=(TEXT,), unit="utterance"
    ),
    "classify": TaskSchema(
        input=AUDIO, reference=LABEL, metrics=("accuracy",), texts=(LABEL,), unit="clip"
    ),
    "tag": TaskSchema(
        input=TEXT,
        reference=TAGS,
        metrics=("f1", "precision", "recall"),
        texts=(TEXT,),
        unit="sentence",
    ),
    "tts": TaskSchema(
        input=TEXT, reference=AUDIO, metrics=("mcd",), texts=(TEXT,), unit="utterance"
    ),
}

BY_INPUT = {
    ("classify", TEXT): TaskSchema(
        input=TEXT,
        more_inputs=(TEXT_PAIR,),
        reference=LABEL,
        metrics=("accuracy", "f1"),
        texts=(TEXT, TEXT_PAIR),
        unit="text",
    ),
}
"""For a task that also takes another input than the one above."""


class Described(Protocol):
    """A manifest."""

    @property
    def task(self) -> str: ...

    @property
    def input(self) -> str | None: ...


def schema_of(task: str, input: str | None = None) -> TaskSchema:
    if task not in SCHEMAS:
        raise unknown_name("task", task, SCHEMAS)
    return BY_INPUT.get((task, input or ""), SCHEMAS[task])


def schema_for(manifest: Described) -> TaskSchema:
    return schema_of(manifest.task, manifest.input)
