"""Listed utterances to a dataset: check them, fetch their audio, and split them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from s2s.corpora.cleaning import Limits, check_rejected, kind_of
from s2s.corpora.languages import UNKNOWN
from s2s.corpora.speech.fetching import Parked, Shelf
from s2s.corpora.speech.formats import Corpus, as_text
from s2s.corpora.speech.held_out import hold_out, hold_out_texts
from s2s.corpora.speech.listing import FILE, START, UTTERANCE, Utterance
from s2s.corpora.speech.patterns import BAD_NAME
from s2s.corpora.speech.stores import Store
from s2s.corpora.splitting import Splitter
from s2s.corpora.survey import REASON, Origin, Survey, check_metadata
from s2s.errors import S2SError
from s2s.schema import (
    AUDIO,
    CORPUS,
    DURATION,
    ID,
    LABEL,
    SAMPLE_RATES,
    SPEAKER,
    SPLITS,
    TEXT,
    TaskSchema,
)
from s2s.store.publish import Draft
from s2s.store.spool import Spool

_BATCH_ROWS = 8192
_STATED_SLACK_SECONDS = 1.0
_LAYOUTS = {
    TEXT: "x.txt beside each x.wav, or name a table and its --columns",
    LABEL: "a folder for each class; or a table and its --columns; "
    "or for files such as 7_ann_0.wav, --names '{label}_{speaker}_{take}'",
}
_TYPES = {AUDIO: pa.large_binary(), DURATION: pa.float64()}


@dataclass(frozen=True)
class Choices:
    """The options that act once the corpora are listed."""

    channel: int | None
    max_rejected: float
    held_out: int | None
    drop_duplicates: bool
    drop_overlap: bool


def digest_of(corpora: Sequence[Corpus]) -> str:
    """Of all that was listed, and of the content of its audio."""
    digest = hashlib.sha256()
    keys: dict[Store, dict[str, int]] = defaultdict(dict)
    for corpus in corpora:
        digest.update(json.dumps([corpus.split, corpus.name, corpus.reading.notes]).encode())
        for it in corpus.utterances:
            said = [it.file, it.reference, it.speaker, it.name, it.cut, it.fault, it.metadata]
            digest.update(json.dumps([*said, it.stated_seconds]).encode())
            if it.audio:  # One name may mean another file in each corpus.
                own = keys[it.audio[0]]
                place = [list(keys).index(it.audio[0]), own.setdefault(it.audio[1], len(own))]
                digest.update(json.dumps(place).encode())
    for store, own in keys.items():
        digest.update(store.digest(list(own)).encode())
    return digest.hexdigest()


def assemble(
    corpora: Sequence[Corpus], schema: TaskSchema, choices: Choices, voice: bool, draft: Draft
) -> None:
    """Until the last moment, a hash stands in for each row's audio. A `voice` is to say it."""
    for corpus in corpora:
        _settle(corpus, corpora, schema, choices.channel)
        _check(corpus, [(it, it.fault) for it in corpus.utterances], choices)
    given = {corpus.split for corpus in corpora}
    missing = [
        it for it in SPLITS if "train" in given and it not in given and choices.held_out != 0
    ]
    with closing(Shelf(draft.folder)) as shelf, Spool(draft.folder) as spool:
        shelf.fetch(it for corpus in corpora for it in corpus.utterances)
        tables = [_table(corpus, shelf, schema, choices) for corpus in corpora]
        survey = Survey(schema, spool, Limits(0, 0), candidates=1)
        fit = [table.filter(pc.equal(table[REASON], "")) for table in tables]
        train = [it for it, corpus in zip(fit, corpora, strict=True) if corpus.split == "train"]
        held = None
        if missing and sum(map(len, train)) and voice:
            rows = pa.concat_tables(it.select([AUDIO, SPEAKER, TEXT]) for it in train)
            held = hold_out_texts(rows, missing, choices.held_out)
        elif missing and sum(map(len, train)):
            held = hold_out(*_to_hold_out(train, schema), missing, choices.held_out)
        done = 0
        for corpus, table in zip(corpora, fit, strict=True):
            survey.note_columns(table.drop_columns(REASON).schema.names)
            for batch in table.drop_columns(REASON).to_batches(_BATCH_ROWS):
                units = None
                if held and corpus.split == "train":
                    units, done = held.units[done : done + len(batch)], done + len(batch)
                survey.take(Origin(corpus.split, [corpus.file]), batch, units)
        splits = held.splits if held else {}
        splitter = Splitter(survey, splits, UNKNOWN, choices.drop_duplicates, choices.drop_overlap)
        rejected = (it.filter(pc.not_equal(it[REASON], "")) for it in tables)
        splitter.write(draft, (b for it in rejected for b in it.to_batches()), shelf.filled)
        clips = (clip for c in corpora for it in c.utterances for clip in shelf.clips(it))
        rates = sorted({clip.rate for clip in clips if isinstance(clip, Parked)})
    records = [_record(corpus, len(table)) for corpus, table in zip(corpora, tables, strict=True)]
    draft.details = splitter.details() | {"corpora": records, SAMPLE_RATES: rates}
    if held:
        draft.details["held_out_by"] = held.by
    if lost := sorted(given - draft.details["splits"].keys()):
        file = next(corpus.file for corpus in corpora if corpus.split == lost[0])
        raise S2SError(f"{file}: no {schema.unit} is left for {lost[0]}; all were rejected")


