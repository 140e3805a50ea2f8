"""Opening what `score` is given: systems, references, a baseline and columns."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from s2s.errors import S2SError, unknown_name
from s2s.metrics.baseline import Baseline
from s2s.metrics.formats import read_file
from s2s.metrics.joining import concatenated, joined
from s2s.metrics.panel import LENGTH, Panel
from s2s.metrics.segments import Segment, Segments, hypotheses_of, references_of
from s2s.metrics.tag_files import holds_tags
from s2s.report.files import same_file
from s2s.schema import SCHEMAS, SPLITS
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile, gather_inputs
from s2s.store.lines import STDIN
from s2s.store.uses import TEMPORARY

log = logging.getLogger(__name__)

_Source = InputFile | Artifact


@dataclass(frozen=True)
class Inputs:
    hypotheses: list[str]
    references: list[str]
    baseline: str | None
    columns: Sequence[str]
    """Each is a name, or NAME=FILE."""
    split: str | None
    format: str | None
    ref_format: str | None
    shards: bool
    encoding: str
    task: str | None = None

    @property
    def column_files(self) -> dict[str, str]:
        parts = (column.partition("=") for column in self.columns)
        return {name: path for name, equals, path in parts if equals}

    @property
    def paths(self) -> list[str]:
        baseline = [] if self.baseline is None else [self.baseline]
        return [*self.hypotheses, *self.references, *baseline, *self.column_files.values()]

    def open(self, stack: ExitStack, gated: bool) -> tuple[Panel, Baseline | None]:
        """A baseline that is some system's output comes last in the panel."""
        if self.paths.count(STDIN) > 1:
            raise S2SError("stdin can be read only once; name a file for the others")
        if not self.hypotheses:
            raise S2SError("there are no hypotheses to score")
        if self.ref_format and not self.references:
            raise S2SError("--ref-format describes --ref; give that, or use --format")
        found = stack.enter_context(gather_inputs(self.paths))
        holders = [found[path] for path in self.references or self.hypotheses]
        if self.split and not any(isinstance(source, Artifact) for source in holders):
            raise S2SError("--split chooses rows of a dataset in --ref; a file is scored whole")
        paths = list(dict.fromkeys(self.hypotheses))
        paths = [path for path in paths if not same_file(path, self.baseline)] or paths
        if same_file(paths[0], self.baseline):
            log.warning("%s is compared with itself, which always passes", paths[0])
        sources = _whole([found[path] for path in paths], stack, gated)
        systems = [replace(self._system(source), name=name) for name, source in sources.items()]
        systems = [concatenated(systems)] if self.shards else systems
        saved = None
        if self.baseline is not None:
            [source] = _whole([found[self.baseline]], stack, gated).values()
            if not (saved := Baseline.open(source) if isinstance(source, InputFile) else None):
                systems.append(self._system(source))
        decoded = next((side.split for side in systems if side.split in SPLITS), None)
        references = [self._reference(found[path], decoded) for path in self.references]
        _check_kinds(systems, references)
        if not references and not systems[0].references:  # A later system's order is the one.
            references = [next(side for side in systems if side.references)]
        keyed = (references or systems)[0].format in ("kaldi", "trn")
        columns = [self._column(n, found[path], keyed) for n, path in self.column_files.items()]
        sides = joined([*references, *systems, *columns], self.encoding, stack)
        present = {LENGTH, *(name for side in sides for name in side.columns)}
        for name in column_names(self.columns):
            if name not in present:
                hint = "; for a file of values, write NAME=FILE"
                raise S2SError(f"{unknown_name('column', name, present)}{hint}".replace("?;", "?"))
        if guessed := [side.name for side in sides if side.guessed]:
            log.info("joined by the ids in %s", ", ".join(guessed))
        task = self._task(sides)
        start, end = len(references), len(references) + len(systems)
        return Panel(sides[start:end], sides[:start], sides[end:], task), saved

    def _task(self, sides: Sequence[Segments]) -> str:
        """The first of `sides` has the references, if any file does."""
        if self.task is not None and self.task not in SCHEMAS:
            raise unknown_name("task", self.task, SCHEMAS)
        for side in (side for side in sides if side.artifact):
            if self.task not in (None, side.task):
                raise S2SError(f"{side.name}: its task is {side.task}; leave out --task")
        tasks = (side.task for side in sorted(sides, key=lambda side: not side.artifact))
        if task := self.task or next(filter(None, tasks), None):
            return task
        return "lm" if sides[0].context else "tag" if holds_tags(sides[0]) else "translate"

    @property
    def _wanted(self) -> set[str]:
        """The columns to read from any side that has them."""
        grouping = {name for schema in SCHEMAS.values() for name in schema.groups}
        return (grouping | set(column_names(self.columns))) - {LENGTH, *self.column_files}

    def _system(self, source: _Source) -> Segments:
        if isinstance(source, Artifact):
            return hypotheses_of(source, None if self.references else self.split, self._wanted)
        return read_file(source, self.encoding, self.format, columns=self._wanted)

    def _reference(self, source: _Source, decoded: str | None) -> Segments:
        if isinstance(source, Artifact):
            return references_of(source, self.split or decoded, self._wanted)
        suffix = source.plain_name.suffix.lower()
        shared = self.format != "jsonl" and suffix not in (".jsonl", ".ndjson", ".json", ".trn")
        format = self.ref_format or (self.format if shared else None)
        return read_file(source, self.encoding, format, as_references=True, columns=self._wanted)

    def _column(self, name: str, source: _Source, keyed: bool) -> Segments:
        if isinstance(source, Artifact):
            raise S2SError(f"{source}: is an artifact; give {name} a file of one value a line")
        values = read_file(source, self.encoding, "kaldi" if keyed else None)

        def read() -> Iterator[Segment]:
            for row in values.read():
                value = row.text.strip()
                yield Segment(id=row.id, columns={name: value} if value else None)

        return replace(values, read=read, columns=[name])


