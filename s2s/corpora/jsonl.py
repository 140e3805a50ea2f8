"""JSON Lines: one object a line, whose fields are found as a table's columns are."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from s2s.corpora.columns import Layout, column_key, find_layout
from s2s.corpora.names import direction_in
from s2s.corpora.rows import Reading, Row
from s2s.errors import S2SError
from s2s.store.inputs import InputFile


def read_jsonl(file: InputFile, reading: Reading) -> Iterator[Row]:
    direction = direction_in(file.plain_name, reading.directions)

    def find(fields: Sequence[str], where: str) -> Layout:
        if layout := find_layout(fields, reading.columns, reading, where, direction):
            return layout
        raise S2SError(
            f"{where}: found no {' and '.join(reading.columns or ('source', 'target'))} among the "
            f"fields {', '.join(map(repr, fields[:8]))}; name the two with --columns"
        )

    return read_objects(file, reading, find)


def read_objects(
    file: InputFile,
    reading: Reading,
    find: Callable[[Sequence[str], str], Layout],
    refused: tuple[type, ...] = (list, dict, bool),
) -> Iterator[Row]:
    """`find` takes an object's fields, and where it is. No text may be of a `refused` type."""
    # The order of an object's fields means nothing, so the order in which they first came holds.
    ranks: dict[str, int] = {}

    @lru_cache(maxsize=1024)
    def plan(fields: tuple[str, ...]) -> tuple[Sequence[str], Layout]:
        for field in fields:
            ranks.setdefault(column_key(field), len(ranks))
        ordered = sorted(fields, key=lambda field: ranks[column_key(field)])
        return ordered, find(ordered, where)

    for number, line in enumerate(file.lines(reading.encoding), 1):
        if not line.strip():
            continue
        where = f"{file.name}:{number}"
        record = parse_record(line, where)
        fields, layout = plan(tuple(record))
        values = [record[field] for field in fields]
        for place in layout.texts:
            if isinstance(values[place], refused):
                raise S2SError(f"{where}: {fields[place]!r} must be a string")
        yield from layout.rows([as_cell(value) for value in values], reading)


def parse_record(line: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise S2SError(
            f"{where}: holds half of a surrogate pair; mend or remove the line"
        ) from error
    except (ValueError, RecursionError) as error:
        raise _not_an_object(where, getattr(error, "msg", "too long or too deep")) from error
    if not isinstance(record, dict):
        raise _not_an_object(where, "another kind of value")
    if isinstance(record.get("translation"), dict):  # As Hugging Face's datasets have it.
        return record.pop("translation") | record
    return record


def _not_an_object(where: str, cause: str) -> S2SError:
    return S2SError(
        f"{where}: not a JSON object ({cause}); JSONL has one whole object on each line, "
        "and `jq -c '.[]'` makes it from an array"
    )


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
