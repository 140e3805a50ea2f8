"""The rows that `decode` reads: lines of text or a dataset's split, with targets, in shards."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from s2s.errors import S2SError
from s2s.schema import CORPUS, ID
from s2s.stages.load import BLOCK_ROWS, Model
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile
from s2s.store.lines import read_line_blocks
from s2s.store.shards import read_batches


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


def open_dataset(model: Model, data: PathLike | None) -> Artifact:
    if data is None:
        return model.artifact.follow("dataset", "name the data with --data")
    dataset = Artifact.open(data, "dataset")
    if dataset.manifest.task != model.task.name:
        raise S2SError(
            f"{dataset}: is for {dataset.manifest.task}, and the model for {model.task.name}"
        )
    model.task.check_tokenizer(dataset)
    return dataset


def text_file(found: InputFile | Artifact) -> InputFile:
    if isinstance(found, Artifact):
        raise S2SError(f"{found}: is an artifact, not text; give a dataset with --data")
    return found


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
        if target_lang and column:
            wanted = pa.array(["", target_lang.lower()])
            batch = batch.filter(pc.is_in(pc.utf8_lower(batch[column]), wanted))
            filled = pc.if_else(pc.equal(batch[column], ""), target_lang, batch[column])
            batch = batch.set_column(batch.schema.get_field_index(column), column, filled)
        yield batch


def check_line_count(batches: Iterable[pa.RecordBatch], targets: InputFile, encoding: str) -> None:
    counts = sum(map(len, batches)), sum(1 for _ in targets.lines(encoding))
    if counts[0] != counts[1]:
        raise S2SError(
            f"the input has {counts[0]} lines but {targets.name} has {counts[1]}; "
            "each input needs one target"
        )


def with_targets(
    batches: Iterable[pa.RecordBatch], column: str, targets: Iterator[str]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        given = pa.array(list(islice(targets, len(batch))), pa.string())
        yield batch.append_column(column, given)


def in_shard(
    batches: Iterable[pa.RecordBatch], shard: Shard
) -> Iterator[tuple[pa.RecordBatch, range]]:
    """Batches of the shard's rows, none of them empty or large, with the rows' numbers."""
    size = BLOCK_ROWS * shard.count
    for batch in batches:
        for start in range(0, len(batch), size):
            own, numbers = shard.among(len(rows := batch.slice(start, size)))
            if numbers:
                yield rows[own], numbers
