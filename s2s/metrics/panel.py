"""Systems side by side with their references, row by row, and a first look over those rows."""

import hashlib
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath
from typing import NamedTuple

from s2s.errors import S2SError
from s2s.messages import printable
from s2s.metrics.labels import MAX_LABELS
from s2s.metrics.scripts import Script, ScriptCensus
from s2s.metrics.segments import Segment, Segments
from s2s.metrics.symptoms import Symptoms, UnknownWords
from s2s.metrics.tags import paired_tags
from s2s.schema import TEXT, TaskSchema, schema_for, schema_of

log = logging.getLogger(__name__)

LENGTH = "length"
"""The column that every row has: the size of its first reference."""
UNKNOWN = "unknown"
MAX_VALUES = 10_000
"""The most values in a column that scores are broken down by."""
MAX_UNITS = 8192
"""More rows than this are resampled in as many pools, which keeps the test's level."""

_BLOCK_ROWS = 1024
_BLOCK_CHARACTERS = 1 << 18
_BYTES_A_CHARACTER = 256
"""Of audio, in the size of a block."""
LENGTHS = {"0-10": 10, "11-20": 20, "21-30": 30, "31-50": 50, "51-100": 100, "101+": float("inf")}


class Row(NamedTuple):
    outputs: Sequence[Segment]
    """One for each system."""
    references: Sequence[str]
    id: str | None
    input: str | None
    columns: dict[str, str]
    group: str
    """The set of rows that it is also scored in, such as "en-de"."""


@dataclass(frozen=True)
class Panel:
    systems: Sequence[Segments]
    references: Sequence[Segments]
    """Empty where the systems carry their own."""
    columns: Sequence[Segments]
    task: str

    @cached_property
    def schema(self) -> TaskSchema:
        artifact = next((side.artifact for side in self._sides if side.artifact), None)
        if artifact:
            return schema_for(artifact.manifest)
        return schema_of(self.task, TEXT if self.task == "classify" else None)

    @property
    def tagged(self) -> bool:
        return self.task == "tag"

    @property
    def reference_sides(self) -> Sequence[Segments]:
        return self.references or [next(side for side in self.systems if side.references)]

    @property
    def _sides(self) -> list[Segments]:
        return [*self.references, *self.systems, *self.columns]

    def rows(self) -> Iterator[Row]:
        sides = self._sides
        start, end = len(self.references), len(self.references) + len(self.systems)
        annotated = any(side.columns for side in sides)
        for number, row in enumerate(zip(*(side.read() for side in sides), strict=True), 1):
            if start:
                references = [text for segment in row[:start] for text in segment.references]
            else:
                own = [segment.references for segment in row if segment.references]
                if len(set(own)) > 1:
                    raise self._unlike(number, "references")
                references = list(own[0])
            known = self._annotations(number, row) if annotated else (None, {}, "")
            yield Row(row[start:end], references, row[0].id, *known)

    def blocks(self) -> Iterator[list[Row]]:
        block, size = [], 0
        for row in self.rows():
            block.append(row)
            size += len(row.references[0]) + len(row.outputs[0].text)
            size += sum(map(len, row.outputs[0].speech or ())) // _BYTES_A_CHARACTER
            if len(block) == _BLOCK_ROWS or size > _BLOCK_CHARACTERS:
                yield block
                block, size = [], 0
        if block:
            yield block

    def _annotations(
        self, number: int, row: Sequence[Segment]
    ) -> tuple[str | None, dict[str, str], str]:
        inputs = [" ".join(segment.input.split()) for segment in row if segment.input is not None]
        if len(set(inputs)) > 1 and not self._are_one_file(inputs):
            raise self._unlike(number, "input")
        columns: dict[str, str] = {}
        for segment in row:
            for name, value in (segment.columns or {}).items():
                if columns.setdefault(name, value) != value:
                    raise self._unlike(number, f"{name} ({columns[name]:.40}, {value:.40})")
        labels = [columns.get(name, "?") for name in self.schema.groups]
        group = "-".join(labels) if columns.keys() & self.schema.groups else ""
        return next(iter(inputs), None), columns, group

    def _are_one_file(self, inputs: Sequence[str]) -> bool:
        """Where ids join the rows, a recording may lie in another folder on each machine."""
        joined = sum(side.keyed and side.inputs_are_paths for side in self._sides)
        names = {PureWindowsPath(path).name for path in inputs}  # It splits at both slashes.
        return joined >= len(inputs) and len(names) == 1

    def _unlike(self, number: int, what: str) -> S2SError:
        names = " and ".join(side.name for side in self._sides if side.columns)
        return S2SError(
            f"row {number:,} of {names} differs in its {printable(what)}, so they do not compare; "
            "give outputs and references of one test set"
        )


