"""`prepare`: raw corpora in, a dataset of train, valid and test splits out."""

import codecs
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from s2s.corpora.cleaning import MAX_LENGTH, MAX_RATIO, Limits, percent_limit
from s2s.corpora.languages import parse_directions
from s2s.corpora.rows import Reading
from s2s.errors import S2SError
from s2s.schema import AUDIO, BY_INPUT, SPLITS, TaskSchema, schema_of
from s2s.stages.prepare_text import TextJob
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import Paths, list_paths

_LABELLED = ("classify", "tag")


def prepare(
    task: str,
    *,
    train: Paths = (),
    valid: Paths = (),
    test: Paths = (),
    input: str | None = None,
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
    >>> dataset = prepare("classify", train="reviews.csv")
    """
    kinds = [schema_of(task).input, *(kind for name, kind in BY_INPUT if name == task)]
    if input not in (None, *kinds):
        raise S2SError(f"--input {input}: {task} reads {' or '.join(kinds)}")
    paths = dict(zip(SPLITS, map(list_paths, (train, valid, test)), strict=True))
    if not any(paths.values()):
        raise S2SError("nothing to read; give --train, or --test alone for an evaluation set")
    if held_out is not None and held_out < 0:
        raise S2SError(f"--held-out {held_out}: give a number of rows, or 0 for none")
    with suppress(LookupError):  # The line reader explains an unknown one.
        encoding = codecs.lookup(encoding).name
    reading = Reading(encoding, tuple(columns), parse_directions(langs))
    of_audio = {"audio": audio, "names": names, "channel": channel, "max_rejected": max_rejected}
    of_audio["allow_commands"] = allow_commands or None
    with ExitStack() as stack:
        opened = None
        if task in _LABELLED:
            from s2s.corpora.speech.inputs import open_inputs

            opened = stack.enter_context(open_inputs([it for own in paths.values() for it in own]))
        if opened and len(kinds) > 1 and input is None:
            from s2s.corpora.labelled.kinds import kind_of

            hears = any(value is not None for value in of_audio.values())
            input = AUDIO if hears else kind_of(list(opened.values()), format, encoding)
        schema = schema_of(task, input)
        if AUDIO in schema.columns:
            from s2s.corpora.speech.assembling import Choices
            from s2s.stages.prepare_audio import prepare_audio

            _refuse_given(task, langs=langs or None, max_length=max_length, max_ratio=max_ratio)
            limit = percent_limit(max_rejected)
            choices = Choices(channel, limit, held_out, drop_duplicates, drop_overlap)
            return prepare_audio(
                task, paths, format, reading, audio, names, allow_commands, choices, output, opened
            )
        _refuse_given(f"{task} on text" if len(kinds) > 1 else task, **of_audio)
        _refuse_unused(task, schema, reading, max_ratio)
        limits = Limits(
            # Other tasks' models read long text in windows.
            MAX_LENGTH * bool(schema.languages) if max_length is None else max_length,
            float(MAX_RATIO * (not opened) if max_ratio is None else max_ratio),
        )
        job = TextJob(
            task, schema, paths, format, reading, limits, held_out, drop_duplicates, drop_overlap,
            output,
        )  # fmt: skip
        return job.of_labelled(opened) if opened else job.of_files()


def _refuse_given(task: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise S2SError(f"--{name.replace('_', '-')} does not apply to {task}; leave it out")


def _refuse_unused(task: str, schema: TaskSchema, reading: Reading, ratio: float | None) -> None:
    if reading.directions and not schema.languages:
        raise S2SError(f"--langs is for pairs, which {task} has none of; --columns picks a side")
    if not schema.languages and ratio is not None:
        raise S2SError(f"--max-ratio is for pairs, which {task} has none of")
    if schema.continuous and len(reading.columns) > 1:
        raise S2SError(f"--columns {' '.join(reading.columns)}: {task} reads one column")
