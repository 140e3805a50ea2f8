"""What every reader is given, and the rows that it yields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from s2s.corpora.languages import Direction, closest

Row = dict[str, str]
"""The columns of the task's schema, with "" for an unknown language; then any metadata."""


@dataclass(frozen=True)
class Reading:
    """How to read one corpus, and what its reader has to say about it."""

    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()
    directions: tuple[Direction, ...] = ()
    """Those that the user asked for. With none, the corpus decides."""
    notes: dict[str, int] = field(default_factory=dict)
    """Things to warn of, such as "units skipped", with how often."""
    remarks: list[str] = field(default_factory=list)
    """What the reader assumed, so that the user can correct it."""

    def note(self, what: str, count: int = 1) -> None:
        self.notes[what] = self.notes.get(what, 0) + count

    def note_names(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.note(f"{what} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})", len(names))

    def remark(self, what: str) -> None:
        if what not in self.remarks:
            self.remarks.append(what)

    def afresh(self) -> "Reading":
        """The same settings, with nothing said yet."""
        return Reading(self.encoding, self.columns, self.directions)


def note_lone_returns(lines: int, last: str, reading: Reading) -> None:
    """A file of one line that holds carriage returns was probably meant to have more."""
    if lines == 1 and "\r" in last:
        reading.note("carriage returns kept as text: only LF or CRLF ends a line", last.count("\r"))


def pair_row(source: str, target: str, direction: Direction) -> Row:
    return {
        "source": source,
        "target": target,
        "source_lang": direction[0],
        "target_lang": direction[1],
    }


def directed_rows(source: str, target: str, found: Direction, reading: Reading) -> list[Row]:
    """A pair in each direction that was asked for, turned round if need be."""
    asked = reading.directions
    if not asked or asked == (found,):
        return [pair_row(source, target, found)]
    if not all(found):
        return _labelled(source, target, found, reading)
    if found[0] == found[1]:
        return [pair_row(source, target, found)] if found in asked else _skipped(reading)
    return list(rows_by_language({found[0]: source, found[1]: target}, asked, reading))


def rows_by_language(
    texts: Mapping[str, str], directions: tuple[Direction, ...], reading: Reading
) -> Iterator[Row]:
    """The pairs in one unit of text that is given in several languages."""
    found = False
    for direction in directions:
        source, target = (closest(language, texts) for language in direction)
        if source is not None and target is not None and source != target:
            found = True
            yield pair_row(texts[source], texts[target], direction)
    if not found:
        _skipped(reading)


def _labelled(source: str, target: str, found: Direction, reading: Reading) -> list[Row]:
    """A pair with a language missing takes the one direction that fits what is known of it."""
    for texts, known in (((source, target), found), ((target, source), found[::-1])):
        fitting = [
            direction
            for direction in reading.directions
            if all(
                not name or closest(name, [asked])
                for name, asked in zip(known, direction, strict=True)
            )
        ]
        if fitting:
            return [pair_row(*texts, fitting[0] if len(fitting) == 1 else (known[0], known[1]))]
    return _skipped(reading)


def _skipped(reading: Reading) -> list[Row]:
    reading.note("entries skipped for lacking the source or the target language")
    return []
