"""The rows that `decode` reads: text, audio or a dataset's split, with targets, in shards."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from s2s.audio.write import holds_samples, wav_bytes
from s2s.errors import S2SError
from s2s.schema import AUDIO, CORPUS, DURATION, ID, OUTPUT, TEXT, schema_for
from s2s.stages.decode_files import Names, audio_files, text_files, unicode_name
from s2s.stages.load import BLOCK_ROWS, Block, Model
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, Paths, list_paths
from s2s.store.lines import read_line_blocks
from s2s.store.shards import read_batches, read_table, split_sizes
from s2s.text.english import is_english

FILE = "file"
"""A column that holds each audio file's name, as the user gave it."""
GIVEN = "given target"
"""A column that holds the lines of a file of targets, and is never stored."""
OUTPUT_DURATION = "output_duration"
"""A column of a voice's hypotheses: the seconds of its speech."""
SPEECH_ROWS = 64
"""So many are spoken at a time, since each is a megabyte or so."""

_SILENCE = 1600, 16_000
"""The samples and the rate of what is heard where a voice said nothing."""


@dataclass
class Shard:
    """The rows whose number, from 0, is `index` modulo `count`."""

    index: int = 0
    count: int = 1
    seen: int = 0
    """How many rows of the whole input have gone by."""

    @classmethod
    def parse(cls, shard: str | Sequence[int] | None) -> "Shard":
        if shard is None:
            return cls()
        text = shard if isinstance(shard, str) else "/".join(map(str, shard))
        match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
        if not match or int(match[1]) >= int(match[2]):
            raise S2SError(f"--shard {text}: expected I/N with I from 0 to N-1, such as 0/4")
        return cls(int(match[1]), int(match[2]))

    def among(self, rows: int) -> tuple[slice, range]:
        """Which of the next `rows` rows are this shard's, and their numbers."""
        own = slice((self.index - self.seen) % self.count, None, self.count)
        self.seen += rows
        return own, range(self.seen - rows, self.seen)[own]


@dataclass(frozen=True)
class Input:
    """Files, or else a dataset's split."""

    model: Model
    files: list[InputFile]
    dataset: Artifact | None
    split: str
    targets: InputFile | None
    target_lang: str | None
    encoding: str

    @property
    def hashes(self) -> list[str]:
        return [file.sha256 for file in [*self.files, self.targets] if file]

    @property
    def count(self) -> int | None:
        """How many rows it has at most, if that is known before they are read."""
        if self.dataset:
            return split_sizes(self.dataset).get(self.split, 0)
        return len(self.files) if self.model.hears else None

    @property
    def details(self) -> dict[str, Any]:
        """Where text was read aloud, a recogniser may write "9" for "nine", or the reverse."""
        if not (self.dataset and _is_read_aloud(self.model, self.dataset)):
            return {}
        texts = read_table(self.dataset, self.split, [TEXT])[TEXT][:BLOCK_ROWS].to_pylist()
        return {"normalizer": "spoken-en"} if is_english(texts) else {}

    def blocks(self, shard: Shard) -> Iterator[tuple[pa.RecordBatch, Block]]:
        rows = SPEECH_ROWS if self.model.speaks else BLOCK_ROWS
        for batch, numbers in in_shard(self.batches(), shard, rows):
            yield batch, self.block(batch, numbers)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """With targets it is read twice, so that no row comes unless all of them pair up."""
        if not self.targets:
            return self._plain_batches()
        lines = self.targets.lines(self.encoding)
        if self.model.hears and len(self.files) == 1:
            return with_targets(self._plain_batches(), GIVEN, iter(["\n".join(lines)]))
        counts = sum(map(len, self._plain_batches())), sum(1 for _ in lines)
        if counts[0] != counts[1]:
            raise S2SError(
                f"the input has {counts[0]} {'recordings' if self.model.hears else 'lines'} but "
                f"{self.targets.name} has {counts[1]}; each input needs one target"
            )
        return with_targets(self._plain_batches(), GIVEN, self.targets.lines(self.encoding))

    def block(self, batch: pa.RecordBatch | pa.Table, numbers: Sequence[int]) -> Block:
        rows = batch.to_pydict()
        if GIVEN in rows:
            rows[self.model.task.schema.reference] = rows.pop(GIVEN)
        if self.files and self.model.hears:
            rows[AUDIO] = [str(self.files[place].path) for place in rows[AUDIO]]
        return Block(rows, numbers)

    def _plain_batches(self) -> Iterator[pa.RecordBatch]:
        if self.dataset:
            return dataset_batches(self.model, self.dataset, self.split, self.target_lang)
        if self.model.hears:
            return iter([audio_batch(self.files)])
        return text_batches(self.model, self.files, self.encoding, self.target_lang)


