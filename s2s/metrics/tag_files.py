"""Tags to score, in CoNLL files and in plain lines."""

from collections.abc import Iterator, Sequence
from itertools import islice

from s2s.corpora.labelled import conll
from s2s.corpora.rows import Reading
from s2s.errors import S2SError
from s2s.metrics.segments import Segment, Segments
from s2s.schema import TEXT
from s2s.store.inputs import InputFile
from s2s.text.entities import OUTSIDE, is_prefixed, split_tag

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")

_SAMPLE_ROWS = 2000


def holds_tags(side: Segments) -> bool:
    """Whether its first references have only the tags of a scheme such as BIO, and some entity."""
    typed = False
    for row in islice(side.read(), _SAMPLE_ROWS):
        tags = " ".join(row.references).split()
        if not all(map(is_prefixed, tags)):
            return False
        typed = typed or any(split_tag(tag)[1] for tag in tags)
    return typed


def is_conll(sample: Sequence[str]) -> bool:
    """Whether the lines have one width and end in a tag; lines of tags have nothing else."""
    rows = [line.split() for line in sample if not line.startswith(("#", conll.DOCUMENT))]
    tags = [row[-1] for row in rows if len(row) == len(rows[0]) and is_prefixed(row[-1])]
    if not rows or len(tags) < 0.9 * len(rows):
        return False
    if len(rows[0]) == 1:
        return any(split_tag(tag)[1] for tag in tags)
    only_tags = all(is_prefixed(row[0]) for row in rows)
    return not only_tags and any(tag == OUTSIDE or split_tag(tag)[1] for tag in tags)


def read_conll(file: InputFile, encoding: str, as_references: bool) -> Segments:
    """The CoNLL-2000 script's input has the reference and then the output, as its last columns."""
    shape = conll.find_shape(file, Reading(encoding))

    def column(place: int) -> Iterator[conll.Sentence]:
        chosen = ("1",) if shape.width == 1 else (str(shape.word + 1), str(place + 1))
        return conll.read_sentences(file, Reading(encoding, chosen))

    def types(place: int) -> set[str]:
        sentences = islice(column(place), _SAMPLE_ROWS)
        return {split_tag(tag)[1] for _, tags in sentences for tag in tags if is_prefixed(tag)}

    own = shape.tag or 0
    has_both = own - 1 in shape.marking and bool(types(own - 1) & types(own) - {""})
    has_references = as_references or has_both

    def read() -> Iterator[Segment]:
        wanted = column(own - 1) if has_both else None
        for words, tags in column(own):
            text = " ".join(tags or words)
            reference = " ".join(next(wanted)[1]) if wanted else text
            input_ = conll.as_text(words) if tags else None
            yield Segment(text, (reference,) * has_references, input=input_)

    if not (rows := sum(1 for _ in read())):
        raise S2SError(f"{file.name}: is empty, so there are no rows to score")
    return Segments(
        file.name, rows, read, references=int(has_references), columns=[TEXT], format="conll",
        task="tag",
    )  # fmt: skip