def _settle(
    corpus: Corpus, every: Sequence[Corpus], schema: TaskSchema, channel: int | None
) -> None:
    """Only a test set may lack references, and then all of it must."""
    what = "label" if schema.reference == LABEL else "transcript"
    if bare := _is_bare(corpus):
        others = [it for it in every if it.split == corpus.split and not _is_bare(it)]
        if corpus.split != "test" or others:
            raise S2SError(
                f"{corpus.file}: has no {what}s, so it can only be a --test set of its own\n"
                f"give {_LAYOUTS[schema.reference]}"
            )
        corpus.reading.note(f"{schema.unit}s with no {what}, to decode but not to score", bare)
    for it in corpus.utterances:
        if it.cut.channel is None and channel is not None:
            it.cut = it.cut._replace(channel=channel)
        if it.reference and schema.reference == LABEL:
            it.reference = it.reference.strip()
        # Nothing may have been said in a test clip, but one with no text teaches nothing.
        needed = corpus.split == "train" or schema.reference == LABEL
        if not bare and (it.reference is None or (needed and not it.reference.strip())):
            it.fault = it.fault or f"no {schema.reference}"


def _is_bare(corpus: Corpus) -> int:
    """Its size, if none of it has a reference."""
    return len(corpus.utterances) * all(
        it.reference is None and kind_of(it.fault) != BAD_NAME for it in corpus.utterances
    )


def _check(corpus: Corpus, rows: Sequence[tuple[Utterance, Any]], choices: Choices) -> None:
    faults = [
        (it.file or it.name or f"row {number}", fault)
        for number, (it, fault) in enumerate(rows, 1)
        if fault and isinstance(fault, str)
    ]
    check_rejected(corpus.file, faults, len(rows), choices.max_rejected)


def _table(corpus: Corpus, shelf: Shelf, schema: TaskSchema, choices: Choices) -> pa.Table:
    """Every row, with the reason if it is rejected."""
    rows = [(it, clip) for it in corpus.utterances for clip in shelf.clips(it)]
    _check(corpus, rows, choices)
    metadata = dict.fromkeys(name for it in corpus.utterances for name in it.metadata or ())
    check_metadata(metadata, corpus.file)
    clips = [clip if isinstance(clip, Parked) else Parked(b"", 0.0, 0) for _, clip in rows]
    columns: dict[str, list[Any]] = {
        ID: [f"{corpus.name}:{number}" for number in range(1, len(rows) + 1)],
        CORPUS: [corpus.name] * len(rows),
        AUDIO: [clip.digest for clip in clips],
        DURATION: [clip.seconds for clip in clips],
        schema.reference: [as_text(it.reference or "") for it, _ in rows],
        SPEAKER: [as_text(it.speaker) for it, _ in rows],
        FILE: [as_text(it.file) for it, _ in rows],
    }
    if any(it.name for it, _ in rows):
        columns[UTTERANCE] = [as_text(it.name) for it, _ in rows]
    if any(it.cut.start for it, _ in rows):
        columns[START] = [str(it.cut.start) for it, _ in rows]
    columns |= {name: [(it.metadata or {}).get(name, "") for it, _ in rows] for name in metadata}
    columns[REASON] = [clip if isinstance(clip, str) else "" for _, clip in rows]
    _note(corpus, rows)
    return pa.table({k: pa.array(v, _TYPES.get(k, pa.string())) for k, v in columns.items()})


def _note(corpus: Corpus, rows: Iterable[tuple[Utterance, Parked | str]]) -> None:
    rejected = defaultdict(list)
    for it, clip in rows:
        if isinstance(clip, str):
            rejected[kind_of(clip)].append(as_text(it.name or it.file))
        elif abs((it.stated_seconds or clip.seconds) - clip.seconds) > _STATED_SLACK_SECONDS:
            corpus.reading.note("files taken whole, though the list gives another duration")
    for reason, names in rejected.items():
        corpus.reading.note_names(f"rejected as {reason}".replace("as no ", "for no "), names)


def _to_hold_out(train: Sequence[pa.Table], schema: TaskSchema) -> tuple[pa.Table, list[str]]:
    columns = [AUDIO, SPEAKER, *[LABEL] * (schema.reference == LABEL)]
    files = [name for table in train for name in table[FILE].to_pylist()]
    return pa.concat_tables(table.select(columns) for table in train), files


def _record(corpus: Corpus, rows: int) -> dict[str, Any]:
    said = {"notes": corpus.reading.notes, "remarks": corpus.reading.remarks}
    own = {"name": corpus.name, "split": corpus.split, "format": corpus.format}
    return own | {"files": [corpus.file], "rows": rows} | said