@contextmanager
def open_input(
    model: Model,
    files: Paths,
    data: PathLike | None = None,
    split: str | None = None,
    targets: PathLike | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    hashed: bool = True,
) -> Iterator[Input]:
    """Copies of pipes last as long as the context. Without `hashed`, audio is read only once."""
    files, given = list_paths(files), [] if targets is None else [str(targets)]
    if files and (data is not None or split):
        raise S2SError("give files or --data and --split, not both")
    with ExitStack() as stack:
        found = audio_files(stack, files, hashed) if model.hears else []
        found += text_files(stack, given if model.hears else files + given)
        dataset = None if files else open_dataset(model, data)
        if dataset and dataset.manifest.kind == "hypotheses":
            split = split or next(iter(split_sizes(dataset)))
        plain = Input(model, found, dataset, split or "test", None, target_lang, encoding)
        yield replace(plain, files=found[:-1], targets=found[-1]) if given else plain


def open_dataset(model: Model, data: PathLike | None) -> Artifact:
    if data is None:
        return model.artifact.follow("dataset", "name the data with --data")
    if model.hears and _is_read_aloud(model, dataset := Artifact.open(data)):
        return dataset
    dataset = Artifact.open(data, "dataset")
    if dataset.manifest.task != model.task.name:
        raise S2SError(
            f"{dataset}: is for {dataset.manifest.task}, and the model for {model.task.name}"
        )
    if (has := schema_for(dataset.manifest).input) != model.task.schema.input:
        raise S2SError(f"{dataset}: holds {has}, and the model takes {model.task.schema.input}")
    model.task.check_tokenizer(dataset)
    return dataset


def _is_read_aloud(model: Model, rows: Artifact) -> bool:
    """Whether a recogniser is given a voice's dataset, or its speech."""
    tasks = model.task.name, rows.manifest.task
    return tasks == ("asr", "tts") and rows.manifest.kind in ("dataset", "hypotheses")


def _as_recordings(spoken: pa.RecordBatch) -> pa.RecordBatch:
    """A voice's hypotheses as a dataset. Silence stands for no speech, so its words are errors."""
    silence = wav_bytes(np.zeros(_SILENCE[0]), _SILENCE[1])
    rows = {name: spoken[name] for name in spoken.schema.names}
    wavs, seconds = rows.pop(OUTPUT), rows.pop(OUTPUT_DURATION)
    heard = [wav if holds_samples(wav) else silence for wav in wavs.to_pylist()]
    return pa.record_batch(rows | {AUDIO: pa.array(heard, wavs.type), DURATION: seconds})


def audio_batch(files: Sequence[InputFile]) -> pa.RecordBatch:
    """A row's id is its file's name without the suffix, and its audio is the file's place."""
    names = Names()
    ids = [names.distinct(unicode_name(file.plain_name.stem or "audio")) for file in files]
    given = [unicode_name(file.name) for file in files]
    corpus = ["files"] * len(files)
    return pa.record_batch({ID: ids, CORPUS: corpus, FILE: given, AUDIO: range(len(files))})


def text_batches(
    model: Model, files: Sequence[InputFile], encoding: str, target_lang: str | None
) -> Iterator[pa.RecordBatch]:
    done = 0
    for file in files:
        for lines in read_line_blocks(file.path, encoding, file.name):
            ids = [str(done + number) for number in range(1, len(lines) + 1)]
            names = {ID: ids, CORPUS: [file.plain_name.name] * len(lines)}
            yield pa.record_batch(names | model.task.rows_of(lines, target_lang))
            done += len(lines)


def dataset_batches(
    model: Model, dataset: Artifact, split: str, target_lang: str | None
) -> Iterator[pa.RecordBatch]:
    """`target_lang` picks the rows of that language, and stands in where a row names none."""
    import pyarrow.compute as pc  # Here, so that a filter starts sooner.

    column, ids = model.task.schema.language, model.task.schema.token_columns
    for batch in read_batches(dataset, split):
        batch = batch.select([name for name in batch.schema.names if name not in ids])
        if dataset.manifest.kind == "hypotheses":
            batch = _as_recordings(batch)
        if target_lang and column:
            wanted = pa.array(["", target_lang.lower()])
            batch = batch.filter(pc.is_in(pc.utf8_lower(batch[column]), wanted))
            filled = pc.if_else(pc.equal(batch[column], ""), target_lang, batch[column])
            batch = batch.set_column(batch.schema.get_field_index(column), column, filled)
        yield batch


def with_targets(
    batches: Iterable[pa.RecordBatch], column: str, targets: Iterator[str]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        given = pa.array(list(islice(targets, len(batch))), pa.string())
        yield batch.append_column(column, given)


def in_shard(
    batches: Iterable[pa.RecordBatch], shard: Shard, most: int = BLOCK_ROWS
) -> Iterator[tuple[pa.RecordBatch, range]]:
    """Batches of the shard's rows, none of them empty or large, with the rows' numbers."""
    size = most * shard.count
    for batch in batches:
        for start in range(0, len(batch), size):
            own, numbers = shard.among(len(rows := batch.slice(start, size)))
            if numbers:
                yield rows[own], numbers
