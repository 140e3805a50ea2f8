"""Datasets joined split by split, through the same two passes that `prepare` makes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pyarrow as pa

from s2s.corpora.cleaning import Limits
from s2s.corpora.formats import claim_name
from s2s.corpora.hashes import hash_texts
from s2s.corpora.splitting import REJECTED, Splitter
from s2s.corpora.survey import Origin, Survey
from s2s.errors import S2SError
from s2s.schema import CORPUS, DURATION, ID, SAMPLE_RATES, SPLITS, schema_for
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft
from s2s.store.shards import read_batches, split_sizes
from s2s.store.spool import Spool

WORD_LIMIT = "word_limit"
"""In a dataset's details of a word tokenizer that was given a size, or taken from elsewhere."""

_TOKEN_COUNTS: dict[str, Callable[[Iterable[int]], int]] = {"tokens": sum, "max_tokens": max}


@dataclass(frozen=True)
class _Part:
    dataset: Artifact
    splits: list[str]
    """Those that it adds to the whole."""
    names: dict[str, str]
    """What each of its corpora is called in the whole."""

    def batches(self, split: str) -> Iterator[pa.RecordBatch]:
        for batch in read_batches(self.dataset, split) if split in self.splits else ():
            yield _renamed(batch, self.names)

    def corpora(self) -> list[dict[str, Any]]:
        records = self.dataset.manifest.details["corpora"]
        return [it | {"name": self.names[it["name"]]} for it in records if it["name"] in self.names]


def limits_words(dataset: Artifact) -> bool:
    return WORD_LIMIT in dataset.manifest.details.get("tokenizer", {})


def check_joinable(datasets: Sequence[Artifact]) -> None:
    first = datasets[0]
    tokenizer = first.manifest.details.get("tokenizer", {})
    for number, dataset in enumerate(datasets):
        for other in datasets[:number]:
            if dataset.manifest.digest == other.manifest.digest:
                raise S2SError(f"{other} and {dataset} are the same dataset; give it once")
        theirs = dataset.manifest.details.get("tokenizer", {})
        if theirs.get("digest") != tokenizer.get("digest"):
            bare, like = (dataset, first) if tokenizer else (first, dataset)
            what = (
                "has another tokenizer than" if theirs and tokenizer else "lacks the tokenizer of"
            )
            raise S2SError(f"{bare}: {what} {like}; run `s2s tokenize {bare} --like {like}`")
    pairs = [pair for dataset in datasets for pair in dataset.manifest.details.get("pairs", ())]
    targets = {target for _, target in pairs} - {""}
    if tokenizer and not tokenizer["languages"] and len(targets) > 1:
        raise S2SError(
            f"{first}: its tokenizer has no tags to tell {' from '.join(sorted(targets))}; "
            "merge the datasets first, and then tokenize"
        )


def join_datasets(datasets: Sequence[Artifact], draft: Draft) -> None:
    """Write the rows and the details of the whole. No row changes its split."""
    parts, schema = _parts(datasets), schema_for(datasets[0].manifest)
    with Spool(draft.folder) as spool:
        survey = Survey(schema, spool, Limits(0, 0), candidates=1)
        for part in parts:
            for split in SPLITS:
                corpus = Origin(split, [str(part.dataset)])
                for batch in part.batches(split):
                    survey.take(corpus, batch)
        direction = survey.settle_directions(asked=True)
        splitter = Splitter(survey, {}, direction, drop_duplicates=False, drop_overlap=False)
        splitter.write(draft, (batch for part in parts for batch in part.batches(REJECTED)))
    draft.details = splitter.details()
    draft.details["corpora"] = [corpus for part in parts for corpus in part.corpora()]
    details = [dataset.manifest.details for dataset in datasets]
    if rates := {rate for own in details for rate in own.get(SAMPLE_RATES, ())}:
        draft.details[SAMPLE_RATES] = sorted(rates)
    if all("features" in own for own in details):
        draft.details["features"] = details[0]["features"]
    if tokenizer := datasets[0].manifest.details.get("tokenizer"):
        draft.details["tokenizer"] = dict(tokenizer)
        if not all(map(limits_words, datasets)):
            draft.details["tokenizer"].pop(WORD_LIMIT, None)
    for split, whole in draft.details["splits"].items():
        own = [it.dataset.manifest.details["splits"][split] for it in parts if split in it.splits]
        for side, (what, combine) in product(schema.texts, _TOKEN_COUNTS.items()):
            if (name := f"{side}_{what}") in own[0]:
                whole[name] = combine(counts[name] for counts in own)
        if all(counts.get("held_out") for counts in own):
            whole["held_out"] = True


def _parts(datasets: Sequence[Artifact]) -> list[_Part]:
    """Datasets are often prepared with one valid or test set, which the whole then has once."""
    parts, seen = [], set()
    taken: set[str] = set()
    for dataset in datasets:
        splits = list(split_sizes(dataset))
        for split in {"valid", "test"}.intersection(splits):
            if (content := (split, _hash_rows(dataset, split))) in seen:
                splits.remove(split)
            seen.add(content)
        present = {
            name
            for split in splits
            for batch in read_batches(dataset, split, [CORPUS])
            for name in batch[CORPUS].unique().to_pylist()
        }
        names = [it["name"] for it in dataset.manifest.details["corpora"] if it["name"] in present]
        # Free names are claimed first, so that none is lost to a corpus that must be renamed.
        order = sorted(names, key=taken.__contains__)
        parts.append(_Part(dataset, splits, {name: claim_name(name, taken) for name in order}))
    return parts


def _hash_rows(dataset: Artifact, split: str) -> tuple[bytes, ...]:
    columns = schema_for(dataset.manifest).columns
    digests = {name: hashlib.sha256() for name in columns if name not in (ID, CORPUS, DURATION)}
    for batch in read_batches(dataset, split, list(digests)):
        for name, digest in digests.items():
            digest.update(hash_texts(batch[name]).tobytes())
    return tuple(digest.digest() for digest in digests.values())


def _renamed(batch: pa.RecordBatch, names: Mapping[str, str]) -> pa.RecordBatch:
    """An id is its corpus's name and a number."""
    if all(old == new for old, new in names.items()):
        return batch
    corpora, ids = batch[CORPUS].to_pylist(), batch[ID].to_pylist()
    ids = [names[name] + id_.removeprefix(name) for name, id_ in zip(corpora, ids, strict=True)]
    for column, values in [(ID, ids), (CORPUS, [names[name] for name in corpora])]:
        batch = batch.set_column(batch.schema.get_field_index(column), column, pa.array(values))
    return batch
