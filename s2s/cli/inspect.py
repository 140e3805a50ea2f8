"""`s2s inspect`."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.layout import columns, printable
from s2s.cli.options import Command, json_option
from s2s.cli.pipe import artifact_path, emit, emits_to_terminal

if TYPE_CHECKING:
    from s2s.stages.inspect import Description, Origin, Row

log = logging.getLogger(__name__)

TERMINAL_ROWS = 10
LISTED_ITEMS = 20
_LINES_AT_ONCE = 256


@click.command(cls=Command)
@click.argument("artifact", required=False)
@click.option(
    "--rows", is_flag=True, help="Print its rows, or a run's log; as JSON lines if piped."
)
@click.option("--split", metavar="NAME", help="Only this split.")
@json_option
def inspect(artifact: str | None, rows: bool, split: str | None, as_json: bool) -> None:
    """Show what an artifact is, where it came from and what it holds.

    \b
      s2s inspect my-model
      s2s inspect my-data --rows --split test | head -3
    """
    from s2s.stages import inspect as stage

    path = artifact_path(artifact)
    if not rows:
        found = stage.inspect(path, split)
        emit(*([_json(asdict(found))] if as_json else _summary(found)))
    elif emits_to_terminal() and not as_json:
        _show_rows(stage.rows(path, split))
    else:
        lines = map(_json, stage.rows(path, split))
        while block := list(islice(lines, _LINES_AT_ONCE)):
            emit(*block)


def _show_rows(rows: Iterator["Row"]) -> None:
    for row in islice(rows, TERMINAL_ROWS):
        emit(*columns([[name, _cell(value)] for name, value in row.items()]), "")
    if next(rows, None):
        log.info("these are the first %d rows; pipe the command to get all", TERMINAL_ROWS)


def _json(value: Any) -> str:
    return printable(json.dumps(_finite(value), ensure_ascii=False, default=str))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _summary(found: "Description") -> list[str]:
    lines = [
        f"{found.path}: {found.kind} for {found.task}, made by s2s {found.stage} "
        f"(identity {found.identity[:12]})"
    ]
    if not found.finished:
        lines.append("Unfinished: still training, or stopped. The same train command resumes it.")
    if found.damaged_files:
        lines.append(f"Damaged: {_cell(found.damaged_files)} missing or changed since written.")
    sizes = [[name, _size(entry.bytes)] for name, entry in found.files.items()]
    total = _size(sum(entry.bytes for entry in found.files.values()))
    sections = {
        "Made from": _lineage(found.inputs, set()),
        "Options": _outline(found.options),
        "Statistics": _outline(found.details),
        "Last logged": _outline(found.last_log or {}),
        "Checkpoints on disk": found.checkpoints,
        "Rows": columns([[name, _cell(rows)] for name, rows in found.splits.items()], {1}),
        "Columns": _outline(found.columns),
        f"Files ({total})": _abridged(columns(sizes, {1})),
    }
    for title, body in sections.items():
        if body:
            lines += ["", title, *_indented(body)]
    return [printable(line) for line in lines]


def _lineage(origins: list["Origin"], shown: set[str]) -> list[str]:
    """A tree. Inputs that several artifacts share, as checkpoints do, are followed once."""
    lines = []
    for origin in origins:
        note = f"{origin.kind}, by s2s {origin.stage}" if origin.status == "ok" else origin.status
        lines.append(f"{origin.role}: {origin.path} ({note})")
        if origin.path not in shown:
            shown.add(origin.path)
            lines += _indented(_lineage(origin.inputs, shown))
    return lines


def _outline(fields: dict[str, Any]) -> list[str]:
    """Any JSON object: plain values in two columns, then nested ones under their keys."""
    nested = {key: body for key, value in fields.items() if (body := _nested(value))}
    lines = columns([[key, _cell(value)] for key, value in fields.items() if key not in nested])
    for key, body in nested.items():
        lines += [key, *_indented(body)]
    return lines


def _nested(value: Any) -> list[str]:
    """An object as an outline, and a list of objects as a table. Nothing for anything else."""
    if isinstance(value, dict):
        return _outline(value)
    if not (value and isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return []
    records = [_flat(item) for item in value]
    header = list(dict.fromkeys(key for record in records for key in record))
    cells = [[_cell(record.get(key)) for key in header] for record in records]
    return _abridged(columns([header, *cells]))


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + key
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _cell(value: Any) -> str:
    if value is None or value in ([], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(_abridged([_cell(item) for item in value]))
    return str(value)


def _abridged(items: list[str]) -> list[str]:
    if len(items) <= LISTED_ITEMS + 1:
        return items
    half = LISTED_ITEMS // 2
    return [*items[:half], f"({len(items) - 2 * half:,} more with --json)", *items[-half:]]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
