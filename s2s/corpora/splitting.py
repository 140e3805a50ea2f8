"""The second pass: send every surveyed row to its split, and count what went where."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.corpora.census import Census, contradictions
from s2s.corpora.cleaning import are_short, is_labelled_text, kind_of
from s2s.corpora.hashes import NO_HASHES, HashSet
from s2s.corpora.languages import UNKNOWN, Direction, show
from s2s.corpora.survey import PAIR_HASH, REASON, SOURCE_HASH, SPLIT, TARGET_HASH, UNIT, Survey
from s2s.progress import progress
from s2s.schema import AUDIO, DURATION, SPEAKER, SPLITS
from s2s.store.publish import Draft
from s2s.store.shards import ShardWriter

REJECTED = "rejected"
DUPLICATE, OVERLAP, MIRRORED = "duplicate", "in valid or test", "reverse of a held-out pair"
COPY = "copy of a held-out line"


class Splitter:
    def __init__(
        self,
        survey: Survey,
        held_out: Mapping[str, HashSet],
        direction: Direction,
        drop_duplicates: bool,
        drop_overlap: bool,
    ) -> None:
        """`direction` is given to the rows that have none."""
        self._survey, self._schema = survey, survey.schema
        self._held_out = held_out
        self._direction = direction
        self._drop_duplicates = drop_duplicates
        self._drop_overlap = drop_overlap
        self._repeats = HashSet.of_repeats(survey.pairs)
        self._tested = survey.sources_in(SPLITS)
        self._given = survey.sources_in(split for split in SPLITS if split not in held_out)
        self._held_lines = survey.sources_in(held_out)
        self._both_ways = any(
            source != target and (target, source) in survey.candidates
            for source, target in survey.candidates
        )
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._directions: dict[str, Counter[Direction]] = defaultdict(Counter)
        self._reasons: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._speakers: dict[str, set[str]] = defaultdict(set)
        self._census = Census(self._schema) if is_labelled_text(self._schema) else None
        self._contradictions = contradictions(survey.spool) if self._census else {}

    def write(
        self,
        draft: Draft,
        rejected: Iterable[pa.RecordBatch] = (),
        filled: Callable[[pa.RecordBatch], Iterable[pa.RecordBatch]] = lambda rows: [rows],
    ) -> None:
        """`rejected` holds rows that were dropped before this survey, with their reasons.

        `filled` completes surveyed rows, in which something small stood for something large.
        """
        with ExitStack() as stack, progress("write", self._survey.rows) as update:
            writers = {
                split: stack.enter_context(ShardWriter(draft, split))
                for split in (*SPLITS, REJECTED)
            }
            for batch in rejected:
                reasons = batch[REASON].to_numpy(zero_copy_only=False)
                writers[REJECTED].write(self._rejected(self._with_every_column(batch), reasons))
            for split, batch in self._batches():
                for part in filled(batch):
                    writers[split].write(part)
                done = sum(writer.rows for writer in writers.values())
                update(done, f"{done:,} {self._schema.unit}s")

    def _batches(self) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Each split's rows, in the order that they were read."""
        for spooled in self._survey.spool:
            splits, reasons = self._route(spooled)
            batch = self._with_every_column(spooled)
            for split in (*SPLITS, REJECTED):
                chosen = splits == split
                if not chosen.any():
                    continue
                rows = batch.filter(chosen)
                if split == REJECTED:
                    rows = self._rejected(rows, reasons[chosen])
                else:
                    self._count(split, rows)
                yield split, rows

    def details(self) -> dict[str, Any]:
        """The manifest's statistics, after `write`."""
        splits: dict[str, dict[str, Any]] = {}
        for split in filter(self._counts.__contains__, SPLITS):
            splits[split] = dict(self._counts[split])
            if pairs := sorted(self._directions[split].items()):
                splits[split]["pairs"] = {show(direction): count for direction, count in pairs}
            if split in self._seconds:
                splits[split] |= self._heard(split)
            if self._census:
                splits[split] |= self._census.details(split)
            if split in self._held_out:
                splits[split]["held_out"] = True
            if split != "train" and "train" in self._counts:
                sources = np.concatenate([NO_HASHES, *self._survey.sources.get(split, ())])
                splits[split]["in_train"] = int(self._tested.has_met(sources).sum())
        if "train" in splits:
            splits["train"]["duplicates"] = splits["train"].pop("duplicates", 0)
        if self._reasons:
            splits[REJECTED] = dict(self._counts[REJECTED]) | {"reasons": dict(self._reasons)}
        directions = {direction for counts in self._directions.values() for direction in counts}
        languages = {"pairs": sorted(map(list, directions))} if directions else {}
        return {"splits": splits} | languages | self._contradictions

    def _heard(self, split: str) -> dict[str, Any]:
        speakers = self._speakers[split] - {""}
        found = {"seconds": round(self._seconds[split], 3), "speakers": len(speakers)}
        if split != "train" and "train" in self._counts:
            found["speakers_in_train"] = len(speakers & self._speakers["train"])
        return found

    def _route(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Each row's split, and its reason if it is rejected."""
        splits = np.full(batch.num_rows, batch[SPLIT][0].as_py(), object)
        reasons = batch[REASON].to_numpy(zero_copy_only=False)
        if splits[0] != "train":
            return splits, reasons
        sources, targets = batch[SOURCE_HASH].to_numpy(), batch[TARGET_HASH].to_numpy()
        for split, held in self._held_out.items():
            splits[held.holds(batch[UNIT].to_numpy())] = split
        fit = reasons == ""
        if self._schema.continuous:  # Runs that are held out stay whole.
            fit &= splits == "train"
        repeated = np.zeros(len(fit), bool)
        repeated[fit] = self._repeats.meet(batch[PAIR_HASH].to_numpy()[fit])
        if self._drop_duplicates:
            reasons[repeated] = DUPLICATE
        if self._drop_overlap:
            reasons[fit & self._given.holds(sources)] = OVERLAP
        if (copies := fit & self._held_lines.holds(sources)).any():
            reasons[copies & ~are_short(batch[self._schema.input])] = COPY
        if self._both_ways:
            for held in self._held_out.values():
                reasons[fit & (splits == "train") & held.holds(targets)] = MIRRORED
        splits[reasons != ""] = REJECTED
        training = splits == "train"
        self._tested.meet(sources[training])
        if duplicates := int((repeated & training).sum()):
            self._counts["train"]["duplicates"] += duplicates
        return splits, reasons

    def _with_every_column(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        blank = pa.repeat("", batch.num_rows)
        names = set(batch.schema.names)
        columns = {
            name: batch[name] if name in names else blank
            for name in (*self._schema.columns, *self._survey.metadata)
        }
        if self._direction != UNKNOWN:
            for name, language in zip(self._schema.languages, self._direction, strict=True):
                columns[name] = pa.repeat(language, batch.num_rows)
        tokens = {name: batch[name] for name in self._schema.token_columns if name in names}
        return pa.record_batch(columns | tokens)

    def _rejected(self, rows: pa.RecordBatch, reasons: np.ndarray) -> pa.RecordBatch:
        self._counts[REJECTED]["rows"] += rows.num_rows
        self._reasons.update(map(kind_of, reasons))
        return rows.append_column(REASON, pa.array(reasons, pa.string()))

    def _count(self, split: str, rows: pa.RecordBatch) -> None:
        self._counts[split]["rows"] += rows.num_rows
        for side in self._schema.texts:
            self._counts[split][f"{side}_characters"] += pc.sum(pc.utf8_length(rows[side])).as_py()
        if self._census:
            self._census.add(split, rows)
        if AUDIO in self._schema.columns:
            self._seconds[split] += pc.sum(rows[DURATION]).as_py()
            self._speakers[split].update(rows[SPEAKER].unique().to_pylist())
        if not self._schema.languages:
            return
        sources, targets = (rows[name] for name in self._schema.languages)
        for source in sources.unique():
            for found in targets.filter(pc.equal(sources, source)).value_counts().to_pylist():
                self._directions[split][source.as_py(), found["values"]] += found["counts"]
