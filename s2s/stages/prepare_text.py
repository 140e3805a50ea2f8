"""`prepare` for the tasks whose input is text."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.corpora.census import report_labels
from s2s.corpora.cleaning import Limits
from s2s.corpora.formats import Corpus, find_corpora
from s2s.corpora.hashes import HELD_OUT_ROWS
from s2s.corpora.languages import show
from s2s.corpora.report import report_corpora, report_splits, why_dropped
from s2s.corpora.rows import Reading
from s2s.corpora.splitting import REJECTED, Splitter
from s2s.corpora.survey import Survey
from s2s.errors import S2SError
from s2s.schema import BY_INPUT, SPLITS, TaskSchema
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, gather_inputs
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.spool import Spool

if TYPE_CHECKING:
    from s2s.corpora.speech.inputs import Input

log = logging.getLogger(__name__)

REVISION = 3


@dataclass(frozen=True)
class TextJob:
    task: str
    schema: TaskSchema
    paths: Mapping[str, Sequence[str]]
    format: str | None
    reading: Reading
    limits: Limits
    held_out: int | None
    drop_duplicates: bool
    drop_overlap: bool
    output: PathLike | None

    def of_files(self) -> Artifact:
        with gather_inputs([path for split in SPLITS for path in self.paths[split]]) as found:
            inputs = {split: [found[path] for path in self.paths[split]] for split in SPLITS}
            return self._publish(find_corpora(self.task, inputs, self.format, self.reading))

    def of_labelled(self, found: Mapping[str, "Input"]) -> Artifact:
        """`found` has what each path stands for, which may be a folder or a tar."""
        from s2s.corpora.labelled.formats import Finder

        inputs = {split: [found[path] for path in self.paths[split]] for split in SPLITS}
        with tempfile.TemporaryDirectory(prefix="s2s-") as scratch:
            finder = Finder(self.task, self.schema, self.format, self.reading, Path(scratch))
            return self._publish(finder.corpora(inputs), finder.settled)

    def _publish(
        self, corpora: Sequence[Corpus], settled: Callable[[Corpus], Corpus] = lambda it: it
    ) -> Artifact:
        schema, reading, size = self.schema, self.reading, self.held_out
        given = {corpus.split for corpus in corpora}
        missing = [it for it in SPLITS if "train" in given and it not in given and size != 0]

        def write(draft: Draft) -> None:
            with Spool(draft.folder) as spool:
                survey = Survey(schema, spool, self.limits, len(SPLITS) * (size or HELD_OUT_ROWS))
                for corpus in corpora:
                    survey.read(settled(corpus))
                direction = survey.settle_directions(asked=bool(reading.directions))
                held = survey.hold_out(missing, size)
                splitter = Splitter(
                    survey, held, direction, self.drop_duplicates, self.drop_overlap
                )
                splitter.write(draft)
            draft.details = splitter.details() | {"corpora": survey.corpora}
            if "train" in given and "train" not in draft.details["splits"]:
                dropped = why_dropped(draft.details["splits"][REJECTED]["reasons"])
                files = " ".join(corpora[0].files)
                raise S2SError(f"{files}: no training {schema.unit} is left: {dropped}")

        dataset = publish(self._recipe(corpora), self.output, write)
        details = dataset.manifest.details
        report_corpora(details, schema)
        for direction in reading.directions:
            if list(direction) not in details["pairs"]:
                log.warning("--langs asks for %s, but no corpus has it", show(direction))
        if schema.languages:
            _warn_of_unturned(details, asked=bool(reading.directions))
        report_splits(details["splits"], schema, missing)
        report_labels(details)
        return dataset

    def _recipe(self, corpora: Sequence[Corpus]) -> Recipe:
        items = [item for corpus in corpora for item in corpus.inputs]
        options = asdict(self.limits) | {
            "corpora": [corpus.options for corpus in corpora],
            "langs": [show(direction) for direction in self.reading.directions],
            "columns": list(self.reading.columns),
            "encoding": self.reading.encoding,
            "held_out": self.held_out,
            "drop_duplicates": self.drop_duplicates,
            "drop_overlap": self.drop_overlap,
        }
        artifacts = {
            f"corpus {number}": item
            for number, item in enumerate(items, 1)
            if isinstance(item, Artifact)
        }
        hashes = [item.sha256 for item in items if isinstance(item, InputFile)]
        return Recipe(
            "prepare", REVISION, "dataset", self.task, options, artifacts, hashes,
            input=self.schema.input if (self.task, self.schema.input) in BY_INPUT else None,
        )  # fmt: skip


def _warn_of_unturned(details: dict[str, Any], asked: bool) -> None:
    """Back-translations left as they were decoded would teach the model the wrong direction."""
    real = {it for c in details["corpora"] if c["format"] != "hypotheses" for it in c["rows"]}
    for corpus in details["corpora"]:
        for direction in () if asked else corpus["rows"].keys() - real:
            if (reverse := show(direction.split("-")[::-1])) in real:
                log.warning(
                    "%s goes %s and the rest %s; for back-translation, add --langs %s",
                    corpus["files"][0], direction, reverse, reverse,
                )  # fmt: skip
