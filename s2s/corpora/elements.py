"""XML as a stream of small trees. It expands no declared entity and opens no other file."""

from collections.abc import Iterator
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from s2s.errors import S2SError
from s2s.store.inputs import InputFile

MAX_ELEMENT_BYTES = 64 << 20
MAX_DEPTH = 100

_CHUNK_BYTES = 1 << 18


def read_elements(file: InputFile, root: str, tags: set[str]) -> Iterator[tuple[int, Element]]:
    """Each element with one of `tags`, and the line where it starts. XML states its encoding."""
    reader = _Reader(file.name, root, tags)
    waiting = 0
    with file.open() as stream:
        while True:
            chunk = stream.read(_CHUNK_BYTES)
            elements = reader.feed(chunk)
            waiting = 0 if elements else waiting + len(chunk)
            if waiting > MAX_ELEMENT_BYTES:
                reader.refuse(
                    f"an element is larger than the limit of {MAX_ELEMENT_BYTES >> 20} MB"
                )
            yield from elements
            if not chunk:
                return


class _Reader:
    def __init__(self, name: str, root: str, tags: set[str]) -> None:
        self._name, self._root, self._tags = name, root, tags
        self._depth = 0
        self._builder: TreeBuilder | None = None
        self._start = (0, 0)  # The depth and line of the element being built.
        self._built: list[tuple[int, Element]] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._open
        parser.EndElementHandler = self._close
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._entity

    def feed(self, chunk: bytes) -> list[tuple[int, Element]]:
        """The elements that `chunk` completes. An empty one ends the file."""
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            self.refuse(
                f"not well-formed XML ({expat.ErrorString(error.code)}); "
                "check its markup, and that its first line declares its true encoding"
            )
        except (ValueError, LookupError) as error:
            self.refuse(f"its encoding cannot be read ({error}); save it as UTF-8")
        built, self._built = self._built, []
        return built

    def refuse(self, message: str) -> NoReturn:
        raise S2SError(f"{self._name}:{self._parser.CurrentLineNumber}: {message}") from None

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if not self._depth and tag != self._root:
            self.refuse(f"starts with <{tag}>, not <{self._root}>; name its format with --format")
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self.refuse(f"elements are nested beyond the limit of {MAX_DEPTH}")
        if self._builder is None and tag in self._tags:
            self._builder = TreeBuilder()
            self._start = (self._depth, self._parser.CurrentLineNumber)
        if self._builder is not None:
            self._builder.start(tag, attributes)

    def _close(self, tag: str) -> None:
        if self._builder is not None:
            element = self._builder.end(tag.rpartition(":")[2])
            if self._depth == self._start[0]:
                self._built.append((self._start[1], element))
                self._builder = None
        self._depth -= 1

    def _text(self, text: str) -> None:
        if self._builder is not None:
            self._builder.data(text)

    def _entity(self, name: str, *details: object) -> None:
        self.refuse(f"the entity &{name}; is not read; write its text in its place")
