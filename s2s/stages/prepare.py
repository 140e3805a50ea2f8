"""`prepare`: raw corpora in, a dataset of train, valid and test splits out."""

import codecs
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from s2s.corpora.cleaning import MAX_LENGTH, MAX_RATIO, Limits, percent_limit
from s2s.corpora.formats import find_corpora
from s2s.corpora.hashes import HELD_OUT_ROWS
from s2s.corpora.languages import parse_directions, show
from s2s.corpora.report import report_corpora, report_splits, why_dropped
from s2s.corpora.rows import Reading
from s2s.corpora.splitting import REJECTED, Splitter
from s2s.corpora.survey import Survey
from s2s.errors import S2SError
from s2s.schema import AUDIO, SPLITS, TaskSchema, schema_of
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, Paths, gather_inputs, list_paths
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.spool import Spool

log = logging.getLogger(__name__)

REVISION = 3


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
    max_length: int | None = None,
    max_ratio: float | None = None,
    held_out: int | None = None,
    drop_duplicates: bool = False,
    drop_overlap: bool = False,
    audio: PathLike | None = None,
    names: str | None = None,
    channel: int | None = None,
    max_rejected: float | None = None,
    allow_commands: bool = False,
    output: PathLike | None = None,
) -> Artifact:
    """Read files, pipes, URLs or artifacts into a dataset. The options are the command's.

    >>> dataset = prepare("translate", train=["train.en", "train.de"], test="test.tsv")
    >>> dataset = prepare("lm", train="train.txt")
    >>> dataset = prepare("asr", train="an4.tar")
    """
    schema = schema_of(task)
    paths = dict(zip(SPLITS, map(list_paths, (train, valid, test)), strict=True))
    if not any(paths.values()):
        raise S2SError("nothing to read; give --train, or --test alone for an evaluation set")
    if held_out is not None and held_out < 0:
        raise S2SError(f"--held-out {held_out}: give a number of rows, or 0 for none")
    with suppress(LookupError):  # The line reader explains an unknown one.
        encoding = codecs.lookup(encoding).name
    reading = Reading(encoding, tuple(columns), parse_directions(langs))
    if AUDIO in schema.columns:
        from s2s.corpora.speech.assembling import Choices
        from s2s.stages.prepare_audio import prepare_audio

        _refuse_given(task, langs=langs or None, max_length=max_length, max_ratio=max_ratio)
        limit = percent_limit(max_rejected)
        choices = Choices(channel, limit, held_out, drop_duplicates, drop_overlap)
        return prepare_audio(
            task, paths, format, reading, audio, names, allow_commands, choices, output
        )
    _refuse_given(task, audio=audio, names=names, channel=channel, max_rejected=max_rejected)
    _refuse_given(task, allow_commands=allow_commands or None)
    _refuse_unused(task, schema, reading, max_ratio)
    if max_length is None:  # Running text is cut into windows, so no line is too long for it.
        max_length = 0 if schema.continuous else MAX_LENGTH
    limits = Limits(max_length, float(MAX_RATIO if max_ratio is None else max_ratio))
    missing = [split for split in SPLITS if paths["train"] and not paths[split] and held_out != 0]

    def write(draft: Draft) -> None:
        with Spool(draft.folder) as spool:
            survey = Survey(schema, spool, limits, len(SPLITS) * (held_out or HELD_OUT_ROWS))
            for corpus in corpora:
                survey.read(corpus)
            direction = survey.settle_directions(asked=bool(reading.directions))
            held = survey.hold_out(missing, held_out)
            splitter = Splitter(survey, held, direction, drop_duplicates, drop_overlap)
            splitter.write(draft)
        draft.details = splitter.details() | {"corpora": survey.corpora}
        if paths["train"] and "train" not in draft.details["splits"]:
            dropped = why_dropped(draft.details["splits"][REJECTED]["reasons"])
            files = " ".join(corpora[0].files)
            raise S2SError(f"{files}: no training {schema.unit} is left: {dropped}")

    with gather_inputs([path for split in SPLITS for path in paths[split]]) as found:
        inputs = {split: [found[path] for path in paths[split]] for split in SPLITS}
        corpora = find_corpora(task, inputs, format, reading)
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
    report_corpora(dataset.manifest.details, schema)
    for direction in reading.directions:
        if list(direction) not in dataset.manifest.details["pairs"]:
            log.warning("--langs asks for %s, but no corpus has it", show(direction))
    if schema.languages:
        _warn_of_unturned(dataset.manifest.details, asked=bool(reading.directions))
    report_splits(dataset.manifest.details["splits"], schema, missing)
    return dataset


def _refuse_given(task: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise S2SError(f"--{name.replace('_', '-')} does not apply to {task}; leave it out")


def _refuse_unused(task: str, schema: TaskSchema, reading: Reading, ratio: float | None) -> None:
    if reading.directions and not schema.languages:
        raise S2SError(f"--langs is for pairs, which {task} has none of; --columns picks a side")
    if len(schema.texts) == 1 and ratio is not None:
        raise S2SError(f"--max-ratio is for pairs, which {task} has none of")
    if len(schema.texts) == 1 and len(reading.columns) > 1:
        raise S2SError(f"--columns {' '.join(reading.columns)}: {task} reads one column")


def _warn_of_unturned(details: dict[str, Any], asked: bool) -> None:
    """Back-translations left as they were decoded would teach the model the wrong direction."""
    real = {it for c in details["corpora"] if c["format"] != "hypotheses" for it in c["rows"]}
    for corpus in details["corpora"]:
        for direction in () if asked else corpus["rows"].keys() - real:
            if (reverse := show(direction.split("-")[::-1])) in real:
                log.warning(
                    "%s goes %s and the rest %s; for back-translation, add --langs %s",
                    corpus["files"][0], direction, reverse, reverse,
                )  # fmt: skip
