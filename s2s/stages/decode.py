"""decode: a model and a dataset's split, or text files, to hypotheses."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc

from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import CORPUS, ID, OUTPUT, SCORE
from s2s.stages.load import DEFAULT_BEAM, Model, load
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, gather_inputs
from s2s.store.lines import read_line_blocks
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter, read_batches, split_sizes

log = logging.getLogger(__name__)

REVISION = 1


def decode(
    model: PathLike,
    files: Sequence[PathLike] = (),
    *,
    data: PathLike | None = None,
    split: str | None = None,
    beam: int = DEFAULT_BEAM,
    target_lang: str | None = None,
    precision: str = "auto",
    encoding: str = "utf-8",
    device: str = "auto",
    threads: int | None = None,
    output: PathLike | None = None,
) -> Artifact:
    """Decode text `files`, or a `split` (test) of `data` (what the model was trained on).

    To get strings back and write nothing, use `s2s.load(model).decode(texts)`.
    """
    if files and (data is not None or split):
        raise S2SError("give files or --data and --split, not both")
    loaded = load(model, device=device, precision=precision, threads=threads)
    split, inputs, hashes, total = split or "test", {"model": loaded.artifact}, [], None
    options = {
        "split": split,
        "beam": beam,
        "target_lang": target_lang,
        "precision": loaded.hardware.precision,
    }
    with ExitStack() as stack:
        if files:
            found = stack.enter_context(gather_inputs([str(file) for file in files]))
            texts = [_text_file(found[str(file)]) for file in files]
            hashes = [file.sha256 for file in texts]
            options |= {"files": [file.plain_name.name for file in texts], "encoding": encoding}
            batches = _text_batches(loaded, texts, encoding, target_lang)
        else:
            inputs["dataset"] = dataset = _dataset(loaded, data)
            total = split_sizes(dataset).get(split)
            batches = _dataset_batches(loaded, dataset, split, target_lang)
        recipe = Recipe("decode", REVISION, "hypotheses", loaded.task.name, options, inputs, hashes)
        return publish(
            recipe, output, lambda draft: _write(loaded, batches, beam, split, total, draft)
        )


def _dataset(model: Model, data: PathLike | None) -> Artifact:
    if data is None:
        return model.artifact.follow("dataset", "name the data with --data")
    dataset = Artifact.open(data, "dataset")
    if dataset.manifest.task != model.task.name:
        raise S2SError(
            f"{dataset}: is for {dataset.manifest.task}, and the model for {model.task.name}"
        )
    model.task.check_tokenizer(dataset)
    return dataset


def _text_file(found: InputFile | Artifact) -> InputFile:
    if isinstance(found, Artifact):
        raise S2SError(f"{found}: is an artifact, not text; give a dataset with --data")
    return found


def _text_batches(
    model: Model, files: Sequence[InputFile], encoding: str, target_lang: str | None
) -> Iterator[pa.RecordBatch]:
    done = 0
    for file in files:
        for lines in read_line_blocks(file.path, encoding, file.name):
            ids = [str(done + number) for number in range(1, len(lines) + 1)]
            names = {ID: ids, CORPUS: [file.plain_name.name] * len(lines)}
            yield pa.record_batch(names | model.task.rows_of(lines, target_lang))
            done += len(lines)


def _dataset_batches(
    model: Model, dataset: Artifact, split: str, target_lang: str | None
) -> Iterator[pa.RecordBatch]:
    """`target_lang` picks the rows of that language, and stands in where a row names none."""
    column = model.task.schema.language
    for batch in read_batches(dataset, split):
        batch = batch.select(
            [name for name in batch.schema.names if name not in model.task.columns]
        )
        if target_lang:
            batch = batch.filter(pc.is_in(batch[column], pa.array(["", target_lang])))
            filled = pa.repeat(target_lang, len(batch))
            batch = batch.set_column(batch.schema.get_field_index(column), column, filled)
        yield batch


def _write(
    model: Model,
    batches: Iterable[pa.RecordBatch],
    beam: int,
    split: str,
    total: int | None,
    draft: Draft,
) -> None:
    started = time.perf_counter()
    with ShardWriter(draft, split) as writer, progress("decoding", total) as show:
        for batch in batches:
            outputs = []
            for output in model.outputs(batch.to_pydict(), beam):
                outputs.append(output)
                show(done := writer.rows + len(outputs), f"{done:,} rows")
            kept = [name for name in batch.schema.names if name not in (OUTPUT, SCORE)]
            batch = batch.select(kept).append_column(
                OUTPUT, pa.array([o.text for o in outputs], pa.string())
            )
            writer.write(
                batch.append_column(SCORE, pa.array([o.score for o in outputs], pa.float32()))
            )
    if not writer.rows:
        raise S2SError("there are no rows to decode; check the input and --target-lang")
    log.info(
        "%s rows in %.1f s; %s", f"{writer.rows:,}", time.perf_counter() - started, model.hardware
    )
