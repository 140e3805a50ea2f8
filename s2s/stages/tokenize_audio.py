"""`tokenize` for the tasks whose rows hold audio, which is carried along as it is."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.corpora.cleaning import check_rejected
from s2s.corpora.splitting import REJECTED
from s2s.corpora.survey import REASON
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import DURATION, ID, LABEL, SAMPLE_RATES, SPLITS, TaskSchema
from s2s.stages.tokenize_text import report_tokens
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft
from s2s.store.shards import ShardWriter, read_batches, read_table, split_sizes
from s2s.text.front_end import FrontEnd
from s2s.text.labels import learn_labels
from s2s.text.speech import Speller, Spelt, learn_for_speech
from s2s.text.tokenizer import Tokenizer, list_characters

log = logging.getLogger(__name__)

TELEPHONE = {"sample_rate": 8000, "bands": 40}
"""The features of audio that has nothing above 4 kHz."""

_ROWS = {"train": "training", "valid": "validation"}
_NOTED = 20
_COUNTS = ("rows_with_unknown", "unknown", "dropped_marks", "dropped", "rows_recased")


def learn(
    dataset: Artifact,
    schema: TaskSchema,
    sample: list[list[str]],
    type: str | None,
    size: int | None,
) -> Tokenizer:
    if schema.reference != LABEL:
        hours = dataset.manifest.details["splits"]["train"]["seconds"] / 3600
        return learn_for_speech(sample[0], hours, type, size)
    labels = read_table(dataset, "train", [LABEL])[LABEL].unique().to_pylist()
    if len(labels) < 2:
        raise S2SError(f"{dataset}: every training clip is {labels[0]!r}; add another class")
    return learn_labels(labels)


def write_splits(
    dataset: Artifact,
    schema: TaskSchema,
    tokenizer: Tokenizer,
    draft: Draft,
    reused: bool,
    max_rejected: float,
) -> dict[str, Any]:
    """Returns the details that change. A training row that cannot be spelt is rejected."""
    details, sizes, side = dataset.manifest.details, split_sizes(dataset), schema.texts[0]
    voice = tokenizer if isinstance(tokenizer, FrontEnd) else None
    speller = None if side == LABEL or voice else Speller(tokenizer, match_case=reused)
    spell = spelt.spell if (spelt := speller or voice) else _labeller(tokenizer)
    end = [tokenizer.eos_id] * bool(voice)
    kind = "unknown characters" if spelt else "unknown label"
    splits = {
        split: {name: value for name, value in own.items() if name not in _COUNTS}
        for split, own in details["splits"].items()
    }
    faults: list[tuple[str, str]] = []
    with progress("encode", len(sizes)) as update, ShardWriter(draft, REJECTED) as rejected:
        for batch in read_batches(dataset, REJECTED) if REJECTED in sizes else ():
            rejected.write(batch)
        for split in filter(sizes.__contains__, SPLITS):
            tally = _Tally()
            with ShardWriter(draft, split) as writer:
                for batch in read_batches(dataset, split):
                    batch = batch.select([it for it in batch.schema.names if it != f"{side}_ids"])
                    texts = batch[side].to_pylist()
                    rows = spell(texts)
                    tally.add(rows, sum(speller.cased(it) != it for it in texts) if speller else 0)
                    unfit = np.array([_is_unfit(row, split, bool(voice)) for row in rows])
                    if unfit.any():
                        reasons = [f"{kind}: {_listed(it.unknown)}" for it in compress(rows, unfit)]
                        lost = batch.filter(unfit).append_column(REASON, pa.array(reasons))
                        rejected.write(lost)
                        faults += zip(lost[ID].to_pylist(), reasons, strict=True)
                        batch, rows = batch.filter(~unfit), list(compress(rows, ~unfit))
                    ids = pa.array([row.ids + end for row in rows], pa.list_(pa.int32()))
                    writer.write(batch.append_column(f"{side}_ids", ids))
                    tally.keep(batch, rows, side)
                    update(SPLITS.index(split), f"{split}: {writer.rows:,} rows")
            if split == "train":
                check_rejected(str(dataset), faults, sizes[split], max_rejected)
            if not writer.rows:
                raise S2SError(f"{dataset}: no {_ROWS[split]} row is left: {faults[-1][1]}")
            splits[split] |= tally.statistics(side)
    if faults:
        kinds = Counter(splits.get(REJECTED, {}).get("reasons", {})) + Counter({kind: len(faults)})
        splits[REJECTED] = {"rows": rejected.rows, "reasons": dict(kinds)}
    narrow = max(details[SAMPLE_RATES]) <= TELEPHONE["sample_rate"]
    return {"splits": splits} | ({"features": TELEPHONE} if narrow else {})


def report(details: dict[str, Any], schema: TaskSchema) -> None:
    if schema.reference == LABEL:  # The last id stands for any other.
        log.info("%s labels", f"{details['tokenizer']['vocab_size'] - 1:,}")
    else:
        report_tokens(details, schema)
    if features := details.get("features"):
        log.info("the audio is at 8 kHz or less, so features have %d bands", features["bands"])
    for split in filter(details["splits"].__contains__, SPLITS):
        own = details["splits"][split]
        if count := own.get("rows_recased"):
            log.info("%s: %s rows are encoded in the tokenizer's own case", split, f"{count:,}")
        if count := own.get("dropped_marks"):
            log.info(
                "%s: dropped %s punctuation marks that the tokenizer lacks: %s",
                split, f"{count:,}", list_characters(own["dropped"]),
            )  # fmt: skip
        if count := own.get("rows_with_unknown"):
            what = "labels" if schema.reference == LABEL else "characters"
            fate = "are rejected" if split == "train" else "are kept, and will count as errors"
            log.warning(
                "%s: %s rows hold %s that the model cannot give, and %s: %s",
                split, f"{count:,}", what, fate, list_characters(own["unknown"]),
            )  # fmt: skip


def _is_unfit(row: Spelt, split: str, voice: bool) -> bool:
    """A voice has no loss on a row with nothing to say."""
    return (split == "train" and bool(row.unknown)) or (voice and split != "test" and not row.ids)


class _Tally:
    def __init__(self) -> None:
        self._counts, self._unknown, self._dropped = Counter[str](), Counter[str](), Counter[str]()
        self._seconds, self._longest = 0.0, 0

    def add(self, rows: Sequence[Spelt], recased: int) -> None:
        self._counts["rows_recased"] += recased
        for row in rows:
            self._counts["rows_with_unknown"] += bool(row.unknown)
            self._unknown.update(row.unknown)
            self._dropped.update(row.dropped)

    def keep(self, batch: pa.RecordBatch, rows: Sequence[Spelt], side: str) -> None:
        lengths = [len(row.ids) for row in rows]
        self._counts.update({"rows": len(rows), f"{side}_tokens": sum(lengths)})
        self._longest = max([self._longest, *lengths])
        self._seconds += pc.sum(batch[DURATION], min_count=0).as_py()

    def statistics(self, side: str) -> dict[str, Any]:
        commonest = {
            name: [it for it, _ in counts.most_common(_NOTED)]
            for name, counts in [("unknown", self._unknown), ("dropped", self._dropped)]
        }
        found = {**self._counts, **commonest, "dropped_marks": self._dropped.total()}
        found = {name: value for name, value in found.items() if value or name not in _COUNTS}
        return found | {"seconds": round(self._seconds, 3), f"{side}_max_tokens": self._longest}


def _labeller(tokenizer: Tokenizer) -> Callable[[Sequence[str]], list[Spelt]]:
    """A clip that has no label at all is there only to be decoded."""

    def spell(labels: Sequence[str]) -> list[Spelt]:
        rows = zip(labels, tokenizer.encode_target(labels), strict=True)
        return [Spelt(ids, [], [it] if it and tokenizer.loses(ids) else []) for it, ids in rows]

    return spell


def _listed(unknown: Sequence[str]) -> str:
    return list_characters(dict.fromkeys(unknown))
