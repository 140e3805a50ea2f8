"""`tokenize`: a dataset with a tokenizer, and every row as the ids that a model takes."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.corpora.cleaning import percent_limit
from s2s.corpora.joining import WORD_LIMIT
from s2s.errors import S2SError, unknown_name
from s2s.progress import progress
from s2s.schema import AUDIO, LABEL, SPLITS, TaskSchema, schema_of
from s2s.stages import tokenize_audio
from s2s.stages.convert import resolve
from s2s.stages.tokenize_languages import check_languages, target_languages
from s2s.store.artifact import Artifact, PathLike
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter, read_batches, split_sizes
from s2s.text.pieces import PIECE_TYPES
from s2s.text.tokenizer import Tokenizer, list_characters
from s2s.text.vocabulary import MAX_SIZE, train_tokenizer
from s2s.text.word_list import WORDS, unknown_words

log = logging.getLogger(__name__)

REVISION = 4
DEFAULT_TYPE = "bpe"
SAMPLE_BYTES = 32 << 20
"""About this much training text, drawn evenly from all shards, is what a vocabulary is fit to."""

_LOSSES = ("rows_with_unk", "unknown_characters", "unknown_words")
_NOTED_LOSSES = 20
# Sources this short on average, with few spaces and few distinct characters, are single words.
_WORD_CHARACTERS, _WORD_SPACES, _WORD_ALPHABET = 16, 0.2, 256


def tokenize(
    dataset: PathLike,
    *,
    vocab_size: int | None = None,
    type: str | None = None,
    like: PathLike | None = None,
    max_rejected: float | None = None,
    output: PathLike | None = None,
) -> Artifact:
    """Learn one vocabulary from all the text of the training split, or reuse that of `like`.

    `vocab_size` is a ceiling, and `like` is a dataset, run or model. For text, `type` is bpe unless
    given; for speech, it suits the corpus.

    >>> tokenized = tokenize(prepare("translate", train=["train.en", "train.de"]), vocab_size=8000)
    """
    source = Artifact.open(dataset, "dataset")
    schema = schema_of(source.manifest.task)
    hears, limit = schema.input == AUDIO, percent_limit(max_rejected)
    if max_rejected is not None and not hears:
        raise S2SError("--max-rejected is for audio; no row of text is rejected here")
    if schema.reference == LABEL and (vocab_size is not None or type is not None):
        raise S2SError("each label is one id; leave out --vocab-size and --type")
    options: dict[str, Any]
    if like is not None:
        if vocab_size is not None or type is not None:
            raise S2SError("--like reuses a tokenizer as it is; leave out --vocab-size and --type")
        reused = Tokenizer.load(Artifact.open(resolve(like), "dataset", "run", "model").path)
        if schema.languages:
            check_languages(source, reused, like)
        tokenize_audio.check_reusable(reused, schema, like)
        reused.warns = False  # The report has the whole count.
        options = {"like": reused.digest}
    else:
        reused, type = None, type or (None if hears else DEFAULT_TYPE)
        if type and type not in PIECE_TYPES:
            raise unknown_name("tokenizer type", type, PIECE_TYPES)
        if vocab_size is not None and vocab_size > MAX_SIZE:
            raise S2SError(f"--vocab-size {vocab_size} is above the limit of {MAX_SIZE:,}")
        if "train" not in split_sizes(source):
            raise S2SError(
                f"{source}: has no train split to learn a vocabulary from; reuse one with --like"
            )
        options = {"type": type, "vocab_size": vocab_size}
    options |= {"max_rejected": limit} if hears else {}

    def write(draft: Draft) -> None:
        tokenizer = reused or _learn(source, schema, options["type"], vocab_size)
        tokenizer.save(draft.folder)
        if hears:
            own = tokenize_audio.write_splits(source, schema, tokenizer, bool(reused), limit, draft)
        else:
            own = {"splits": _write_splits(source, schema, tokenizer, draft)}
        draft.details = source.manifest.details | {
            **own,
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
    recipe = Recipe("tokenize", REVISION, "dataset", task, options, {"dataset": source})
    tokenized = publish(recipe, output, write)
    _report(tokenized.manifest.details, schema, vocab_size)
    if hears:
        tokenize_audio.report(tokenized.manifest.details, schema)
    return tokenized


def _learn(dataset: Artifact, schema: TaskSchema, type: str, vocab_size: int | None) -> Tokenizer:
    sample = _sample(dataset, schema.texts)
    languages = target_languages(dataset)
    with progress("learn the vocabulary"):
        if schema.input == AUDIO:
            return tokenize_audio.learn(dataset, schema, sample[0], type, vocab_size)
        return train_tokenizer(
            list(chain.from_iterable(sample)),
            type,
            vocab_size,
            languages if len(languages) > 1 else (),
            spelling=_are_single_words(sample[0]),
            share=len(sample[0]) / split_sizes(dataset)["train"],
            words_only=schema.continuous and type == "word",
        )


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


def _are_single_words(texts: list[str]) -> bool:
    return (
        sum(map(len, texts)) < _WORD_CHARACTERS * len(texts)
        and sum(text.count(" ") for text in texts) < _WORD_SPACES * len(texts)
        and len(set(chain.from_iterable(texts))) < _WORD_ALPHABET
    )


def _write_splits(
    dataset: Artifact, schema: TaskSchema, tokenizer: Tokenizer, draft: Draft
) -> dict[str, Any]:
    """Write every split with its ids; return the splits' statistics, token counts added."""
    sizes, sides = split_sizes(dataset), schema.texts
    statistics = {
        split: {name: value for name, value in kept.items() if name not in _LOSSES}
        for split, kept in dataset.manifest.details["splits"].items()
    }
    done = 0
    with progress("encode", total=sum(sizes.values())) as update:
        for split in sizes:
            lengths = {f"{side}_{what}": 0 for what in ("tokens", "max_tokens") for side in sides}
            lost_rows, lost = 0, Counter[str]()
            with ShardWriter(draft, split) as writer:
                for batch in _encoded_batches(dataset, schema, split, tokenizer):
                    writer.write(batch)
                    for side in sides if split in SPLITS else ():
                        counts = pc.list_value_length(batch[f"{side}_ids"]).to_numpy()
                        longest = f"{side}_max_tokens"
                        lengths[f"{side}_tokens"] += int(counts.sum())
                        lengths[longest] = max(lengths[longest], int(counts.max()))
                    for unknown in _losses(batch, schema, tokenizer) if split in SPLITS else ():
                        lost_rows += 1
                        lost.update(unknown)
                    done += batch.num_rows
                    update(done, f"{done:,} rows")
            if split in SPLITS:
                statistics[split] |= lengths
            if lost_rows:
                commonest = [unknown for unknown, _ in lost.most_common(_NOTED_LOSSES)]
                name = f"unknown_{_lost_unit(tokenizer.type)}"
                statistics[split] |= {"rows_with_unk": lost_rows, name: commonest}
    return statistics


