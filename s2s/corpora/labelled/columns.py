"""Which columns of a table hold the text, any second text, and the label."""

from collections.abc import Sequence
from dataclasses import dataclass

from s2s.corpora.columns import column_key, metadata_places, place_of, repeated
from s2s.corpora.rows import Reading, Row
from s2s.errors import S2SError
from s2s.schema import LABEL, TEXT, TEXT_PAIR

PAIRS = (
    *((TEXT, TEXT_PAIR), ("premise", "hypothesis"), ("claim", "evidence")),
    *(
        (f"{word}{first}", f"{word}{second}")
        for word in ("sentence", "question", "text", "sent")
        for first, second in (("1", "2"), ("_1", "_2"), ("_a", "_b"))
    ),
    *(("question", "sentence"), ("question", "passage"), ("#1_string", "#2_string")),
)
TEXTS = (
    *(TEXT, "sentence", "review", "review_text", "review_body", "content", "body", "document"),
    *("comment", "comment_text", "tweet", "message", "sms", "phrase", "utterance", "question"),
)
LABELS = (
    *("gold_label", LABEL, "labels", "sentiment", "class", "category", "target", "topic"),
    *("intent", "polarity", "emotion", "is_duplicate", "quality"),
)
_BEYOND_DOUBT = (TEXT, "gold_label", LABEL)
_NO_AGREEMENT = "-"
"""SNLI's and MultiNLI's `gold_label` where the annotators had no majority."""


@dataclass(frozen=True)
class LabelLayout:
    sides: tuple[int, ...]
    """The text, or the two of a pair."""
    label: int | None
    metadata: dict[str, int]
    unlabelled: str = ""
    """What stands for no label."""
    remarks: tuple[str, ...] = ()

    @property
    def texts(self) -> Sequence[int]:
        return self.sides if self.label is None else (*self.sides, self.label)

    @property
    def width(self) -> int:
        return max([*self.texts, *self.metadata.values()]) + 1

    def rows(self, cells: Sequence[str], reading: Reading) -> list[Row]:
        for remark in self.remarks:
            reading.remark(remark)
        label = "" if self.label is None else cells[self.label]
        if label.strip() not in (label, ""):
            reading.note("labels read without the spaces round them")
        label = "" if label.strip() == self.unlabelled else label
        row = labelled_row(label, *(cells[place] for place in self.sides))
        return [row | {name: cells[place] for name, place in self.metadata.items()}]


def labelled_row(label: str, text: str, second: str = "") -> Row:
    return {TEXT: text.strip(), TEXT_PAIR: second.strip(), LABEL: label.strip()}


def names_columns(names: Sequence[str], with_label: bool) -> bool:
    """Whether `names` is a header, even if it leaves a choice of columns."""
    keys = set(map(column_key, names))
    has_text = not keys.isdisjoint(TEXTS) or any(keys.issuperset(pair) for pair in PAIRS)
    return has_text and not (with_label and keys.isdisjoint(LABELS))


def find_layout(
    names: Sequence[str], chosen: Sequence[str], where: str, with_label: bool
) -> LabelLayout | None:
    """None if `names` has no text, or no label though one is needed.

    `chosen` are one or two texts and then the label, or else one text alone.
    """
    keys = [column_key(name) for name in names]
    remarks: list[str] = []
    if chosen:
        places = [place_of(name, keys) for name in chosen]
        label = places.pop() if len(places) > 1 else _one_of(LABELS, keys, where, remarks)
    elif not names_columns(names, with_label):
        return None
    else:
        pair = next((pair for pair in PAIRS if set(pair) <= set(keys)), None)
        places = list(map(keys.index, pair)) if pair else [_one_of(TEXTS, keys, where, remarks)]
        label = _one_of(LABELS, keys, where, remarks)
    sides = tuple(place for place in places if place is not None)
    if len(sides) < len(places) or (with_label and label is None):
        return None
    used = [*sides, *([] if label is None else [label])]
    if len(set(used)) < len(used):
        raise S2SError(f"--columns {' '.join(chosen)}: the columns must differ")
    for place in () if "".join(chosen).isdecimal() else used:
        if keys.count(keys[place]) > 1:
            raise repeated(names[place], where)
    if len(sides) == 2 and not chosen:
        remarks.append(f"pairs of {keys[sides[0]]} and {keys[sides[1]]}")
    unlabelled = _NO_AGREEMENT if label is not None and keys[label] == "gold_label" else ""
    metadata = metadata_places(keys, {*used}, own=(TEXT, TEXT_PAIR, LABEL))
    return LabelLayout(sides, label, metadata, unlabelled, tuple(remarks))


def _one_of(
    candidates: Sequence[str], keys: Sequence[str], where: str, remarks: list[str]
) -> int | None:
    first, *others = [name for name in candidates if name in keys] or [""]
    part = TEXT if TEXT in candidates else LABEL
    if others and first not in _BEYOND_DOUBT:
        raise S2SError(
            f"{where}: the {part} could be {' or '.join([first, *others])}; "
            "choose with --columns TEXT [TEXT2] LABEL"
        )
    if others:
        remarks.append(f"the {part} is `{first}`, and not `{others[0]}`; --columns can change that")
    return keys.index(first) if first else None
