"""CoNLL: a word on each line, its tags in the columns beside it, and blank lines as breaks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from s2s.corpora.rows import Reading
from s2s.corpora.tables import shown
from s2s.errors import S2SError
from s2s.store.inputs import InputFile
from s2s.text.entities import is_prefixed, mark_entities

SAMPLE_LINES = 5000
SPACE = "_"
"""Stands for white space inside a word, since spaces part the words of a row."""

Sentence = tuple[list[str], list[str]]
"""Its words, and their tags if it has any."""

DOCUMENT = "-DOCSTART-"
_CONLLU_COLUMNS, _UPOS = 10, 3
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""The numbers of CoNLL-U's contractions and empty nodes."""
_COMMENT = re.compile(r"#+ +[\w.]+ *=( |$)")
_PLACED = re.compile(r"(.[^0-9]*)([0-9]{1,3})")
_REGULAR_SHARE = 0.95
_QUOTED = re.compile('".+"')
_HEADER = re.compile(r"(word|token|char(acter)?|form|text)s?", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    tabbed: bool
    width: int
    word: int = 0
    tag: int | None = None
    marking: Sequence[int] = ()
    """The columns whose tags mark entities, so that any other than `O` needs a prefix."""

    @property
    def prefixed(self) -> bool:
        return self.tag in self.marking

    def cells(self, line: str) -> list[str]:
        """Only tabs or ASCII spaces part columns: a word may be any other space."""
        if self.tabbed and "\t" in line:
            return [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]
        cells = re.split("[ \t]+", line.strip(" \t"))
        return ["", *cells] if line[0] == " " and len(cells) == self.width - 1 else cells

    def fits(self, cells: Sequence[str]) -> bool:
        if len(cells) != self.width or self.tag is None:
            return len(cells) == self.width
        return is_prefixed(cells[self.tag]) if self.prefixed else len(cells[self.tag].split()) == 1

    def is_comment(self, line: str, cells: Sequence[str]) -> bool:
        """`#` and `#hashtag` are words where they have a tag."""
        if not line.startswith("#"):
            return False
        spaced = self.tabbed and "\t" not in line
        doubtful = not self.prefixed and (spaced or bool(_COMMENT.match(line)))
        return self.word > 0 or doubtful or not self.fits(cells)


def as_text(words: Sequence[str]) -> str:
    return " ".join(SPACE.join(word.split()) or SPACE for word in words)


def read_sentences(file: InputFile, reading: Reading) -> Iterator[Sentence]:
    shape = find_shape(file, reading)
    placed = _has_positions(_sentences(file, shape, reading.afresh()))
    for words, tags in _sentences(file, shape, reading):
        if placed:
            reading.note("characters read without the position that follows each", len(words))
        yield [_PLACED.sub(r"\1", word) for word in words] if placed else words, tags


def find_shape(file: InputFile, reading: Reading) -> Shape:
    head = list(islice(file.lines(reading.encoding), SAMPLE_LINES))
    if len(head) == 1 and "\r" in head[0].strip():
        raise S2SError(f"{file.name}: lines must end with LF or CRLF, not CR alone")
    lines = [line for line in head if line.strip() and not line.startswith(("#", DOCUMENT))]
    tabbed = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    rows = list(map(Shape(tabbed, 0).cells, lines))
    [(width, _)] = Counter(map(len, rows)).most_common(1) or [(2, 0)]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True)) or [()] * width
    marking = [place for place in range(width) if mark_entities(columns[place])]
    tag: int | None
    if reading.columns:
        word, tag = _chosen(reading.columns, width, file)
    elif width == 2 and marking == [0]:
        word, tag = 1, 0
    elif width > 2 and _counts_words(columns[0]):
        # GermEval's last column has the entities that lie inside others.
        word, tag = 1, next(iter(marking), _UPOS if width == _CONLLU_COLUMNS else width - 1)
    else:
        word, tag = 0, max(marking, default=0) or width - 1 or None
    if tag is not None and columns[tag] and all(_QUOTED.fullmatch(it) for it in columns[tag]):
        raise S2SError(
            f"{file.name}: its tags are in quotes, and CoNLL has no quoting; remove them"
        )
    if tag is not None and (width > 2 or word) and not reading.columns:
        reading.remark(
            f"of {width} columns, {word + 1} has the words and {tag + 1} the tags; "
            "--columns can change that"
        )
    return Shape(tabbed, width, word, tag, marking)


def _chosen(columns: Sequence[str], width: int, file: InputFile) -> tuple[int, int | None]:
    if not "".join(columns).isdecimal() or len({*map(int, columns)} - {0}) < len(columns):
        raise S2SError(f"--columns {' '.join(columns)}: give two numbers from 1, as in 1 3")
    word, tag = [int(number) - 1 for number in (*columns, str(width + 1))][:2]
    if word >= width or (tag >= width > 1 and len(columns) > 1):
        raise S2SError(f"{file.name}: has {width} columns, so not --columns {' '.join(columns)}")
    return word, tag if tag < width else None


def _counts_words(column: Sequence[str]) -> bool:
    numbers = [cell for cell in column if not _NOT_A_WORD.fullmatch(cell)]
    return all(map(str.isdecimal, numbers)) and all(
        int(number) in (0, 1, int(before) + 1)
        for before, number in zip(["0", *numbers], numbers, strict=False)
    )


def _sentences(file: InputFile, shape: Shape, reading: Reading) -> Iterator[Sentence]:
    words: list[str] = []
    tags: list[str] = []
    at_start = True
    for number, line in enumerate(file.lines(reading.encoding), 1):
        if not line.strip() or line.startswith(DOCUMENT):
            if words:
                yield words, tags
            words, tags = [], []
            continue
        cells = shape.cells(line)
        if shape.is_comment(line, cells) and (line.startswith("# ") or shape.word or not words):
            reading.remark("lines that start with # and have no tag are comments")
            continue
        if not shape.fits(cells):
            if not (at_start and _HEADER.fullmatch(cells[0]) and len(cells) == shape.width):
                raise _unfit(f"{file.name}:{number}", cells, shape)
            reading.note(f"lines taken as a header ({shown(cells)})")
        elif not (shape.width == _CONLLU_COLUMNS and _NOT_A_WORD.fullmatch(cells[0])):
            words.append(cells[shape.word])
            tags += [] if shape.tag is None else [cells[shape.tag]]
        at_start = False
    if words:
        yield words, tags


def _unfit(where: str, cells: Sequence[str], shape: Shape) -> S2SError:
    if len(cells) == shape.width and shape.tag is not None:
        like = "O, or a prefix and a type, as in B-PER" if shape.prefixed else "one word"
        return S2SError(f"{where}: {cells[shape.tag]!r} is not a tag; the others are {like}")
    return S2SError(
        f"{where}: {len(cells)} column{'s' * (len(cells) != 1)} ({shown(cells)}), not "
        f"{shape.width}; CoNLL has a word and its tags on each line, with tabs or spaces between"
    )


def _has_positions(sentences: Iterable[Sentence]) -> bool:
    """Whether every token is a character and its place in a word, as in `科0 技1 全0`.

    Weibo's count skips a place here and there.
    """
    tokens = regular = letters = continuing = 0
    for words, _ in sentences:
        before = -1
        for word in words:
            if not (match := _PLACED.fullmatch(word)):
                return False
            character, position = match[1], int(match[2])
            tokens += 1
            regular += position in (0, before + 1)
            continuing += position == before + 1 > 0
            letters += len(character) == 1 and not character.isdecimal()
            before = position
    return continuing > 0 and regular >= _REGULAR_SHARE * tokens and 2 * letters > tokens
