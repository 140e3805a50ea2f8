"""`tokenize` for the tasks whose rows are all text, which shares one vocabulary."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from s2s.progress import progress
from s2s.schema import SPLITS, TaskSchema
from s2s.stages.tokenize_languages import target_languages
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft
from s2s.store.shards import ShardWriter, read_batches, split_sizes
from s2s.text.tokenizer import Tokenizer, list_characters
from s2s.text.vocabulary import train_tokenizer
from s2s.text.word_list import WORDS, unknown_words

log = logging.getLogger(__name__)

Encode = Callable[[pa.RecordBatch], list[list[list[int]]]]
"""From rows to the schema's `token_columns`."""

_LOSSES = ("rows_with_unk", "unknown_characters", "unknown_words")
_NOTED_LOSSES = 20
# Sources this short on average, with few spaces and few distinct characters, are single words.
_WORD_CHARACTERS, _WORD_SPACES, _WORD_ALPHABET = 16, 0.2, 256


def learn(
    dataset: Artifact, schema: TaskSchema, sample: list[list[str]], type: str, size: int | None
) -> Tokenizer:
    languages = target_languages(dataset)
    return train_tokenizer(
        list(chain.from_iterable(sample)),
        type,
        size,
        languages if len(languages) > 1 else (),
        spelling=_are_single_words(sample[0]),
        share=len(sample[0]) / split_sizes(dataset)["train"],
        words_only=schema.continuous and type == "word",
    )


def _are_single_words(texts: list[str]) -> bool:
    return (
        sum(map(len, texts)) < _WORD_CHARACTERS * len(texts)
        and sum(text.count(" ") for text in texts) < _WORD_SPACES * len(texts)
        and len(set(chain.from_iterable(texts))) < _WORD_ALPHABET
    )


def write_splits(
    dataset: Artifact,
    schema: TaskSchema,
    tokenizer: Tokenizer,
    draft: Draft,
    encode: Encode | None = None,
) -> dict[str, Any]:
    """Write every split with its ids; return the details that change."""
    encode = encode or partial(_sources_and_targets, schema, tokenizer)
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
                for batch in _encoded_batches(dataset, schema, split, encode):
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
    return {"splits": statistics}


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


def _sources_and_targets(
    schema: TaskSchema, tokenizer: Tokenizer, batch: pa.RecordBatch
) -> list[list[list[int]]]:
    languages = batch[schema.language].to_pylist() if schema.language else None
    return [
        tokenizer.encode_target(batch[side].to_pylist())
        if side == schema.reference
        else tokenizer.encode_source(batch[side].to_pylist(), languages)
        for side in schema.texts
    ]


def _encoded_batches(
    dataset: Artifact, schema: TaskSchema, split: str, encode: Encode
) -> Iterator[pa.RecordBatch]:
    """Rejected rows are carried along as they are: no model reads them."""
    for batch in read_batches(dataset, split):
        if split in SPLITS:
            batch = batch.select(
                [it for it in batch.schema.names if it not in schema.token_columns]
            )
            for name, ids in zip(schema.token_columns, encode(batch), strict=True):
                batch = batch.append_column(name, pa.array(ids, pa.list_(pa.int32())))
        yield batch


def report(details: dict[str, Any], schema: TaskSchema) -> None:
    report_tokens(details, schema)
    unit = _lost_unit(details["tokenizer"]["type"])
    for split in SPLITS:
        if lost := (counts := details["splits"].get(split, {})).get("rows_with_unk"):
            log.warning(
                "%s: %s rows hold %s that this tokenizer lacks, which become <unk>: %s",
                split, f"{lost:,}", unit, list_characters(counts[f"unknown_{unit}"]),
            )  # fmt: skip


def report_tokens(details: dict[str, Any], schema: TaskSchema) -> None:
    tokenizer = details["tokenizer"]
    size, languages = tokenizer["vocab_size"], tokenizer["languages"]
    ceiling = tokenizer.get("ceiling")
    log.info(
        "%s vocabulary of %s%s%s",
        tokenizer["type"],
        f"{size:,}",
        f" (the text has too few pieces for {ceiling:,})" if ceiling and size < ceiling else "",
        f", with tags for {', '.join(languages)}" if languages else "",
    )
    for split in SPLITS:
        if counts := details["splits"].get(split):
            each = (f"{n:,} {side}" for side in schema.texts if (n := counts[f"{side}_tokens"]))
            log.info("%s: %s tokens", split, " and ".join(each))
