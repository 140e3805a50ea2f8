"""The tables of formats for `classify` and `tag`, and the corpora that inputs hold."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from s2s.corpora import tables
from s2s.corpora.artifacts import stored_rows
from s2s.corpora.formats import FORMATS, Corpus, told_apart
from s2s.corpora.labelled import folders, sentences, texts
from s2s.corpora.labelled.folders import Part
from s2s.corpora.labelled.texts import Expected
from s2s.corpora.rows import Reading, Row
from s2s.corpora.speech.inputs import Input, place_of
from s2s.corpora.speech.stores import Disk, Place
from s2s.errors import S2SError, unknown_name
from s2s.schema import LABEL, OUTPUT, SPLITS, TAGS, TEXT_PAIR, TaskSchema, schema_for
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile
from s2s.store.manifest import hash_file, hash_value

Reader = Callable[[InputFile, Expected, Reading], Iterator[Row]]


@dataclass(frozen=True)
class Readers:
    formats: Mapping[str, Reader]
    detect: Callable[[InputFile, Expected, Reading], str]
    """Names the format of a file whose suffix does not."""
    max_columns: int


READERS = {
    "classify": Readers(
        {
            "csv": partial(texts.read_table, tables.CSVS),
            "tsv": partial(texts.read_table, [tables.TSV]),
            "jsonl": texts.read_jsonl,
            "fasttext": texts.read_fasttext,
            "lines": texts.read_label_first,
            "text": texts.read_text,
        },
        texts.detect,
        max_columns=3,
    ),
    "tag": Readers(
        {"conll": sentences.read_conll, "jsonl": sentences.read_jsonl, "text": sentences.read_text},
        sentences.detect,
        max_columns=2,
    ),
}
FOLDER = "folder"
_WITHOUT_COLUMNS = ("fasttext", "lines", "text", FOLDER, "dataset", "hypotheses")


class Finder:
    """Finds corpora, whose readers share what training's have shown of the labels."""

    def __init__(
        self, task: str, schema: TaskSchema, format: str | None, reading: Reading, scratch: Path
    ) -> None:
        """Files in tars are copied to `scratch`."""
        self._task, self._schema, self._readers = task, schema, READERS[task]
        self._format = None if format == FOLDER and schema.reference == LABEL else format
        self._reading, self._scratch = reading, scratch
        self._trained: set[str] = set()
        self._paired: dict[bool, str] = {}
        if self._format is not None and self._format not in self._readers.formats:
            raise unknown_name("format", self._format, self._readers.formats)
        if len(reading.columns) > self._readers.max_columns:
            usual = "TEXT [TEXT2] LABEL" if schema.reference == LABEL else "WORDS TAGS"
            raise S2SError(f"--columns {' '.join(reading.columns)}: give --columns {usual}")

    def corpora(self, inputs: Mapping[str, Sequence[Input]]) -> list[Corpus]:
        """An input that has its own splits gives `--train` those of them that are not given."""
        given = [split for split, items in inputs.items() if items]
        has_classes, corpora = self._schema.reference == LABEL, []
        for split in given:
            places = [place_of(it) for it in inputs[split] if not isinstance(it, Artifact)]
            classes = folders.as_classes(places) if has_classes else None
            corpora += [self._of_part(classes, split)] if classes else []
            for item in inputs[split]:
                if isinstance(item, Artifact):
                    corpora.append(self._of_artifact(item, split))
                elif not classes:
                    parts = folders.parts_of(place_of(item), has_classes)
                    targets = _targets(parts, split, given, place_of(item))
                    corpora += [self._of_part(part, target) for part, target in targets]
        corpora.sort(key=lambda corpus: SPLITS.index(corpus.split))
        return list(told_apart(corpora))

    def settled(self, corpus: Corpus) -> Corpus:
        """With its format, which may depend on the labels in the corpora that were read before."""
        expected = Expected(corpus.split != "test", self._trained)
        [file] = corpus.inputs
        if isinstance(file, InputFile) and corpus.format != FOLDER:
            detect = partial(self._readers.detect, file, expected, corpus.reading)
            name = corpus.format or detect()
            if name == "lines" and self._trained and not expected.required and detect() == "text":
                name = "text"  # `--format lines` was for the files that have labels.
            read = partial(self._readers.formats[name], file, expected)
            corpus = replace(corpus, format=name, read=read)
        if self._reading.columns and corpus.format in _WITHOUT_COLUMNS:
            corpus.reading.remark(f"--columns does not apply to its format, {corpus.format}")
        return replace(corpus, read=partial(self._checked, corpus))

    def _checked(self, corpus: Corpus, reading: Reading) -> Iterator[Row]:
        """Training drops its rows that have no label, with that reason. No score could use them."""
        reference, file = self._schema.reference, corpus.files[0]
        labelled = corpus.format == FOLDER
        # GLUE's test files, as the Hugging Face hub has them, give -1 for every label.
        blanks = {""} if corpus.split != "test" or "-1" in self._trained else {"", "-1"}
        rows = corpus.read(reading.afresh())
        labelled = labelled or any(row[reference] not in blanks for row in rows)
        hint = "; tabs or spaces go between a word and its tag" * (corpus.format == "conll")
        paired = None
        for row in corpus.read(reading):
            if not labelled and corpus.split != "test":
                raise S2SError(f"{file}: has no {reference}, which only --test may lack{hint}")
            paired = paired or bool(row.get(TEXT_PAIR))
            if corpus.split == "train" and reference == LABEL:
                self._trained.add(row[LABEL])
            if not labelled:
                row[reference] = ""
                reading.note(f"rows with no {reference}, which can be decoded but not scored")
            elif not row[reference] and corpus.split != "train":
                reading.note(f"rows skipped for having no {reference}")
                continue
            yield row
        self._paired |= {} if paired is None else {paired: file}
        if len(self._paired) > 1:
            raise S2SError(
                f"{self._paired[True]} has pairs of texts, but {self._paired[False]} has single "
                "ones; name the columns with --columns, or prepare them apart"
            )

    def _of_artifact(self, artifact: Artifact, split: str) -> Corpus:
        kind, schema = artifact.manifest.kind, self._schema
        if artifact.manifest.task != self._task or schema_for(artifact.manifest) != schema:
            raise S2SError(
                f"{artifact}: is a {artifact.manifest.task} {kind}; "
                f"give {self._task} hypotheses or a dataset, of text"
            )

        as_words = artifact.manifest.options.get("split_words")

        def read(reading: Reading) -> Iterator[Row]:
            for row in stored_rows(artifact, split):
                if kind == "hypotheses":
                    if schema.reference == TAGS and not (as_words or row.get(TAGS)):
                        raise S2SError(
                            f"{artifact}: holds entities, and no tag for each word; put spaces "
                            "between the words, and decode them with --split-words"
                        )
                    row[schema.reference] = row.pop(OUTPUT)
                yield dict.fromkeys(schema.columns[2:], "") | row

        return Corpus(split, f"{kind}.{split}", kind, (artifact,), self._reading, read)

    def _of_part(self, part: Part, split: str) -> Corpus:
        read = partial(folders.read_classes, part)
        if part.classes is None:
            file = self._on_disk(part.place)
            suffix, known = file.plain_name.suffix.lower(), self._readers.formats
            by_suffix = (it for it in known if it in FORMATS and suffix in FORMATS[it].suffixes)
            name = self._format or next(by_suffix, "")
            return Corpus(split, file.plain_name.stem, name, (file,), self._reading, read)
        hashes = [
            [name, own[0].tree.digest([it.path for it in own]), [Path(it.path).name for it in own]]
            for name, own in part.classes.items()
            if own
        ]
        whole = InputFile(str(part.place), Path(), hash_value(hashes))
        return Corpus(split, part.place.name, FOLDER, (whole,), self._reading, read)

    def _on_disk(self, place: Place) -> InputFile:
        if isinstance(place.tree, Disk):
            path = place.tree.real(place.path)
        else:
            path = Path(tempfile.mkdtemp(dir=self._scratch), "copy")
            for _, opener in place.tree.openers([place.path]):
                with opener() as content, path.open("wb") as copy:
                    shutil.copyfileobj(folders.from_start(content), copy)
        return InputFile(str(place), path, hash_file(path))


def _targets(
    parts: Sequence[Part], split: str, given: Collection[str], place: Place
) -> list[tuple[Part, str]]:
    own = {part.split for part in parts}
    if own != {None} and split not in own and (len(own) > 1 or split == "train"):
        raise S2SError(
            f"{place}: has {' and '.join(sorted(filter(None, own)))} parts, and none for {split}; "
            "name the part that you mean"
        )
    if len(own) == 1:
        return [(part, split) for part in parts]
    wanted = {split, *(set(SPLITS) - set(given) if split == "train" else ())}
    return [(part, part.split) for part in parts if part.split and part.split in wanted]
