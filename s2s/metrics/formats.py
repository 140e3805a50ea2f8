"""Hypotheses and references in files: plain lines, Kaldi's `id text`, NIST's trn, JSONL, CoNLL."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Any

from s2s.corpora.jsonl import parse_record
from s2s.errors import S2SError, unknown_name
from s2s.metrics.likelihood import Likelihood
from s2s.metrics.segments import Segment, Segments, check_context, column_values
from s2s.metrics.tag_files import CONLL_SUFFIXES, is_conll, read_conll
from s2s.schema import AUDIO, DURATION, ERROR, LABEL, LOG_PROB, TOKEN_COUNT
from s2s.store.inputs import InputFile
from s2s.text.entities import is_prefixed

FORMATS = ("lines", "kaldi", "trn", "jsonl", "conll")

# JSONL fields, in order of preference. Beside a field for the output, `text` is the reference.
_OUTPUTS = ("output", "hypothesis", "hyp", "prediction", "pred_text", "text")
_REFERENCES = ("reference", "references", "ref", "target", "text", LABEL)
_TAGS = ("tags", "ner_tags")
_IDS = ("id", "utt_id")
_AUDIO = "audio_filepath"
_INPUTS = ("source", _AUDIO)
_OF_SPEECH = (_AUDIO, AUDIO, DURATION)

_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".trn": "trn"}
_SUFFIXES |= dict.fromkeys(CONLL_SUFFIXES, "conll")
# Read as lines, these would have their markup or their other columns scored.
_STRUCTURED = (".tsv", ".tab", ".csv", ".tmx", ".sgm", ".sgml", ".xml", ".ctm", ".stm", ".srt")

_ID_AND_TEXT = {
    "trn": re.compile(r"(?P<text>.*)\((?P<id>[^\s()]+)\)\s*", re.DOTALL),
    "kaldi": re.compile(r"\s*(?P<id>\S+)\s*(?P<text>.*)", re.DOTALL),
}
_LIKE_AN_ID = re.compile(r"(?=.*[\d_])[\w./:@#+=-]+(?<![.:])", re.ASCII)
_SAMPLE_LINES = 200


def read_file(
    file: InputFile,
    encoding: str,
    format: str | None = None,
    *,
    as_references: bool = False,
    columns: Collection[str] = (),
) -> Segments:
    """With no `format`, the suffix or the first lines decide."""
    if format and format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    suffix = file.plain_name.suffix.lower()
    sample = list(islice(filter(str.strip, file.lines(encoding)), _SAMPLE_LINES))
    stated = format or _SUFFIXES.get(suffix)
    if stated == "conll" or (not stated and is_conll(sample)):
        return read_conll(file, encoding, as_references)
    if not format and suffix in _STRUCTURED:
        raise S2SError(
            f"{file.name}: score reads plain lines, Kaldi text, trn and JSONL, not {suffix} files; "
            "extract the text, or give --ref the dataset that `s2s prepare --test` makes of it"
        )
    format = stated or _guess(sample)
    # A blank line is an empty row only where rows have nothing else to them.
    rows = sum(1 for line in file.lines(encoding) if format == "lines" or line.strip())
    if not rows:
        raise S2SError(f"{file.name}: is empty, so there are no rows to score")
    if format == "jsonl":
        return _records(file, encoding, rows, as_references, columns)

    def read() -> Iterator[Segment]:
        if format == "lines":
            return (Segment(line, (line,) * as_references) for line in file.lines(encoding))
        found = (_split(line, format, where) for where, line in _filled_lines(file, encoding))
        return (Segment(text, (text,) * as_references, id_) for id_, text in found)

    keyed = format != "lines"
    guessed = keyed and not stated
    return Segments(
        file.name, rows, read, keyed, int(as_references), format=format, guessed=guessed, file=file
    )


def _guess(sample: Sequence[str]) -> str:
    """Most lines must have an id, with a digit or `_`. The join then tests the guess."""
    if sample and sample[0].lstrip().startswith("{"):
        try:
            if json.loads(sample[0]).keys() & {*_OUTPUTS, *_REFERENCES, *_TAGS, *_IDS}:
                return "jsonl"
        except (ValueError, RecursionError):
            pass
    for format, pattern in _ID_AND_TEXT.items():
        found = [match for line in sample if (match := pattern.fullmatch(line))]
        like_ids = [match["id"] for match in found if _LIKE_AN_ID.fullmatch(match["id"])]
        if (
            len(like_ids) >= 0.8 * len(sample)
            and len(set(like_ids)) >= max(2, 0.6 * len(sample))
            and any(match["text"].strip() for match in found)
            and not _are_quantities(set(like_ids))
        ):
            return format
    return "lines"


def _are_quantities(ids: Collection[str]) -> bool:
    """Bare numbers are taken for ids only if they count rows, or are padded with zeros."""
    if not all(id_.isdigit() and len(id_) < 20 for id_ in ids):
        return False
    padded = any(id_[0] == "0" and id_[1:] for id_ in ids)
    return not padded and (len(ids) <= 10 or max(map(int, ids)) > len(ids))


def _filled_lines(file: InputFile, encoding: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(file.lines(encoding), 1):
        if line.strip():
            if "\r" in line.strip():
                raise S2SError(f"{file.name}:{number}: lines must end with LF or CRLF, not CR")
            yield f"{file.name}:{number}", line


def _split(line: str, format: str, where: str) -> tuple[str, str]:
    if not (match := _ID_AND_TEXT[format].fullmatch(line)):
        raise S2SError(f"{where}: a line of a trn file ends with its id in brackets, as in (utt-1)")
    return match["id"], match["text"].strip()


def _records(
    file: InputFile, encoding: str, rows: int, as_references: bool, columns: Collection[str]
) -> Segments:
    """The first record settles which fields are used, and every record must have them."""
    start, line = next(_filled_lines(file, encoding))
    first = parse_record(line, start)

    def field(names: Sequence[str], taken: str | None = None) -> str | None:
        return next((name for name in names if name in first and name != taken), None)

    output = None if as_references else field(_OUTPUTS)
    scored = output == "text" and LOG_PROB in first and field([TOKEN_COUNT, "context"])
    context = check_context(first.get("context"), start) if scored else None
    reference = "text" if context else field(_REFERENCES, output)
    if tags := field(_TAGS) if _are_tags(first) else None:
        alone = not as_references and output in (None, "text")
        output, reference = (tags, None) if alone else (output, tags)
    elif reference == "text" and LABEL in first and not (context or field(_OF_SPEECH)):
        reference = LABEL  # The text is what a classifier read.
    if not (reference if as_references else output):
        names = ", ".join(_REFERENCES if as_references else _OUTPUTS)
        raise S2SError(
            f"{start}: has none of the fields {names}; rename one (earlier scores are compared "
            "by writing them with --save-baseline, and giving that file to --baseline)"
        )
    id_, input_ = field(_IDS), field(_INPUTS)
    task = "asr" if field(_OF_SPEECH) and not field(["source"]) and not context else None
    task = "classify" if reference == LABEL or field(["probabilities"]) else task
    task = "tag" if tags else task
    listed = reference and not tags and isinstance(first[reference], list)
    count = len(first[reference or ""]) if listed else 1

    def segment(record: dict[str, Any], where: str) -> Segment:
        def get(name: str, valid: Callable[[Any], bool], what: str) -> Any:
            if not valid(record.get(name)):
                raise S2SError(f"{where}: {name!r} must be {what}, in every row")
            return record[name]

        def are_references(value: Any) -> bool:
            return [type(text) for text in _listed(value)] == [str] * max(count, 1)

        for name in (output, reference) if task == "classify" else ():
            if name and type(record.get(name)) is int:  # Labels are names, whatever they look like.
                record[name] = str(record[name])
        for name in (output, reference) if tags else ():
            if name and {type(tag) for tag in _listed(record.get(name))} <= {str}:
                record[name] = " ".join(_listed(record[name]))
        if context:
            get("context", lambda value: value == context, repr(context))
        wanted = f"a list of {count} strings" if count > 1 else "a string"
        return Segment(
            get(output, lambda value: type(value) is str, "a string") if output else "",
            _listed(get(reference, are_references, wanted)) if reference else (),
            str(get(id_, lambda value: type(value) in (str, int), "a string")) if id_ else None,
            record[input_] if input_ and type(record.get(input_)) is str else None,
            column_values(record, columns),
            str(record[ERROR]) if task and output and record.get(ERROR) else None,
            likelihood=Likelihood.of(record, where) if context else None,
        )

    def read() -> Iterator[Segment]:
        for where, line in _filled_lines(file, encoding):
            yield segment(parse_record(line, where), where)

    known = {*_REFERENCES, *_IDS, *_INPUTS, *columns}
    others = [k for k, v in first.items() if k not in known and not isinstance(v, int | float)]
    return Segments(
        file.name,
        rows,
        read,
        keyed=bool(id_),
        references=count if reference else 0,
        columns=list(first),
        context=context,
        format="jsonl",
        file=file,
        inputs_are_paths=input_ == _AUDIO,
        other_texts=others if output == "text" and not context else (),
        task=task,
    )


def _are_tags(record: dict[str, Any]) -> bool:
    """A field `tags` may also be a text's keywords."""
    given = next(filter(None, map(record.get, _TAGS)), "")
    tags = given.split() if isinstance(given, str) else _listed(given)
    if not tags or not all(isinstance(tag, str) for tag in tags):
        return False
    return all(map(is_prefixed, tags)) or len(tags) == len(_listed(record.get("tokens", [])))


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else (value,)
