"""TMX translation memories."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from s2s.corpora.elements import read_elements
from s2s.corpora.languages import closest, normalize
from s2s.corpora.rows import Reading, Row, rows_by_language
from s2s.errors import S2SError
from s2s.store.inputs import InputFile

# These hold the formatting codes of the original document, which are no part of its text.
_NATIVE_CODES = ("bpt", "ept", "it", "ph", "ut")
_ANY_LANGUAGE = "*all*"


def read_tmx(file: InputFile, reading: Reading) -> Iterator[Row]:
    """Unless directions are given: from the header's source language into each of the others."""
    source = None
    for line, element in read_elements(file, "tmx", {"header", "tu"}):
        if element.tag == "header":
            declared = element.get("srclang", _ANY_LANGUAGE)
            source = None if declared.lower() == _ANY_LANGUAGE else normalize(declared)
            continue
        texts: dict[str, str] = {}
        for variant in element.iterfind("tuv"):
            language, segment = variant.get("xml:lang") or variant.get("lang"), variant.find("seg")
            if not language or segment is None:
                raise S2SError(f"{file.name}:{line}: each <tuv> needs an xml:lang and a <seg>")
            texts.setdefault(normalize(language), _text(segment))
        source = source or next(iter(texts), None)
        own = closest(source, texts) if source else None
        directions = reading.directions or tuple((own, it) for it in texts if own and it != own)
        metadata = {"tuid": element.attrib["tuid"]} if "tuid" in element.attrib else {}
        for row in rows_by_language(texts, directions, reading):
            yield row | metadata


def _text(element: Element) -> str:
    return (element.text or "") + "".join(
        ("" if child.tag in _NATIVE_CODES else _text(child)) + (child.tail or "")
        for child in element
    )
