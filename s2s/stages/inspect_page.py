"""`inspect --html`: one page that compares artifacts, with the training curves of runs."""

import re
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from s2s.errors import S2SError
from s2s.report import curves, media
from s2s.report.curves_data import Curve, read_curves
from s2s.report.page import Content, element, page, table
from s2s.stages.inspect import Description, Origin, inspect, log_entries, rows
from s2s.stages.inspect_values import abridged, is_records, records_table, size, spelt
from s2s.store.artifact import Artifact
from s2s.store.inputs import Paths, list_paths
from s2s.store.settings import flatten

SAMPLE_ROWS = 5
CELL_CHARACTERS = 400

_SPEAKING = ("run", "model")
_STYLE = """
td { overflow-wrap: break-word; max-width: 32rem; }
td .scroll { margin: 0; }
td td { border-bottom: none; padding-block: .1rem; }
"""


def inspect_page(artifacts: Paths) -> str:
    """A self-contained HTML page, whose size does not grow with the length of a run.

    >>> Path("runs.html").write_text(inspect_page(["run-a", "run-b"]), encoding="utf-8")
    """
    paths = list(dict.fromkeys(list_paths(artifacts)))
    if not 0 < len(paths) <= curves.MAX_RUNS:
        raise S2SError(f"a page takes 1 to {curves.MAX_RUNS} artifacts, not {len(paths)}")
    found = [inspect(path) for path in paths]
    shortest = [Path(it.path).resolve().name for it in found]
    names = shortest if len(set(shortest)) == len(found) else [it.path for it in found]
    described = list(zip(names, found, strict=True))
    runs = [(name, it) for name, it in described if it.kind == "run"]
    logs = [(name, read_curves(log_entries(Path(it.path)))) for name, it in runs]
    body: list[Content] = []
    if runs:
        body.append(_results([it for _, it in runs], logs))
    if len(found) > 1:
        body += [element("h2", "Settings that differ"), _differences(names, found)]
    if runs:
        body += [element("h2", "Curves"), curves.charts(logs)]
    voices = [(name, it) for name, it in described if it.task == "tts" and it.kind in _SPEAKING]
    for name, it in voices:
        from s2s.stages.inspect_speech import samples

        body += [element("h2", "Samples", f" of {name}" * (len(found) > 1)), samples(it.path)]
    body += [element("h2", "Details") if len(found) > 1 or runs else None]
    body += [_details(name, it, is_open=not runs and len(found) == 1) for name, it in described]
    noun = "runs" if len(runs) == len(found) else "artifacts"
    title = names[0] if len(found) == 1 else f"{len(found)} {noun}"
    return page(title, body, curves.STYLE + media.STYLE * bool(voices) + _STYLE, bool(voices))


def _results(runs: list[Description], logs: Sequence[tuple[str, dict[str, Curve]]]) -> Content:
    """A row for each run, with the validation of the checkpoint that stands for it."""
    facts = []
    for run in runs:
        last, details = run.last_log or {}, run.details
        seconds = last.get("seconds")
        listed = {f"step-{it.get('step')}": it for it in details.get("checkpoints", ())}
        best = listed.get(details.get("best", ""), {})
        facts.append(
            {
                "state": "finished" if run.finished else "unfinished",
                "steps": last.get("step"),
                "epochs": last.get("epoch"),
                "time": timedelta(seconds=round(seconds)) if isinstance(seconds, float) else None,
                "parameters": details.get("parameters"),
            }
            | {
                "best step" if key == "step" else f"valid {key}": value
                for key, value in best.items()
                if "/" not in key
            }
        )
    header, *cells = records_table(facts)
    labels = [[curves.swatch(number), name] for number, (name, _) in enumerate(logs)]
    lines = ([label, *row] for label, row in zip(labels, cells, strict=True))
    return table(["run", *header], lines, range(2, len(header) + 1))


def _differences(names: list[str], found: list[Description]) -> Content:
    """Inputs are compared by content, and told by their folder's name."""
    settings = []
    for it in found:
        artifact = Artifact.open_unchecked(it.path)
        links = artifact.manifest.inputs
        own = {"kind": it.kind, "task": it.task, "hardware": it.details.get("hardware")}
        settings.append(
            {key: (value, spelt(value)) for key, value in own.items()}
            | {
                f"input {role}": (link.digest, f"{Path(link.path).name} ({link.digest[:8]})")
                for role, link in links.items()
            }
            | {key: (value, _exact(value)) for key, value in flatten(it.options).items()}
        )
    lines = []
    for key in dict.fromkeys(key for values in settings for key in values):
        values, shown = zip(*(it.get(key, (None, "-")) for it in settings), strict=True)
        if any(value != values[0] for value in values):
            lines.append([key, *map(_cut, shown)])
    return table(["", *names], lines) if lines else element("p", "None.", class_="muted")


def _exact(value: Any) -> str:
    """Unrounded, so that two settings that differ never look the same."""
    return repr(value) if isinstance(value, float) else spelt(value)


def _details(name: str, it: Description, is_open: bool) -> Content:
    files = [[file, size(entry.bytes)] for file, entry in it.files.items()]
    sections: dict[str, Content] = {
        "Made from": _lineage(it.inputs, set()),
        "Rows": _outline(it.splits),
        "First rows": _sample(it),
        "Statistics": _outline(it.details),
        "Options": _outline(it.options),
        "Files": _grid([["name", "size"], *files]) if files else None,
    }
    damage = f"Damaged: {spelt(it.damaged_files)} missing or changed since written."
    return element(
        "details",
        element("summary", element("b", name), f": {it.kind} for {it.task}, by s2s {it.stage}"),
        element("p", element("code", it.path), f" (identity {it.identity[:12]})"),
        element("p", damage, class_="bad") if it.damaged_files else None,
        ([element("h3", title), body] for title, body in sections.items() if body),
        open=is_open or bool(it.damaged_files),
    )


def _lineage(inputs: list[Origin], shown: set[str]) -> Content:
    items = []
    for origin in inputs:
        followed = origin.path in shown
        shown.add(origin.path)
        items.append(
            element("li", str(origin), None if followed else _lineage(origin.inputs, shown))
        )
    return element("ul", items) if items else None


def _sample(it: Description) -> Content:
    if it.damaged_files or not it.splits:
        return None
    # Token ids and audio are for programs.
    plain = [name for name, kind in it.columns.items() if not re.search("list|binary", kind)]
    sample = [row for split in it.splits for row in islice(rows(it.path, split), SAMPLE_ROWS)]
    header, *cells = records_table([{k: row.get(k) for k in ["split", *plain]} for row in sample])
    return table(header, ([_cut(cell) for cell in row] for row in cells))


def _outline(value: Any) -> Content:
    if is_records(value):
        return _grid(records_table(value))
    if not isinstance(value, dict):
        return _cut(spelt(value))
    return table([], ([key, _outline(item)] for key, item in value.items())) if value else None


def _grid(lines: list[list[str]]) -> Content:
    return table(lines[0], ([_cut(c) for c in row] for row in abridged(lines[1:], lambda n: [n])))


def _cut(text: str) -> str:
    return text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]}…"
