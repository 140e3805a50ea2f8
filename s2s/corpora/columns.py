"""Which column of a table, or field of a record, holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from s2s.corpora.languages import UNKNOWN, Direction, language_named, normalize
from s2s.corpora.names import SOURCE_WORDS, TARGET_WORDS
from s2s.corpora.rows import Reading, Row, directed_rows, rows_by_language
from s2s.errors import S2SError

# For each side, the names that its columns may have; the first that is present is taken.
_WORDS = ((*SOURCE_WORDS, "input", "original", "term"), (*TARGET_WORDS, "translation", "output"))
_TEXT_NAMES, _LANGUAGE_NAMES = (
    [[f"{word}{ending}" for word in words for ending in endings] for words in _WORDS]
    for endings in (
        ("", "_text", "_sentence", "_term", "text"),
        ("_lang", "_language", "lang", "language"),
    )
)
_FILLER = re.compile(r"^(text|sentence)[ _.-]|[ _.-](text|sentences?|translation)$", re.I)
_ROW_NUMBERS = ("id", "no")  # Indonesian and Norwegian too, if no other column could be.
_OWN_NAMES = ("source", "target", "source_lang", "target_lang")


class Layout(Protocol):
    """The places of a record's cells."""

    @property
    def texts(self) -> Sequence[int]:
        """Those that a record must have."""

    @property
    def width(self) -> int: ...

    def rows(self, cells: Sequence[str], reading: Reading) -> list[Row]: ...


@dataclass(frozen=True)
class PairLayout:
    sides: tuple[int, int] | None
    """The source and the target, unless they are to be chosen among `languages`."""
    direction: Direction
    direction_cells: tuple[int | None, int | None]
    """Cells that name each row's own languages."""
    languages: dict[str, int]
    metadata: dict[str, int]

    @property
    def texts(self) -> Sequence[int]:
        return self.sides or list(self.languages.values())

    @property
    def width(self) -> int:
        return max([*self.texts, *self.metadata.values(), *filter(None, self.direction_cells)]) + 1

    def rows(self, cells: Sequence[str], reading: Reading) -> list[Row]:
        if self.sides is None:
            texts = {language: cells[place] for language, place in self.languages.items()}
            rows = list(rows_by_language(texts, reading.directions, reading))
        else:
            source, target = (
                language if place is None else normalize(cells[place])
                for language, place in zip(self.direction, self.direction_cells, strict=True)
            )
            rows = directed_rows(
                cells[self.sides[0]], cells[self.sides[1]], (source, target), reading
            )
        if not self.metadata:
            return rows
        metadata = {name: cells[place] for name, place in self.metadata.items()}
        return [row | metadata for row in rows]


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def sides_named(names: Sequence[str]) -> int:
    """How many of `source` and `target`, or their short forms, are among `names`."""
    keys = set(map(column_key, names))
    return sum(not keys.isdisjoint(words) for words in (SOURCE_WORDS, TARGET_WORDS))


def find_layout(
    names: Sequence[str],
    chosen: Sequence[str],
    reading: Reading,
    where: str,
    direction: Direction = UNKNOWN,
) -> PairLayout | None:
    """The layout under the header `names`, or None if they name no source and target.

    `chosen` are the two columns that the user picked, if any; `where` is for messages; and
    `direction` is what else is known of the languages.
    """
    keys = [column_key(name) for name in names]
    languages = _language_columns(names, reading)
    if chosen:
        places = [place_of(name, keys) for name in chosen]
    else:
        places = [first_of(candidates, keys) for candidates in _TEXT_NAMES]
        if None in places and len(set(languages.values())) >= 2:
            return _layout_by_language(names, languages, reading, where)
    if len(places) != 2 or places[0] is None or places[1] is None:
        return None
    source, target = sides = (places[0], places[1])
    if source == target:
        raise S2SError(f"--columns {' '.join(chosen)}: the source and the target must differ")
    for place in sides:
        if keys.count(keys[place]) > 1 and not "".join(chosen).isdecimal():
            raise repeated(names[place], where)
    cells = [first_of(candidates, keys) for candidates in _LANGUAGE_NAMES]
    if keys[source] in _TEXT_NAMES[1] and keys[target] in _TEXT_NAMES[0]:
        cells.reverse()
    if source in languages and target in languages:
        direction = (languages[source], languages[target])
    elif source > target and chosen:
        direction = direction[::-1]
    return PairLayout(
        sides, direction, (cells[0], cells[1]), {}, metadata_places(keys, {*sides, *cells})
    )


def _layout_by_language(
    names: Sequence[str], languages: dict[int, str], reading: Reading, where: str
) -> PairLayout:
    keys = [column_key(name) for name in names]
    places = {language: place for place, language in languages.items()}
    for place, language in languages.items():
        if places[language] != place:
            raise repeated(names[place], where)
    metadata = metadata_places(keys, set(languages))
    if reading.directions:
        return PairLayout(None, UNKNOWN, (None, None), places, metadata)
    source, target, *others = places
    if others:
        raise S2SError(
            f"{where}: has columns for {', '.join(places)}; "
            f"choose among them with --langs, such as --langs {source}-{target}"
        )
    reading.remark("the direction follows the order of the columns; --langs can turn it round")
    return PairLayout(
        (places[source], places[target]), (source, target), (None, None), {}, metadata
    )


def _language_columns(names: Sequence[str], reading: Reading) -> dict[int, str]:
    named = (language_named(_FILLER.sub("", name.strip()), reading.directions) for name in names)
    languages = {place: language for place, language in enumerate(named) if language}
    asked = {language for direction in reading.directions for language in direction}
    likely = {
        place: language
        for place, language in languages.items()
        if column_key(names[place]) not in _ROW_NUMBERS or language in asked
    }
    return likely if len(likely) >= 2 else languages


def first_of(candidates: Sequence[str], keys: Sequence[str]) -> int | None:
    return next((keys.index(name) for name in candidates if name in keys), None)


def place_of(name: str, keys: Sequence[str]) -> int | None:
    if name.isdecimal():
        return int(name) - 1 if 0 < int(name) <= len(keys) else None
    return first_of([column_key(name)], keys)


def metadata_places(
    keys: Sequence[str], used: set[int | None], own: Sequence[str] = _OWN_NAMES
) -> dict[str, int]:
    """The columns that are not `used`, by names that differ from each other and from `own`."""
    metadata: dict[str, int] = {}
    for place, key in enumerate(keys):
        if place not in used:
            name = f"original_{key}" if key in own else key or "column"
            metadata[f"{name}_{place + 1}" if not key or name in metadata else name] = place
    return metadata


def repeated(name: str, where: str, example: str = "1 2") -> S2SError:
    return S2SError(
        f"{where}: more than one column is {name.strip()!r}; "
        f"choose by number, as in --columns {example}"
    )
