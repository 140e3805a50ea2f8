"""The first pass over the corpora: read and check every row, and learn what splitting needs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from s2s.corpora.cleaning import Limits, are_blank
from s2s.corpora.formats import Corpus
from s2s.corpora.hashes import Candidates, HashSet, combine, hash_texts, hold_out, hold_out_runs
from s2s.corpora.languages import UNKNOWN, Direction, show
from s2s.corpora.rows import Row
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import CORPUS, ID, LOG_PROB, OUTPUT, SCORE, SPLITS, TOKEN_COUNT, TaskSchema
from s2s.store.spool import Spool

REASON = "reason"
MAX_METADATA_COLUMNS = 256
MAX_DIRECTIONS = 10_000

# Columns that exist only between the two passes. No metadata column starts with a space.
SPLIT, SOURCE_HASH, TARGET_HASH, PAIR_HASH = " split", " source", " target", " pair"
UNIT = " unit"
"""What is held out as one: all rows with a source, or in running text a row by its number."""

TAKEN = (ID, CORPUS, OUTPUT, SCORE, LOG_PROB, TOKEN_COUNT, REASON, "split")
_BATCH_ROWS = 8192
_BATCH_CHARACTERS = 4 << 20


class Origin(NamedTuple):
    split: str
    files: Sequence[str]


class Survey:
    """Reads corpora into a spool. What it keeps in memory is 8 bytes for each training row."""

    def __init__(self, schema: TaskSchema, spool: Spool, limits: Limits, candidates: int) -> None:
        self.schema, self.spool = schema, spool
        self.rows = 0
        self.metadata: dict[str, None] = {}
        """The names of the metadata columns, in order."""
        self.corpora: list[dict[str, Any]] = []
        """What the manifest records of each corpus."""
        self.directions: dict[str, dict[Direction, Origin]] = {split: {} for split in SPLITS}
        """Each split's directions, with the first corpus that has each."""
        self.candidates: dict[Direction, Candidates] = {}
        self.pairs: list[np.ndarray] = []
        """Hashes of the rows that are fit for training."""
        self.sources: dict[str, list[np.ndarray]] = {}
        """Hashes of the sources in the valid and test splits that training may also have."""
        self._limits = limits
        self._capacity = candidates
        self._train_rows = 0

    def read(self, corpus: Corpus) -> None:
        reading = corpus.reading
        counts: Counter[Direction] = Counter()
        unit, has_text = self.schema.unit, not self.schema.continuous
        with progress(corpus.name) as update:
            for rows in _batches(corpus.read(reading)):
                batch = self._columns(corpus, rows, counts.total())
                counts.update(self._add(Origin(corpus.split, corpus.files), batch))
                has_text = has_text or not are_blank(batch[self.schema.input]).all()
                update(counts.total(), f"{counts.total():,} {unit}s")
        if not (counts and has_text):
            said = [f"{what}: {count:,}" for what, count in reading.notes.items()]
            causes = "; ".join(
                [f"no {'text' if counts else unit + 's'} found", *said, *reading.remarks[-1:]]
            )
            raise S2SError(f"{' and '.join(corpus.files)}: {causes}")
        by_direction = {show(direction): count for direction, count in counts.items()}
        self.corpora.append(
            {
                "name": corpus.name,
                "split": corpus.split,
                "format": corpus.format,
                "files": corpus.files,
                "rows": by_direction if self.schema.languages else counts.total(),
                "notes": reading.notes,
            }
            | ({"remarks": reading.remarks} if reading.remarks else {})
        )

    def take(self, corpus: Origin, batch: pa.RecordBatch, units: np.ndarray | None = None) -> None:
        """Add finished rows, which keep their ids and any token ids. `units` has their `UNIT`."""
        self.note_columns(batch.schema.names)
        self._add(corpus, batch, units)

    def note_columns(self, names: Iterable[str]) -> None:
        own = (*self.schema.columns, *self.schema.token_columns)
        self.metadata |= dict.fromkeys(name for name in names if name not in own)

    def hold_out(self, splits: Sequence[str], size: int | None) -> Mapping[str, HashSet]:
        """The `UNIT` of each training row that goes to one of `splits` instead."""
        if not (splits and self.schema.continuous):
            return hold_out(list(self.candidates.values()), splits, size)
        held = hold_out_runs(self._train_rows, splits, size)
        for batch in self.spool:
            if batch[SPLIT][0].as_py() == "train":
                fit = batch[REASON].to_numpy(zero_copy_only=False) == ""
                for split, units in held.items():
                    rows = batch.filter(fit & units.holds(batch[UNIT].to_numpy()))
                    self._note_sources(split, rows, rows[SOURCE_HASH].to_numpy())
        return held

    def sources_in(self, splits: Iterable[str]) -> HashSet:
        return HashSet(part for split in splits for part in self.sources.get(split, ()))

    def _telling(self, batch: pa.RecordBatch) -> np.ndarray:
        """Which rows count as repeats, if they are. A blank line of running text does not."""
        if not self.schema.continuous:
            return np.ones(batch.num_rows, bool)
        return ~are_blank(batch[self.schema.input])

    def _note_sources(self, split: str, batch: pa.RecordBatch, hashes: np.ndarray) -> None:
        self.sources.setdefault(split, []).append(hashes[self._telling(batch)])

    def _columns(self, corpus: Corpus, rows: list[Row], before: int) -> pa.RecordBatch:
        columns = {
            ID: [f"{corpus.name}:{before + number}" for number in range(1, len(rows) + 1)],
            CORPUS: [corpus.name] * len(rows),
        }
        for name in dict.fromkeys(
            name for names in dict.fromkeys(map(tuple, rows)) for name in names
        ):
            column = f"original_{name}" if name in (*TAKEN, *self.schema.token_columns) else name
            columns[column] = [row.get(name, "") for row in rows]
            if column not in self.schema.columns:
                self.metadata[column] = None
            check_metadata(self.metadata, corpus.files[0])
        return pa.record_batch({name: pa.array(it, pa.string()) for name, it in columns.items()})

    def _add(
        self, corpus: Origin, batch: pa.RecordBatch, units: np.ndarray | None = None
    ) -> list[Direction]:
        """Returns each row's direction."""
        schema = self.schema
        directions = [UNKNOWN] * batch.num_rows
        if schema.languages:
            directions = list(zip(*(batch[it].to_pylist() for it in schema.languages), strict=True))
        hashes = {name: hash_texts(batch[name]) for name in {schema.input, schema.reference}}
        sources, targets = hashes[schema.input], hashes[schema.reference]
        for name in schema.more_inputs:
            sources = combine(sources, hash_texts(batch[name]))
        units = sources if units is None else units
        if schema.continuous:
            units = np.arange(self._train_rows, self._train_rows + batch.num_rows, dtype=np.uint64)
        numbers = {direction: number for number, direction in enumerate(dict.fromkeys(directions))}
        known = self.directions[corpus.split]
        for direction in numbers:
            known.setdefault(direction, corpus)
        if len(known) > MAX_DIRECTIONS:
            raise S2SError(
                f"{corpus.files[0]}: more than the limit of {MAX_DIRECTIONS:,} language pairs; "
                "check its language columns, or choose pairs with --langs"
            )
        numbered = np.array([numbers[direction] for direction in directions])
        # A name that is the same in German and in French is not a duplicate.
        languages = hash_texts(pa.array([target for _, target in numbers]))[numbered]
        pairs = combine(combine(sources, targets), languages)
        if corpus.split == "train":
            faults = self._limits.faults(batch, schema)
            fit = faults == ""
            self.pairs.append(pairs[fit & self._telling(batch)])
            self._train_rows += batch.num_rows
            for direction, number in numbers.items():
                candidates = self.candidates.setdefault(direction, Candidates(self._capacity))
                candidates.add(sources[fit & (numbered == number)])
        else:
            faults = np.full(batch.num_rows, "", object)
            self._note_sources(corpus.split, batch, sources)
        extra = {
            REASON: pa.array(faults, pa.string()),
            SPLIT: pa.repeat(corpus.split, batch.num_rows),
            SOURCE_HASH: pa.array(sources),
            TARGET_HASH: pa.array(targets),
            PAIR_HASH: pa.array(pairs),
            UNIT: pa.array(units),
        }
        for name, column in extra.items():
            batch = batch.append_column(name, column)
        self.spool.add(batch)
        self.rows += batch.num_rows
        return directions

    def settle_directions(self, asked: bool) -> Direction:
        """Refuse splits that disagree. Return the direction of the rows that name none."""
        every = {key: corpus for split in SPLITS for key, corpus in self.directions[split].items()}
        known = [direction for direction in every if direction != UNKNOWN]
        vague = [direction for direction in every if not direction[1]]
        if vague and len(known) > 1:
            raise S2SError(
                f"{every[vague[0]].files[0]}: its languages are unknown, and the others have "
                f"several ({', '.join(map(show, known))}); put them in its name or its header"
            )
        splits = [
            [direction for direction in self.directions[split] if direction != UNKNOWN]
            for split in SPLITS
        ]
        first, *others = [directions for directions in splits if directions] or [[]]
        for direction in (direction for directions in others for direction in directions):
            if direction not in first and not asked:
                expected = next(it[first[0]] for it in self.directions.values() if first[0] in it)
                raise S2SError(
                    f"{' '.join(expected.files)} go {show(first[0])}, but "
                    f"{' '.join(every[direction].files)} go {show(direction)}; "
                    f"settle the direction with --langs, such as --langs {show(direction)}"
                )
        return known[0] if len(known) == 1 else UNKNOWN


def check_metadata(names: Collection[str], file: str) -> None:
    if len(names) > MAX_METADATA_COLUMNS:
        raise S2SError(
            f"{file}: more than the limit of {MAX_METADATA_COLUMNS} metadata columns; "
            "remove those that are not needed"
        )


def _batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    characters = 0
    for row in rows:
        batch.append(row)
        characters += sum(map(len, row.values()))
        if len(batch) == _BATCH_ROWS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
