"""The SGML of WMT's test sets until 2020: a source file and a reference file, joined by id.

It is not XML: `&` and `<` stand bare in its text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.sax.saxutils import unescape

from s2s.corpora.languages import UNKNOWN
from s2s.corpora.rows import Reading, Row, pair_row
from s2s.errors import S2SError
from s2s.store.inputs import InputFile
from s2s.store.lines import MAX_LINE_CHARACTERS

_TAG = re.compile(r"<(doc|seg)\b([^<>]*)>", re.I)
_SEGMENT_END = re.compile(r"</seg\s*>", re.I)
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
_QUOTES = {"&quot;": '"', "&apos;": "'"}


class _Segment(NamedTuple):
    line: int
    document: dict[str, str]
    id: str
    text: str

    @property
    def key(self) -> tuple[str, str]:
        return self.document.get("docid", ""), self.id


def read_sgml(source: InputFile, target: InputFile, reading: Reading) -> Iterator[Row]:
    direction = reading.directions[0] if reading.directions else UNKNOWN
    references = _segments(target, reading)
    early: dict[tuple[str, str], _Segment] = {}  # Empty while the files are in the same order.
    for segment in _segments(source, reading):
        while segment.key not in early:
            if (reference := next(references, None)) is None:
                raise _stray(segment, source, target)
            if early.setdefault(reference.key, reference) is not reference:
                raise _stray(reference, target, source)
        metadata = {"document": segment.key[0]} | {
            name: segment.document[name]
            for name in ("origlang", "genre")
            if name in segment.document
        }
        yield pair_row(segment.text, early.pop(segment.key).text, direction) | metadata
    if left := next(iter(early.values()), None) or next(references, None):
        raise _stray(left, target, source)


def _segments(file: InputFile, reading: Reading) -> Iterator[_Segment]:
    """Of a file with several references, those of the first `sysid`."""
    lines = enumerate(file.lines(reading.encoding), 1)
    document: dict[str, str] = {}
    system = None
    for number, line in lines:
        position = 0
        while tag := _TAG.search(line, position):
            attributes = {
                name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(tag[2])
            }
            position = tag.end()
            if tag[1].lower() == "doc":
                document = attributes
                system = system or document.get("sysid")
                continue
            parts, size = [], 0
            while not (end := _SEGMENT_END.search(line, position)):
                parts.append(line[position:])
                size += len(line) + 1
                if size > MAX_LINE_CHARACTERS or not (following := next(lines, None)):
                    raise _unclosed(file, number)
                line, position = following[1], 0
            text = " ".join([*parts, line[position : end.start()]]).strip(" \t")
            position = end.end()
            if _TAG.search(text):
                raise _unclosed(file, number)
            if document.get("sysid", system) == system:
                yield _Segment(number, document, attributes.get("id", ""), unescape(text, _QUOTES))
            else:
                reading.note(f"segments left out because those of sysid {system!r} were taken")


def _unclosed(file: InputFile, line: int) -> S2SError:
    return S2SError(f"{file.name}:{line}: the <seg> is never closed; end it with </seg>")


def _stray(segment: _Segment, file: InputFile, other: InputFile) -> S2SError:
    return S2SError(
        f"{file.name}:{segment.line}: segment {segment.id!r} of document {segment.key[0]!r} is "
        f"repeated, or missing from {other.name}; give the two files of one test set"
    )
