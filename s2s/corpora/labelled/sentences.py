"""Sentences with a tag for each word: CoNLL, and JSONL with a list of each."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from s2s.corpora.columns import column_key, first_of, metadata_places, place_of
from s2s.corpora.jsonl import as_cell, parse_record
from s2s.corpora.labelled import conll
from s2s.corpora.labelled.texts import Expected
from s2s.corpora.rows import Reading, Row
from s2s.corpora.tables import shown
from s2s.errors import S2SError
from s2s.schema import TAGS, TEXT
from s2s.store.inputs import InputFile
from s2s.text.entities import OUTSIDE, is_prefixed

_WORDS = ("tokens", "words", "chars", "characters", TEXT, "sentence")
_TAGS = (TAGS, "ner_tags", "ner", "labels", "label", "upos", "pos_tags")
_UNBROKEN_WORDS = 2000
_SAMPLED_LINES = 1000


def tagged_row(words: Sequence[str], tags: Sequence[str], reading: Reading) -> Row:
    if changed := sum(len(word.split()) != 1 for word in words):
        reading.note(f"words whose white space is read as {conll.SPACE}", changed)
    return {TEXT: conll.as_text(words), TAGS: " ".join(tags)}


def read_conll(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    for words, tags in conll.read_sentences(file, reading):
        if len(words) > _UNBROKEN_WORDS:
            reading.note(f"sentences of over {_UNBROKEN_WORDS:,} words; a blank line ends one")
        yield tagged_row(words, tags, reading)


def read_text(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    sentences = filter(None, map(str.split, file.lines(reading.encoding)))
    return (tagged_row(words, (), reading) for words in sentences)


def read_jsonl(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    for number, line in enumerate(file.lines(reading.encoding), 1):
        if line.strip():
            where = f"{file.name}:{number}"
            yield _row_in(parse_record(line, where), where, expected, reading)


def detect(file: InputFile, expected: Expected, reading: Reading) -> str:
    """Plain sentences are only for `--test`, where CoNLL shows itself by its tags or its shape."""
    sample = "\n".join(islice(file.lines(reading.encoding), _SAMPLED_LINES)).strip()
    if sample.startswith('{"'):
        return "jsonl"
    if expected.required or reading.columns:
        return "conll"
    lines = [line.split() for line in sample.split("\n")]
    filled = [cells for cells in lines if cells and not cells[0].startswith("#")]
    tagged = sum(len(cells) > 1 and any(map(_is_tag, cells)) for cells in filled)
    even = len(set(map(len, filled))) == 1 and (not all(lines) or "\t" in sample)
    return "conll" if even or 2 * tagged > len(filled) else "text"


def _is_tag(cell: str) -> bool:
    """`I` alone is more often a word."""
    return cell == OUTSIDE or (len(cell) > 2 and is_prefixed(cell))


def _row_in(record: dict[str, Any], where: str, expected: Expected, reading: Reading) -> Row:
    keys, values = list(map(column_key, record)), list(record.values())
    places = [first_of(_WORDS, keys), first_of(_TAGS, keys)]
    places[: len(reading.columns)] = [place_of(name, keys) for name in reading.columns]
    if places[0] is None or (places[1] is None and expected.required):
        raise S2SError(
            f"{where}: found no {' and '.join(reading.columns or ('tokens', TAGS))} among "
            f"{shown(list(record))}; name the two with --columns"
        )
    given, tags = (None if place is None else values[place] for place in places)
    words, tags = _strings(given, "words", where), _strings(tags, TAGS, where)
    if isinstance(given, str) and len(words) != len(tags) == len(given):
        words = list(given)  # Chinese is tagged by the character.
    if tags and len(tags) != len(words):
        raise S2SError(f"{where}: {len(words)} words and {len(tags)} tags; give each word a tag")
    if unfit := [tag for tag in tags if tag.split() != [tag]]:
        raise S2SError(f"{where}: {unfit[0]!r} is not a tag, which is one word")
    metadata = metadata_places(keys, set(places), own=(TEXT, TAGS))
    return tagged_row(words, tags, reading) | {n: as_cell(values[at]) for n, at in metadata.items()}


def _strings(value: Any, what: str, where: str) -> list[str]:
    if value is None or isinstance(value, str):
        return (value or "").split()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    names = "; numbers do not say where an entity starts, so write names such as B-PER"
    raise S2SError(f"{where}: the {what} must be a list of strings{names * (what == TAGS)}")