def _lost_unit(type: str) -> str:
    return "words" if type == WORDS else "characters"


def _losses(batch: pa.RecordBatch, schema: TaskSchema, tokenizer: Tokenizer) -> Iterable[list[str]]:
    """For each row that holds <unk>, the characters or the words that it stands for."""
    if tokenizer.type == WORDS:
        sides = zip(*(batch[side].to_pylist() for side in schema.texts), strict=True)
        return filter(None, unknown_words(tokenizer.encode, list(map(" ".join, sides))))
    if tokenizer.conventions.unknown_id is None:
        return ()
    rows: dict[int, list[str]] = {}
    for side in schema.texts:
        ids = batch[f"{side}_ids"]
        unknown = pc.equal(ids.flatten(), tokenizer.conventions.unknown_id)
        for row in pc.list_parent_indices(ids).filter(unknown).unique().to_pylist():
            found = tokenizer.unknown_characters(batch[side][row].as_py(), side != schema.reference)
            rows.setdefault(row, []).extend(found)
    return rows.values()


def _encoded_batches(
    dataset: Artifact, schema: TaskSchema, split: str, tokenizer: Tokenizer
) -> Iterator[pa.RecordBatch]:
    """Rejected rows are carried along as they are: no model reads them."""
    for batch in read_batches(dataset, split):
        if split in SPLITS:
            batch = batch.select(
                [it for it in batch.schema.names if it not in schema.token_columns]
            )
            languages = batch[schema.language].to_pylist() if schema.language else None
            for side, name in zip(schema.texts, schema.token_columns, strict=True):
                if side == schema.reference:
                    ids = tokenizer.encode_target(batch[side].to_pylist())
                else:
                    ids = tokenizer.encode_source(batch[side].to_pylist(), languages)
                batch = batch.append_column(name, pa.array(ids, pa.list_(pa.int32())))
        yield batch


def _report(details: dict[str, Any], schema: TaskSchema, ceiling: int | None) -> None:
    tokenizer = details["tokenizer"]
    size, languages = tokenizer["vocab_size"], tokenizer["languages"]
    if schema.reference == LABEL:
        log.info("%s labels", f"{size - 1:,}")  # The last id stands for any other.
        return
    log.info(
        "%s vocabulary of %s%s%s",
        tokenizer["type"],
        f"{size:,}",
        f" (the text has too few pieces for {ceiling:,})" if ceiling and size < ceiling else "",
        f", with tags for {', '.join(languages)}" if languages else "",
    )
    for split in SPLITS:
        if counts := details["splits"].get(split):
            each = (f"{counts[f'{side}_tokens']:,} {side}" for side in schema.texts)
            log.info("%s: %s tokens", split, " and ".join(each))
            if lost := counts.get("rows_with_unk"):
                unit = _lost_unit(tokenizer["type"])
                log.warning(
                    "%s: %s rows hold %s that this tokenizer lacks, which become <unk>: %s",
                    split, f"{lost:,}", unit, list_characters(counts[f"unknown_{unit}"]),
                )  # fmt: skip
