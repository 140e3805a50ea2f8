"""The XML of WMT's test sets since 2021: each document holds its source and its references."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from s2s.corpora.elements import read_elements
from s2s.corpora.languages import normalize
from s2s.corpora.rows import Reading, Row, directed_rows
from s2s.errors import S2SError
from s2s.store.inputs import InputFile

_METADATA = {"id": "document", "origlang": "origlang", "domain": "domain"}


def read_wmt_xml(file: InputFile, reading: Reading) -> Iterator[Row]:
    """Each source with its first translator's reference in each language; never a `<hyp>`."""
    for line, document in read_elements(file, "dataset", {"doc"}):
        where = f"{file.name}:{line}"
        if (source := document.find("src")) is None:
            raise S2SError(f"{where}: the <doc> has no <src>")
        references: dict[str, Element] = {}
        for reference in sorted(document.iterfind("ref"), key=lambda it: it.get("translator", "")):
            if references.setdefault(normalize(reference.get("lang", "")), reference) != reference:
                reading.note("references left out because an earlier translator's was taken")
        if not references:
            reading.note("documents skipped for having no <ref>")
        metadata = {
            column: document.attrib[name]
            for name, column in _METADATA.items()
            if name in document.attrib
        }
        sources = _segments(source, where)
        for language, reference in references.items():
            targets = _segments(reference, where)
            if strays := sorted(sources.keys() ^ targets.keys()):
                raise S2SError(f"{where}: segment {strays[0]!r} is not in both <src> and <ref>")
            found = (normalize(source.get("lang", "")), language)
            for id_, text in sources.items():
                for row in directed_rows(text, targets[id_], found, reading):
                    yield row | metadata


def _segments(side: Element, where: str) -> dict[str, str]:
    segments: dict[str, str] = {}
    for number, segment in enumerate(side.iter("seg"), 1):
        if (id_ := segment.get("id", str(number))) in segments:
            raise S2SError(f"{where}: <{side.tag}> has segment {id_!r} twice")
        segments[id_] = "".join(segment.itertext())
    return segments
