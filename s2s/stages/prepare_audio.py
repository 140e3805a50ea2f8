"""`prepare` for the tasks whose rows hold audio."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from s2s.corpora.report import report_corpora, report_splits
from s2s.corpora.rows import Reading
from s2s.corpora.speech.assembling import Choices, assemble, digest_of
from s2s.corpora.speech.formats import Corpus, read_corpora
from s2s.corpora.speech.held_out import BY_SPEAKER
from s2s.corpora.speech.inputs import Input, InTar, open_inputs, place_of
from s2s.corpora.speech.listing import Request
from s2s.corpora.speech.patterns import NamePattern
from s2s.corpora.speech.stores import Place
from s2s.errors import S2SError
from s2s.schema import AUDIO, LABEL, SPLITS, TaskSchema, schema_of
from s2s.store.artifact import Artifact, PathLike
from s2s.store.publish import Recipe, publish
from s2s.store.shards import read_table

log = logging.getLogger(__name__)

REVISION = 1
_LABELS_SHOWN = 12


def prepare_audio(
    task: str,
    paths: Mapping[str, Sequence[str]],
    format: str | None,
    reading: Reading,
    audio: PathLike | None,
    names: str | None,
    allow_commands: bool,
    choices: Choices,
    output: PathLike | None,
    opened: Mapping[str, Input] | None = None,
) -> Artifact:
    """`opened` has the inputs of `paths`, if the caller holds them: a pipe opens only once."""
    voice = task == "tts"  # Its corpora are those of recognition, read as such.
    schema = schema_of("asr" if voice else task, AUDIO)
    roots = [] if audio is None else [os.fspath(audio)]
    if choices.channel is not None and choices.channel < 0:
        raise S2SError(f"--channel {choices.channel}: channels are counted from 0")
    if len(reading.columns) > 3 or len(set(reading.columns)) < len(reading.columns):
        raise S2SError(f"--columns: give the audio, then the {schema.reference}, then the speaker")
    amend = None if names is None else NamePattern(names, schema.reference).apply
    given = [] if opened else [path for split in SPLITS for path in paths[split]]
    with open_inputs([*given, *roots]) as found:
        found |= opened or {}
        inputs = {split: [found[path] for path in paths[split]] for split in SPLITS}

        @cache
        def corpora() -> list[Corpus]:
            root = _folder(found[roots[0]]) if roots else None
            request = Request(schema, reading, root, allow_commands, amend)
            return read_corpora(inputs, format, request)

        options = asdict(choices) | {"format": format, "columns": list(reading.columns)}
        options |= {"encoding": reading.encoding, "allow_commands": allow_commands}
        options |= {"names": names} if names else {}
        items = [item for split in SPLITS for item in inputs[split]]
        tars = [item for item in items if isinstance(item, InTar)]
        if len(tars) == len(items) and not (roots or allow_commands):  # They hold all there is.
            options |= {split: [Path(path).name for path in paths[split]] for split in SPLITS}
            hashes = [tar.archive.digest(()) + tar.part for tar in tars]
        else:
            hashes = [digest_of(corpora())]
        artifacts = {
            f"corpus {number}": item
            for number, item in enumerate(items, 1)
            if isinstance(item, Artifact)
        }
        recipe = Recipe("prepare", REVISION, "dataset", task, options, artifacts, hashes)
        dataset = publish(
            recipe, output, lambda draft: assemble(corpora(), schema, choices, voice, draft)
        )
    _report(dataset.manifest.details, schema, voice)
    if schema.reference == LABEL and paths["train"]:
        labels = sorted(read_table(dataset, "train", [LABEL])[LABEL].unique().to_pylist())
        shown = [*map(repr, labels[:_LABELS_SHOWN]), *["..."] * (len(labels) > _LABELS_SHOWN)]
        log.info("labels in train (%s): %s", f"{len(labels):,}", " ".join(shown))
    return dataset


def _folder(item: Input) -> Place:
    if isinstance(item, Artifact) or (place := place_of(item)).is_file():
        raise S2SError("--audio takes a folder or a tar")
    return place


def _report(details: dict[str, Any], schema: TaskSchema, voice: bool) -> None:
    splits, by = details["splits"], details.get("held_out_by")
    if voice:  # It is meant to have heard its speakers.
        splits = {name: own | {"speakers_in_train": 0} for name, own in splits.items()}
    given = {corpus["split"] for corpus in details["corpora"]}
    missing = [split for split in SPLITS if by and split not in given]
    report_corpora(details, schema)
    report_splits(splits, schema, missing)
    held = " and ".join(split for split in missing if split in splits)
    if held and voice:
        log.info("%s: held out by %s, and every speaker stays in train", held, by)
    elif held and by == BY_SPEAKER:
        log.info("whole speakers are held out for %s", held)
    elif held and splits["train"]["speakers"]:
        log.warning(
            "%s: held out by %s, since a whole speaker is too much to give up; "
            "scores there are for voices that training has heard", held, by,
        )  # fmt: skip
    elif held:
        log.info("%s: held out by %s, since no speakers are named", held, by)
