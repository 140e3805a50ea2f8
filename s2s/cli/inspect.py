"""`s2s inspect`."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import batched, islice
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.layout import columns
from s2s.cli.options import Command, json_option
from s2s.cli.pipe import artifact_paths, emit, emits_to_terminal
from s2s.messages import loggable
from s2s.stages.inspect_values import abridged, is_records, records_table, size, spelt

if TYPE_CHECKING:
    from s2s.stages.inspect import Description, Origin, Row
    from s2s.stages.inspect_hashes import Check

log = logging.getLogger(__name__)

TERMINAL_ROWS = 10
_LINES_AT_ONCE = 256


@click.command(cls=Command)
@click.argument("artifacts", nargs=-1, metavar="[ARTIFACT]...")
@click.option(
    "--rows", is_flag=True, help="Print its rows, or a run's log; as JSON lines if piped."
)
@click.option("--split", metavar="NAME", help="Only this split.")
@click.option("--verify", is_flag=True, help="Check every hash, and exit 1 if one is wrong.")
@click.option("--html", metavar="FILE", help="Write a page that draws and compares runs.")
@json_option
def inspect(
    artifacts: tuple[str, ...],
    rows: bool,
    split: str | None,
    verify: bool,
    html: str | None,
    as_json: bool,
) -> int:
    """Show what an artifact is, where it came from and what it holds.

    \b
      s2s inspect my-model
      s2s inspect my-data --rows --split test | head -3
      s2s inspect run-a run-b --html runs.html
    """
    if rows + verify + (html is not None) > 1:
        raise click.UsageError("give only one of --rows, --verify and --html")
    if split and (verify or html is not None):
        raise click.UsageError("--verify and --html take whole artifacts; leave out --split")
    if html is not None and as_json:
        raise click.UsageError("give --html or --json, not both")

    from s2s.stages import inspect as stage

    paths = artifact_paths(artifacts or ["-"])
    if html is not None:
        _write_page(paths, html)
    elif verify:
        return min(sum(not _verify(path, as_json) for path in paths), 1)
    elif not rows:
        for number, found in enumerate([stage.inspect(path, split) for path in paths]):
            emit(*([_json(asdict(found))] if as_json else [""] * bool(number) + _summary(found)))
    else:
        entries = (row for path in paths for row in stage.rows(path, split))
        if emits_to_terminal() and not as_json:
            _show_rows(entries)
        else:
            for block in batched(map(_json, entries), _LINES_AT_ONCE):
                emit(*block)
    return 0


def _write_page(paths: list[str], file: str) -> None:
    from s2s.report.files import STDOUT, check_outputs, write_report
    from s2s.stages.inspect_page import inspect_page

    check_outputs({"html": file})
    if file in STDOUT:
        emit(inspect_page(paths).rstrip())
    else:
        write_report(file, inspect_page(paths))
        log.info("wrote %s", file)


def _verify(path: str, as_json: bool) -> bool:
    from s2s.stages.inspect_hashes import verify

    checks = verify(path)
    passed = not any(check.failed for check in checks)
    if as_json:
        emit(_json({"path": checks[0].path, "ok": passed, "checks": [*map(asdict, checks)]}))
    else:
        emit(*(loggable(line) for check in checks for line in _verdict(check)))
    if any(check.status == "damaged" for check in checks):
        log.error("restore what is damaged from a copy, or delete its folder and make it again")
    return passed


def _verdict(check: "Check") -> list[str]:
    note = {
        "gone": "not checked",
        "replaced": "not what it was when it was used",
    }.get(check.status, f"{size(check.bytes)} match")
    details = [f"{name}: {fault}" for name, fault in check.faults.items()]
    details += [f"no hash for {spelt(check.unhashed)}"] if check.unhashed else []
    head = f"{check.status:8}  {check.role and f'{check.role}: '}{check.path} ({note})"
    return [head, *(f"{'':12}{line}" for line in abridged(details, str))]


def _show_rows(rows: Iterator["Row"]) -> None:
    for row in islice(rows, TERMINAL_ROWS):
        emit(*columns([[name, spelt(value)] for name, value in row.items()]), "")
    if next(rows, None):
        log.info("these are the first %d rows; pipe the command to get all", TERMINAL_ROWS)


def _json(value: Any) -> str:
    return loggable(json.dumps(_finite(value), ensure_ascii=False, default=str))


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
        lines.append(f"Damaged: {spelt(found.damaged_files)} missing or changed since written.")
    sizes = [[name, size(entry.bytes)] for name, entry in found.files.items()]
    total = size(sum(entry.bytes for entry in found.files.values()))
    sections = {
        "Made from": _lineage(found.inputs, set()),
        "Options": _outline(found.options),
        "Statistics": _outline(found.details),
        "Last logged": _outline(found.last_log or {}),
        "Checkpoints on disk": found.checkpoints,
        "Rows": columns([[name, spelt(rows)] for name, rows in found.splits.items()], {1}),
        "Columns": _outline(found.columns),
        f"Files ({total})": abridged(columns(sizes, {1}), str),
    }
    for title, body in sections.items():
        if body:
            lines += ["", title, *_indented(body)]
    return [loggable(line) for line in lines]


def _lineage(origins: list["Origin"], shown: set[str]) -> list[str]:
    """A tree. Inputs that several artifacts share, as checkpoints do, are followed once."""
    lines = []
    for origin in origins:
        lines.append(str(origin))
        if origin.path not in shown:
            shown.add(origin.path)
            lines += _indented(_lineage(origin.inputs, shown))
    return lines


def _outline(fields: dict[str, Any]) -> list[str]:
    """Any JSON object: plain values in two columns, then nested ones under their keys."""
    nested = {key: body for key, value in fields.items() if (body := _nested(value))}
    lines = columns([[key, spelt(value)] for key, value in fields.items() if key not in nested])
    for key, body in nested.items():
        lines += [key, *_indented(body)]
    return lines


def _nested(value: Any) -> list[str]:
    """An object as an outline, and a list of objects as a table. Nothing for anything else."""
    if isinstance(value, dict):
        return _outline(value)
    return abridged(columns(records_table(value)), str) if is_records(value) else []


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