def column_names(columns: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(column.partition("=")[0] for column in columns))


def _whole(sources: Sequence[_Source], stack: ExitStack, gated: bool) -> dict[str, _Source]:
    """Each system by name, with the shards of a decode joined into one."""
    named = {own.name if isinstance(own, InputFile) else str(own): own for own in sources}
    shards = {
        name: shard
        for name, own in named.items()
        if isinstance(own, Artifact)
        and (shard := own.manifest.options.get("shard"))
        and shard[1] > 1
    }
    if not shards:
        return named
    first = next(iter(shards))
    if len(shards) == 1 and not gated:
        log.warning("%s is only shard %d/%d; give every shard", first, *shards[first])
        return named
    from s2s.stages.merge import merge  # It needs more than scoring does.

    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=TEMPORARY))
    whole = {f"{first} and {len(shards) - 1} more": merge(*shards, output=Path(folder, "whole"))}
    return {**whole, **{name: own for name, own in named.items() if name not in shards}}


def _check_kinds(systems: Sequence[Segments], references: Sequence[Segments]) -> None:
    first = systems[0]
    for side in systems:
        if (side.context, side.holds) != (first.context, first.holds):
            kinds = [
                f"context:{s.context}" if s.context else f"decoded {s.holds}" for s in (first, side)
            ]
            raise S2SError(
                f"{first.name} holds {kinds[0]} and {side.name} {kinds[1]}, so they do not "
                "compare; decode both in the same way"
            )
    if references and first.context:
        raise S2SError(f"{first.name}: holds the text that the model scored; leave out --ref")
    if references and first.holds == "speech":
        raise S2SError(f"{first.name}: holds the recordings to compare with; leave out --ref")
    if not references and not any(side.references for side in systems):
        raise S2SError(f"{first.name}: holds no references; give them with --ref")
