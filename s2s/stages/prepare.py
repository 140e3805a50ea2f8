"""`prepare`: raw corpora in, a dataset of train, valid and test splits out."""

import codecs
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from s2s.corpora.cleaning import BAD_RATIO, MAX_LENGTH, MAX_RATIO, TOO_LONG, Limits
from s2s.corpora.formats import find_corpora
from s2s.corpora.hashes import HELD_OUT_ROWS, hold_out
from s2s.corpora.languages import UNKNOWN, parse_directions, show
from s2s.corpora.rows import Reading
from s2s.corpora.splitting import REJECTED, Splitter
from s2s.corpora.survey import Survey
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import SPLITS, schema_of
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, Paths, gather_inputs, list_paths
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter
from s2s.store.spool import Spool

log = logging.getLogger(__name__)

REVISION = 2

_REMEDIES = {TOO_LONG: "--max-length", BAD_RATIO: "--max-ratio"}
_ALARMING_SHARE = 0.1


def prepare(
    task: str,
    *,
    train: Paths = (),
    valid: Paths = (),
    test: Paths = (),
    langs: str | Sequence[str] | None = None,
    columns: Sequence[str] = (),
    format: str | None = None,
    encoding: str = "utf-8",
    max_length: int = MAX_LENGTH,
    max_ratio: float = MAX_RATIO,
    held_out: int | None = None,
    drop_duplicates: bool = False,
    drop_overlap: bool = False,
    output: PathLike | None = None,
) -> Artifact:
    """Read files, pipes, URLs or artifacts into a dataset. The options are the command's.

    >>> dataset = prepare("translate", train=["train.en", "train.de"], test="test.tsv")
    """
    schema_of(task)
    paths = dict(zip(SPLITS, map(list_paths, (train, valid, test)), strict=True))
    if not any(paths.values()):
        raise S2SError("nothing to read; give --train, or --test alone for an evaluation set")
    if held_out is not None and held_out < 0:
        raise S2SError(f"--held-out {held_out}: give a number of sources, or 0 for none")
    with suppress(LookupError):  # The line reader explains an unknown one.
        encoding = codecs.lookup(encoding).name
    reading = Reading(encoding, tuple(columns), parse_directions(langs))
    limits = Limits(max_length, float(max_ratio))
    missing = [split for split in SPLITS if paths["train"] and not paths[split] and held_out != 0]

    def write(draft: Draft) -> None:
        with Spool(draft.folder) as spool:
            survey = Survey(spool, limits, len(SPLITS) * (held_out or HELD_OUT_ROWS))
            for corpus in corpora:
                survey.read(corpus)
            direction = survey.settle_directions(asked=bool(reading.directions))
            held = hold_out(list(survey.candidates.values()), missing, held_out)
            splitter = Splitter(survey, held, direction, drop_duplicates, drop_overlap)
            _write_splits(splitter, survey.rows, draft)
        draft.details = splitter.details() | {"corpora": survey.corpora}
        if paths["train"] and "train" not in draft.details["splits"]:
            dropped = _dropped(draft.details["splits"][REJECTED]["reasons"])
            raise S2SError(f"{' '.join(corpora[0].files)}: no training pair is left: {dropped}")

    with gather_inputs([path for split in SPLITS for path in paths[split]]) as found:
        inputs = {split: [found[path] for path in paths[split]] for split in SPLITS}
        corpora = find_corpora(inputs, format, reading)
        items = [item for corpus in corpora for item in corpus.inputs]
        options = asdict(limits) | {
            "corpora": [corpus.options for corpus in corpora],
            "langs": [show(direction) for direction in reading.directions],
            "columns": list(columns),
            "encoding": encoding,
            "held_out": held_out,
            "drop_duplicates": drop_duplicates,
            "drop_overlap": drop_overlap,
        }
        artifacts = {
            f"corpus {number}": item
            for number, item in enumerate(items, 1)
            if isinstance(item, Artifact)
        }
        hashes = [item.sha256 for item in items if isinstance(item, InputFile)]
        recipe = Recipe("prepare", REVISION, "dataset", task, options, artifacts, hashes)
        dataset = publish(recipe, output, write)
    _report_corpora(dataset.manifest.details)
    for direction in reading.directions:
        if list(direction) not in dataset.manifest.details["pairs"]:
            log.warning("--langs asks for %s, but no corpus has it", show(direction))
    _report_splits(dataset.manifest.details["splits"], missing)
    return dataset


def _write_splits(splitter: Splitter, total: int, draft: Draft) -> None:
    with ExitStack() as stack, progress("write", total) as update:
        writers = {
            split: stack.enter_context(ShardWriter(draft, split)) for split in (*SPLITS, REJECTED)
        }
        for split, batch in splitter.batches():
            writers[split].write(batch)
            done = sum(writer.rows for writer in writers.values())
            update(done, f"{done:,} pairs")


def _report_corpora(details: dict[str, Any]) -> None:
    """Made from the manifest, so that a run with no work to do says the same."""
    pairs = details["pairs"]
    for corpus in details["corpora"]:
        directions = []
        for direction, rows in corpus["rows"].items():
            if direction != show(UNKNOWN):
                languages = direction.replace("-", " -> ")
            elif pairs[0] != list(UNKNOWN):
                languages = f"taken as {' -> '.join(pairs[0])}, like the rest"
            else:
                languages = "languages unknown"
            directions.append(f"{languages}, {_count(rows, 'pair')}")
        files = " -> ".join(corpus["files"])
        log.info("%s: %s (%s)", corpus["split"], files, "; ".join(directions))
        for remark in corpus.get("remarks", ()):
            log.info("%s: %s", files, remark)
        for what, count in corpus["notes"].items():
            log.warning("%s: %s: %s", files, what, f"{count:,}")


def _report_splits(splits: dict[str, Any], missing: Sequence[str]) -> None:
    sizes = [
        f"{splits[split]['rows']:,} {split}{' (held out)' if split in missing else ''}"
        for split in SPLITS
        if split in splits
    ]
    log.info("pairs: %s", ", ".join(sizes))
    if lacking := [split for split in missing if split not in splits]:
        log.warning("too few distinct sources to hold out a %s split", " or ".join(lacking))
    if rejected := splits.get(REJECTED):
        alarming = rejected["rows"] > _ALARMING_SHARE * (rejected["rows"] + splits["train"]["rows"])
        log.log(
            logging.WARNING if alarming else logging.INFO,
            "dropped %s from training: %s",
            _count(rejected["rows"], "pair"),
            _dropped(rejected["reasons"]),
        )
    if duplicates := splits.get("train", {}).get("duplicates"):
        log.info("train has %s; --drop-duplicates drops them", _count(duplicates, "duplicate pair"))
    for split in ("valid", "test"):
        if overlap := splits.get(split, {}).get("in_train"):
            log.warning(
                "%s of %s also in train; --drop-overlap drops them from train",
                f"{overlap:,}",
                _count(splits[split]["rows"], f"{split} source"),
            )


def _dropped(reasons: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} {reason}" + (f" (see {_REMEDIES[reason]})" if reason in _REMEDIES else "")
        for reason, count in reasons.items()
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
