"""Signs that hypotheses and references are written differently, which would skew every score."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unicodedata import is_normalized

from s2s.messages import printable
from s2s.metrics.normalizers import NORMALIZERS
from s2s.metrics.segments import Segment

_BPE_MARK = re.compile(r"@@(\s|$)")
_DIGIT = re.compile(r"\d")
_PUNCTUATION = re.compile("[.,?!。，？！]")
_NUMBER = re.compile(r"\d{3,}\s")


def _same_number(hypothesis: str, reference: str) -> bool:
    found = _NUMBER.match(hypothesis)
    return found is not None and reference.startswith(found[0])


def _on_one_side(pattern: re.Pattern[str]) -> Callable[[str, str], bool]:
    def shows_in(ours: str, theirs: str) -> bool:
        return bool(ours and theirs) and bool(pattern.search(ours)) != bool(pattern.search(theirs))

    return shows_in


def _unlike_case(ours: str, theirs: str) -> bool:
    unlike = ours.isupper() != theirs.isupper() or ours.islower() != theirs.islower()
    return unlike and ours.swapcase() != ours and theirs.swapcase() != theirs


@dataclass(frozen=True)
class _Symptom:
    shows_in: Callable[[str, str], bool]
    """Takes a hypothesis and its reference."""
    harmless_share: float
    """The share of rows in which it may well be an accident."""
    description: str
    remedy: str
    effect: str = "poor"


_SYMPTOMS = (
    _Symptom(
        lambda hypothesis, _: "▁" in hypothesis or bool(_BPE_MARK.search(hypothesis)),
        0.0,
        "subword marks (▁ or @@)",
        "join the pieces into words",
    ),
    _Symptom(
        lambda hypothesis, reference: hypothesis.endswith(" .") and not reference.endswith(" ."),
        0.5,
        "looks tokenized, unlike the references,",
        "detokenize it",
    ),
    _Symptom(
        lambda ours, theirs: is_normalized("NFC", ours) != is_normalized("NFC", theirs),
        0.05,
        "accents are composed otherwise than in the references",
        "convert both to Unicode NFC",
    ),
    _Symptom(
        _same_number,
        0.8,
        "starts with the same number as its reference",
        "if these are ids, give --format kaldi",
        effect="good",
    ),
)
_CASE = _Symptom(_unlike_case, 0.5, "its case is unlike the references'", "give --lowercase")
_PUNCTUATED = _Symptom(
    _on_one_side(_PUNCTUATION),
    0.5,
    "only one of output and reference is punctuated",
    "give --normalize basic with an error rate",
)
_DIGITS = _Symptom(
    _on_one_side(_DIGIT),
    0.02,
    "only one of output and reference has digits",
    "write numbers in one way",
)


class Symptoms:
    """Counts them as rows stream past, but for those that the options make harmless."""

    def __init__(self, task: str, normalizer: str, lowercase: bool) -> None:
        normalized = NORMALIZERS.get(normalizer, str)
        counted = {
            _CASE: not lowercase and normalized("A") == "A",
            _PUNCTUATED: normalized(".") == ".",
            _DIGITS: task == "asr" and normalizer != "spoken-en",
        }
        self._symptoms = (
            [] if task in ("tag", "tts") else [*_SYMPTOMS, *filter(counted.get, counted)]
        )
        self._rows, self._errors, self._first_error = 0, 0, ""
        self._found: dict[_Symptom, tuple[int, int]] = {}  # First row, and number of rows.
        self._labels = (set[str](), set[str]()) if task == "classify" and not lowercase else None

    def add(self, output: Segment, reference: str) -> None:
        self._rows += 1
        if self._labels:
            self._labels[0].add(output.text.strip())
            self._labels[1].add(reference.strip())
        if output.error:
            self._errors += 1
            self._first_error = self._first_error or f"{self._rows}: {printable(output.error):.200}"
        for symptom in self._symptoms:
            if symptom.shows_in(output.text, reference):
                first, count = self._found.get(symptom, (self._rows, 0))
                self._found[symptom] = first, count + 1

    def warnings(self, name: str) -> Iterator[str]:
        if self._errors:
            yield (
                f"{name}:{self._first_error}; {self._errors:,} of {self._rows:,} rows could not be "
                "decoded, and count as empty output"
            )
        if self._labels and self._labels[0].isdisjoint(self._labels[1]):
            ours, theirs = (" ".join(map(repr, sorted(it)[:5])) for it in self._labels)
            yield (
                f"{name}: its labels ({ours}) and the references' ({theirs}) have none in common; "
                "name them alike"
            )
        for symptom, (first, count) in self._found.items():
            if count > symptom.harmless_share * self._rows:
                yield (
                    f"{name}:{first}: {symptom.description} in {count:,} of {self._rows:,} rows; "
                    f"{symptom.remedy}, or the scores will be too {symptom.effect}"
                )


class UnknownWords:
    """The same for a language model, which pays less for an unknown token than to spell a word."""

    def __init__(self) -> None:
        self._unknown = self._words = 0

    def add(self, output: Segment, reference: str) -> None:
        self._unknown += output.likelihood.unknown_words if output.likelihood else 0
        self._words += len(reference.split())

    def warnings(self, name: str) -> Iterator[str]:
        if self._unknown:
            yield (
                f"{name}: {self._unknown:,} of {self._words:,} words are unknown to the model, so "
                "its scores compare only with those of models that have the same vocabulary"
            )
