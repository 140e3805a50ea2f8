"""`s2s clean`."""

import json
import logging
from dataclasses import asdict

import click

from s2s.cli.layout import columns
from s2s.cli.options import Command, Many, json_option
from s2s.cli.pipe import artifact_path, artifact_paths, emit
from s2s.messages import loggable

log = logging.getLogger(__name__)


@click.command(cls=Command)
@click.argument("work", required=False)
@click.option("--delete", is_flag=True, help="Delete what is unused, rather than only list it.")
@click.option(
    "--older-than", type=float, metavar="DAYS", help="Keep what was used since.  [default: 7]"
)
@click.option("--keep", cls=Many, metavar="ARTIFACT...", help="Keep these, and their inputs.")
@json_option
def clean(
    work: str | None, delete: bool, older_than: float | None, keep: tuple[str, ...], as_json: bool
) -> None:
    """List or delete the artifacts that nothing uses.

    WORK is the work folder, by default $S2S_WORK or ./s2s-work. Runs are always kept, and so is
    whatever a kept artifact was made from.
    """
    from rich.filesize import decimal

    from s2s.stages import clean as stage

    work = work if work is None else artifact_path(work)
    entries = stage.clean(
        work,
        older_than=stage.DAYS if older_than is None else older_than,
        keep=artifact_paths(keep),
        delete=delete,
    )
    fate = "deleted" if delete else "unused"
    if as_json:
        report = {"deleted": delete, "entries": [*map(asdict, entries)]}
        emit(loggable(json.dumps(report, default=str)))
    elif entries:
        fates = [f"kept: {it.kept}" if it.kept else fate for it in entries]
        rows = [
            [it.path.name, it.kind, decimal(it.bytes), f"{it.idle_days:.1f}", its_fate]
            for it, its_fate in zip(entries, fates, strict=True)
        ]
        emit(*columns([["name", "kind", "size", "idle days", ""], *rows], {2, 3}))
    unused = [entry.bytes for entry in entries if not entry.kept]
    remedy = "; --delete deletes them" if unused and not delete else ""
    log.info("%d of %d %s, %s%s", len(unused), len(entries), fate, decimal(sum(unused)), remedy)
