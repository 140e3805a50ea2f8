"""The first pass over the corpora: read and check every row, and learn what splitting needs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from s2s.corpora.cleaning import Limits
from s2s.corpora.formats import Corpus
from s2s.corpora.hashes import Candidates, combine, hash_texts
from s2s.corpora.languages import UNKNOWN, Direction, show
from s2s.corpora.rows import Row
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import CORPUS, ID, OUTPUT, SCORE, SPLITS
from s2s.store.spool import Spool

COLUMNS = (ID, CORPUS, "source", "target", "source_lang", "target_lang")
TOKEN_COLUMNS = ("source_ids", "target_ids")
REASON = "reason"
MAX_METADATA_COLUMNS = 256
MAX_DIRECTIONS = 10_000

# Columns that exist only between the two passes. No metadata column starts with a space.
SPLIT, SOURCE_HASH, TARGET_HASH, PAIR_HASH = " split", " source", " target", " pair"

_TAKEN = (ID, CORPUS, OUTPUT, SCORE, REASON, "split", *TOKEN_COLUMNS)
_BATCH_ROWS = 8192
_BATCH_CHARACTERS = 4 << 20


class Survey:
    """Reads corpora into a spool. What it keeps in memory is 8 bytes for each training row."""

    def __init__(self, spool: Spool, limits: Limits, candidates: int) -> None:
        self.spool = spool
        self.rows = 0
        self.metadata: dict[str, None] = {}
        """The names of the metadata columns, in order."""
        self.corpora: list[dict[str, Any]] = []
        """What the manifest records of each corpus."""
        self.directions: dict[str, dict[Direction, Corpus]] = {split: {} for split in SPLITS}
        """Each split's directions, with the first corpus that has each."""
        self.candidates: dict[Direction, Candidates] = {}
        self.pairs: list[np.ndarray] = []
        """Hashes of the pairs that are fit for training."""
        self.sources: dict[str, list[np.ndarray]] = {}
        """Hashes of the sources in the valid and test splits that were given."""
        self._limits = limits
        self._capacity = candidates

    def read(self, corpus: Corpus) -> None:
        reading = corpus.reading
        counts: Counter[Direction] = Counter()
        with progress(corpus.name) as update:
            for rows in _batches(corpus.read(reading)):
                directions = [(row["source_lang"], row["target_lang"]) for row in rows]
                self._add(corpus, self._columns(corpus, rows, counts.total()), directions)
                counts.update(directions)
                update(counts.total(), f"{counts.total():,} pairs")
        if not counts:
            said = [f"{what}: {count:,}" for what, count in reading.notes.items()]
            causes = "; ".join(["no pairs found", *said, *reading.remarks[-1:]])
            raise S2SError(f"{' and '.join(corpus.files)}: {causes}")
        self.corpora.append(
            {
                "name": corpus.name,
                "split": corpus.split,
                "format": corpus.format,
                "files": corpus.files,
                "rows": {show(direction): count for direction, count in counts.items()},
                "notes": reading.notes,
            }
            | ({"remarks": reading.remarks} if reading.remarks else {})
        )

    def take(self, corpus: Corpus, batch: pa.RecordBatch) -> None:
        """Add rows of an existing dataset, which keep their ids and any token ids."""
        own = (*COLUMNS, *TOKEN_COLUMNS)
        self.metadata |= dict.fromkeys(name for name in batch.schema.names if name not in own)
        languages = (batch[name].to_pylist() for name in ("source_lang", "target_lang"))
        self._add(corpus, batch, list(zip(*languages, strict=True)))

    def _columns(self, corpus: Corpus, rows: list[Row], before: int) -> pa.RecordBatch:
        columns = {
            ID: [f"{corpus.name}:{before + number}" for number in range(1, len(rows) + 1)],
            CORPUS: [corpus.name] * len(rows),
        }
        for name in dict.fromkeys(
            name for names in dict.fromkeys(map(tuple, rows)) for name in names
        ):
            column = f"original_{name}" if name in _TAKEN else name
            columns[column] = [row.get(name, "") for row in rows]
            if column not in COLUMNS:
                self.metadata[column] = None
            if len(self.metadata) > MAX_METADATA_COLUMNS:
                raise S2SError(
                    f"{corpus.files[0]}: more than the limit of {MAX_METADATA_COLUMNS} metadata "
                    "columns; remove those that are not needed"
                )
        return pa.record_batch({name: pa.array(it, pa.string()) for name, it in columns.items()})

    def _add(self, corpus: Corpus, batch: pa.RecordBatch, directions: list[Direction]) -> None:
        sources, targets = hash_texts(batch["source"]), hash_texts(batch["target"])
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
            faults = self._limits.faults(batch)
            fit = faults == ""
            self.pairs.append(pairs[fit])
            for direction, number in numbers.items():
                candidates = self.candidates.setdefault(direction, Candidates(self._capacity))
                candidates.add(sources[fit & (numbered == number)])
        else:
            faults = np.full(batch.num_rows, "", object)
            self.sources.setdefault(corpus.split, []).append(sources)
        extra = {
            REASON: pa.array(faults, pa.string()),
            SPLIT: pa.repeat(corpus.split, batch.num_rows),
            SOURCE_HASH: pa.array(sources),
            TARGET_HASH: pa.array(targets),
            PAIR_HASH: pa.array(pairs),
        }
        for name, column in extra.items():
            batch = batch.append_column(name, column)
        self.spool.add(batch)
        self.rows += batch.num_rows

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
