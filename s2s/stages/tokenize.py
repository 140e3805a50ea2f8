"""`tokenize`: a dataset with a tokenizer, and every row as the ids that a model takes."""

from collections.abc import Collection, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from s2s.corpora.cleaning import percent_limit
from s2s.corpora.joining import WORD_LIMIT
from s2s.errors import S2SError, unknown_name
from s2s.progress import progress
from s2s.schema import AUDIO, LABEL, TAGS, TEXT, TaskSchema, schema_for
from s2s.stages.convert import resolve
from s2s.stages.tokenize_languages import check_languages
from s2s.store.artifact import Artifact, PathLike
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import read_batches, split_sizes
from s2s.text.front_end import UNIT_TYPES
from s2s.text.pieces import PIECE_TYPES
from s2s.text.tokenizer import FRONT_END, LABELS, Tokenizer
from s2s.text.vocabulary import MAX_SIZE

REVISION = 4
SAMPLE_BYTES = 32 << 20
"""About this much training text, drawn evenly from all shards, is what a vocabulary is fit to."""


class _Kind(NamedTuple):
    module: str
    """It has `learn`, `write_splits` and `report`."""
    takes: tuple[str, ...] = ("type", "vocab_size")
    types: Collection[str] = PIECE_TYPES
    default_type: str | None = None
    """With none, the module chooses one to suit the corpus."""
    tokenizer: str | None = None
    """The type that it needs, if that is no tokenizer of text."""


_TEXT = _Kind("tokenize_text", default_type="bpe")
_KINDS = {
    (AUDIO, TEXT): _Kind("tokenize_audio", ("type", "vocab_size", "max_rejected")),
    (AUDIO, LABEL): _Kind("tokenize_audio", ("max_rejected",), tokenizer=LABELS),
    (TEXT, AUDIO): _Kind(
        "tokenize_voice", ("type", "language", "max_rejected"), UNIT_TYPES, tokenizer=FRONT_END
    ),
    (TEXT, LABEL): _Kind("tokenize_labelled"),
    (TEXT, TAGS): _Kind("tokenize_labelled"),
}
"""By a schema's input and reference. The rest are `_TEXT`."""
_TOKENIZERS = {LABELS: "a label map", FRONT_END: "a voice's front end", None: "a tokenizer of text"}


def tokenize(
    dataset: PathLike,
    *,
    vocab_size: int | None = None,
    type: str | None = None,
    language: str | None = None,
    like: PathLike | None = None,
    max_rejected: float | None = None,
    output: PathLike | None = None,
) -> Artifact:
    """Learn one vocabulary from all the text of the training split, or reuse that of `like`.

    `vocab_size` is a ceiling, and `like` is a dataset, run or model. For text, `type` is bpe unless
    given; for speech, it suits the corpus. `language` is that of a voice.

    >>> tokenized = tokenize(prepare("translate", train=["train.en", "train.de"]), vocab_size=8000)
    """
    source = Artifact.open(dataset, "dataset")
    schema = schema_for(source.manifest)
    kind = _KINDS.get((schema.input, schema.reference), _TEXT)
    steps = import_module(f"s2s.stages.{kind.module}")
    _refuse_unused(
        kind, vocab_size=vocab_size, type=type, language=language, max_rejected=max_rejected
    )
    limit = {"max_rejected": percent_limit(max_rejected)} if "max_rejected" in kind.takes else {}
    spoken = {"language": language} if language else {}
    options: dict[str, Any]
    if like is not None:
        if vocab_size is not None or type is not None or language:
            given = "--language" if language else "--vocab-size and --type"
            raise S2SError(f"--like reuses a tokenizer as it is; leave out {given}")
        reused = _reused(like, source, schema, kind)
        options = {"like": reused.digest}
    else:
        reused, type = None, type or kind.default_type
        if type and type not in kind.types:
            raise unknown_name("tokenizer type", type, kind.types)
        if vocab_size is not None and vocab_size > MAX_SIZE:
            raise S2SError(f"--vocab-size {vocab_size} is above the limit of {MAX_SIZE:,}")
        if "train" not in split_sizes(source):
            raise S2SError(
                f"{source}: has no train split to learn a vocabulary from; reuse one with --like"
            )
        options = {"type": type, "vocab_size": vocab_size} | spoken

    def write(draft: Draft) -> None:
        if not (tokenizer := reused):
            sample = _sample(source, schema.texts)
            with progress("learn the vocabulary"):
                tokenizer = steps.learn(source, schema, sample, type, vocab_size, **spoken)
        tokenizer.save(draft.folder)
        rejecting = limit and limit | {"reused": bool(reused)}
        draft.details = source.manifest.details | {
            **steps.write_splits(source, schema, tokenizer, draft, **rejecting),
            "tokenizer": {
                "type": tokenizer.type,
                "vocab_size": tokenizer.vocab_size,
                "languages": tokenizer.languages,
                "digest": tokenizer.digest,
            },
        }
        if tokenizer.type == "word" and (reused or vocab_size):
            draft.details["tokenizer"][WORD_LIMIT] = True

    task = source.manifest.task
    recipe = Recipe("tokenize", REVISION, "dataset", task, options | limit, {"dataset": source})
    tokenized = publish(recipe, output, write)
    details = tokenized.manifest.details
    steps.report(details | {"tokenizer": details["tokenizer"] | {"ceiling": vocab_size}}, schema)
    return tokenized


def _refuse_unused(kind: _Kind, **options: object) -> None:
    given = [name for name, it in options.items() if it is not None and name not in kind.takes]
    if "max_rejected" in given:
        raise S2SError("--max-rejected is for audio; no row of text is rejected here")
    if "language" in given:
        raise S2SError("--language is for tts, whose text is read aloud; leave it out")
    if given and kind.tokenizer == LABELS:
        raise S2SError("each label is one id; leave out --vocab-size and --type")
    if given:
        raise S2SError("a voice has an id for each phoneme or character; leave out --vocab-size")


def _reused(like: PathLike, dataset: Artifact, schema: TaskSchema, kind: _Kind) -> Tokenizer:
    tokenizer = Tokenizer.load(Artifact.open(resolve(like), "dataset", "run", "model").path)
    if schema.languages:
        check_languages(dataset, tokenizer, like)
    if (has := tokenizer.type if tokenizer.type in _TOKENIZERS else None) != kind.tokenizer:
        raise S2SError(
            f"{like}: has {_TOKENIZERS[has]}, which does not suit this dataset; leave out --like"
        )
    tokenizer.warns = False  # The report has the whole count.
    return tokenizer


def _sample(dataset: Artifact, sides: Sequence[str]) -> list[list[str]]:
    """Each of `sides` for a seeded sample of the training rows."""
    size = sum(
        pc.sum(pc.binary_length(column)).as_py()
        for batch in read_batches(dataset, "train", sides)
        for column in batch.columns
    )
    random = np.random.default_rng(0)
    sample: list[list[str]] = [[] for _ in sides]
    for batch in read_batches(dataset, "train", sides):
        drawn = batch.filter(random.random(batch.num_rows) * size < SAMPLE_BYTES)
        for texts, column in zip(sample, drawn.columns, strict=True):
            texts += column.to_pylist()
    return sample