class Survey:
    """The first pass. It checks every row, and warns of text that would score too low."""

    def __init__(
        self,
        panel: Panel,
        language: str | None,
        by: Sequence[str],
        resample_by: str | None,
        normalizer: str,
        lowercase: bool,
    ) -> None:
        self._resample_by = resample_by
        self._clusters: dict[str, int] = {}
        self.values: dict[str, Counter[str]] = {name: Counter() for name in by if name != LENGTH}
        self.groups: Counter[str] = Counter()
        censuses: dict[str, ScriptCensus] = defaultdict(ScriptCensus)
        languages, with_text, digest = {}, set(), hashlib.sha256()
        self.labels: set[str] = set()
        first_empty = 0
        symptoms = [
            UnknownWords() if side.context else Symptoms(panel.task, normalizer, lowercase)
            for side in panel.systems
        ]
        echoes = {place: side for place, side in enumerate(panel.systems) if side.other_texts}
        for row in panel.rows():
            self.groups[row.group] += 1
            languages[row.group] = language or row.columns.get(panel.schema.language or "")
            for own, output in zip(symptoms, row.outputs, strict=True):
                own.add(output, row.references[0])
            for place in list(echoes):
                if row.outputs[place].text.split() not in map(str.split, row.references):
                    del echoes[place]
            for reference in sorted(row.references):
                digest.update(f"{len(reference)}:{reference}".encode())
                censuses[row.group].add(reference)
                if len(self.labels) <= MAX_LABELS:
                    self.labels.update(reference.split() if panel.tagged else [reference])
                if reference.strip():
                    with_text.add(row.group)
                else:
                    first_empty = first_empty or self.groups.total()
            if panel.tagged and row.references[0].strip():
                for side, output in zip(panel.systems, row.outputs, strict=True):
                    where = f"{side.name}: row {self.groups.total():,}"
                    paired_tags(output.text, row.references[0], where)
            self._count_values(row)
        for group in languages.keys() - with_text:
            which = f"every {group} reference" if len(languages) > 1 else "every reference"
            name = panel.reference_sides[0].name
            raise S2SError(f"{name}: {printable(which)} is empty, so no score is defined")
        if first_empty and panel.task in ("classify", "tag"):
            name = panel.reference_sides[0].name
            raise S2SError(f"{name}: row {first_empty:,} has no reference; leave such rows out")
        for side in echoes.values():
            raise S2SError(
                f"{side.name}: 'text' equals the reference in every row, so the output may be in "
                f"{' or '.join(map(repr, side.other_texts)):.200}; name its field 'output'"
            )
        for own, side in zip(symptoms, panel.systems, strict=True):
            for warning in own.warnings(side.name):
                log.warning("%s", warning)
        self.scripts: dict[str, Script] = {
            group: censuses[group].script(languages[group]) for group in sorted(languages)
        }
        self.rows = self.groups.total()
        self.references = digest.hexdigest()
        self.units = len(self._clusters) if resample_by else min(self.rows, MAX_UNITS)

    def unit(self, number: int, row: Row) -> int:
        """What the row is resampled with."""
        if not self._resample_by:
            return number % MAX_UNITS
        value = row.columns[self._resample_by]
        return self._clusters.get(value, zlib.crc32(value.encode()) % MAX_UNITS)

    def value(self, column: str, row: Row) -> str:
        if column != LENGTH:
            return row.columns.get(column, UNKNOWN)
        words = row.references[0].split()
        size = len(words) if self.scripts[row.group].spaced else sum(map(len, words))
        return next(name for name, most in LENGTHS.items() if size <= most)

    def _count_values(self, row: Row) -> None:
        for name, counts in self.values.items():
            counts[self.value(name, row)] += 1
            if len(counts) > MAX_VALUES:
                raise S2SError(f"--by {name}: it has more than the limit of {MAX_VALUES:,} values")
        if name := self._resample_by or "":
            if name not in row.columns:
                raise S2SError(f"--resample-by {name}: row {self.groups.total():,} has no {name}")
            if len(self._clusters) < MAX_UNITS:
                self._clusters.setdefault(row.columns[name], len(self._clusters))
