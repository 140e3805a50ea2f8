"""`tokenize` for text that has labels or tags. The task adds what goes round the pieces."""

from itertools import chain
from typing import Any

import pyarrow as pa

from s2s.schema import TAGS, TEXT, TaskSchema
from s2s.stages import tokenize_text
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft
from s2s.store.shards import read_batches, split_sizes
from s2s.text.tokenizer import Tokenizer
from s2s.text.vocabulary import train_tokenizer

_LONGEST_USUAL_WORD = 15
"""Text with fewer spaces than one in so many characters is of a script that has none."""
_VOCABULARY_FACTOR = 2.4
"""Over the size for translation. No output layer grows with it, and whole words serve better."""


def learn(
    dataset: Artifact,
    schema: TaskSchema,
    sample: list[list[str]],
    type: str | None,
    size: int | None,
) -> Tokenizer:
    """By default, characters where they are what is tagged or nothing marks words; else BPE."""
    texts = list(filter(None, chain.from_iterable(sample)))
    words = " ".join(texts).split()
    mean = sum(map(len, words)) / max(len(words), 1)
    by_character = mean < 1.05 or (mean > _LONGEST_USUAL_WORD and schema.reference != TAGS)
    share = len(sample[0]) / split_sizes(dataset)["train"] / _VOCABULARY_FACTOR**2
    return train_tokenizer(texts, type or ("char" if by_character else "bpe"), size, share=share)


def write_splits(
    dataset: Artifact, schema: TaskSchema, tokenizer: Tokenizer, draft: Draft
) -> dict[str, Any]:
    def encode(batch: pa.RecordBatch) -> list[list[list[int]]]:
        if schema.reference != TAGS:
            return [tokenizer.encode(batch[side].to_pylist()) for side in schema.texts]
        rows = tokenizer.encode_words([text.split() for text in batch[TEXT].to_pylist()])
        return [[list(chain(*row)) for row in rows], [list(map(len, row)) for row in rows]]

    labels: set[str] = set()
    if "train" in split_sizes(dataset):
        for batch in read_batches(dataset, "train", [schema.reference]):
            found = batch[0].unique().to_pylist()
            labels.update(" ".join(found).split() if schema.reference == TAGS else found)
    own = tokenize_text.write_splits(dataset, schema, tokenizer, draft, encode)
    return own | {"labels": sorted(labels - {""})}


report = tokenize_text.report
