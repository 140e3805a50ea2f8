"""Putting every file's rows in one order: by id where they have ids, and otherwise by position."""

import marshal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from typing import Any

from s2s.errors import S2SError
from s2s.metrics.likelihood import Likelihood
from s2s.metrics.segments import Segment, Segments
from s2s.schema import AUDIO, schema_for
from s2s.store.inputs import explain_line_counts


def joined(sides: Sequence[Segments], encoding: str, stack: ExitStack) -> list[Segments]:
    """Each side, with its rows in the order of the first. They can be read until `stack` closes."""
    first, keyed = sides[0], [side for side in sides if side.keyed]
    guessed = next((side for side in keyed if side.guessed), None)
    plain = next((side for side in sides if not side.keyed), None)
    if guessed and plain and plain.rows > 1:  # The count explains a single line better.
        raise S2SError(
            f"{guessed.name} seems to have ids, as {guessed.format} files do, but {plain.name} "
            "does not; say what each is with --format and --ref-format (lines, kaldi or trn)"
        )
    if plain and (first.in_shards or (plain is first and any(side.in_shards for side in sides))):
        raise S2SError(
            f"{plain.name}: has no ids, and --shards gives rows in no known order; "
            "give it ids, or put the shards' rows in its order in one file"
        )
    ordered = list(sides)
    if any(not side.artifact for side in keyed) or (first.keyed and keyed[1:]):
        index = _Index(stack)
        for number, side in enumerate(sides):
            if side.keyed:
                index.add(number, side)
                if first.keyed and number:
                    ordered[number] = index.in_order(number, side, first)
    for side in ordered:
        if side.rows != first.rows:
            files = [each.file for each in (side, first) if each.file]
            cause = explain_line_counts(files, encoding) if len(files) == 2 else None
            raise S2SError(
                f"{side.name} has {side.rows:,} rows, but {first.name} has {first.rows:,}; "
                f"{cause or 'they must match line for line'}"
            )
    if not first.keyed:
        _check_same_order([side for side in keyed if not side.artifact], first)
    return ordered


def concatenated(shards: Sequence[Segments]) -> Segments:
    """One system's output, from files that each hold some of its rows."""
    first = shards[0]
    for shard in shards:
        if not shard.keyed:
            raise S2SError(f"{shard.name}: has no ids, which --shards needs; `cat` joins lines")
        if (shard.references, shard.context) != (first.references, first.context):
            raise S2SError(f"{shard.name} and {first.name} have unlike fields, so are not shards")
    return replace(
        first,
        name=f"{first.name} and {len(shards) - 1} more" if shards[1:] else first.name,
        rows=sum(shard.rows for shard in shards),
        read=lambda: chain.from_iterable(shard.read() for shard in shards),
        artifact=None,
        file=None,
        in_shards=len(shards) > 1,
    )


def _check_same_order(keyed: Sequence[Segments], first: Segments) -> None:
    for side in keyed[1:]:
        for number, (ours, theirs) in enumerate(zip(side.read(), keyed[0].read(), strict=True), 1):
            if ours.id != theirs.id:
                raise S2SError(
                    f"row {number:,} of {side.name} and {keyed[0].name} differs in its id, and "
                    f"{first.name} has no ids to join by; give references with ids"
                )


class _Index:
    """Rows by id, in a nameless SQLite file, so that memory does not grow with their number."""

    def __init__(self, stack: ExitStack) -> None:
        import sqlite3

        self._database = stack.enter_context(closing(sqlite3.connect("")))
        self._run = self._database.execute

    def add(self, number: int, side: Segments) -> None:
        self._run(f"CREATE TABLE t{number} (id TEXT, row BLOB)")
        rows = ((row.id, _pack(row)) for row in side.read())
        self._database.executemany(f"INSERT INTO t{number} VALUES (?, ?)", rows)
        self._run(f"CREATE INDEX i{number} ON t{number} (id)")
        doubled = f"SELECT id, min(rowid), max(rowid) FROM t{number} GROUP BY id HAVING count() > 1"
        if found := self._run(doubled).fetchone():
            raise S2SError(
                f"{side.name}: rows {found[1]:,} and {found[2]:,} both have the id {found[0]!r:.80}"
                f"; remove one{_unless_plain(side)}"
            )

    def in_order(self, number: int, side: Segments, first: Segments) -> Segments:
        missing, extra = self._absent(0, number), self._absent(number, 0)
        with_inputs = all(
            s.artifact and schema_for(s.artifact.manifest).input != AUDIO for s in (side, first)
        )
        if with_inputs and missing[0] == first.rows:
            return side  # Prepared from files of other names. Their inputs must still agree.
        for (count, id_), lacking, holding in [(missing, side, first), (extra, first, side)]:
            if count:
                raise S2SError(
                    f"{lacking.name} lacks {count:,} of the ids in {holding.name}, "
                    f"such as {id_!r:.80}; each needs a row, even an empty one{_unless_plain(side)}"
                )

        def read() -> Iterator[Segment]:
            query = f"SELECT t.row FROM t0 CROSS JOIN t{number} t USING (id) ORDER BY t0.rowid"
            return (_unpack(packed) for (packed,) in self._run(query))

        return replace(side, read=read)

    def _absent(self, ours: int, theirs: int) -> tuple[int, str]:
        query = f"SELECT count(), min(id) FROM t{ours} WHERE id NOT IN (SELECT id FROM t{theirs})"
        return self._run(query).fetchone()


def _pack(row: Segment) -> bytes:
    """marshal takes plain tuples only. Nothing is loaded that this process did not dump."""
    fields: Any = (*row[:-1], row.likelihood and tuple(row.likelihood))
    return marshal.dumps(fields)


def _unpack(packed: bytes) -> Segment:
    *fields, likelihood = marshal.loads(packed)
    return Segment._make([*fields, likelihood and Likelihood(*likelihood)])


def _unless_plain(side: Segments) -> str:
    return " (if these are not ids, give --format lines)" if side.guessed else ""
