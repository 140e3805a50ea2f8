"""decode: a model and a dataset's split, or text files, to hypotheses or to a stream of lines."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from s2s.errors import S2SError
from s2s.progress import progress
from s2s.stages import decode_inputs as reading
from s2s.stages.decode_inputs import Shard
from s2s.stages.load import Block, Model, load
from s2s.stages.records import Records
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import InputFile, Paths, gather_inputs, list_paths
from s2s.store.lines import read_line_blocks
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter, split_sizes
from s2s.tasks.decoding import Decoder
from s2s.training.task import Output

log = logging.getLogger(__name__)

REVISION = 2
_GIVEN = "given target"  # A column that holds the targets to score, and is never stored.

Batches = Callable[[], Iterator[pa.RecordBatch]]


def decode(
    model: PathLike,
    files: Paths = (),
    *,
    data: PathLike | None = None,
    split: str | None = None,
    targets: PathLike | None = None,
    references: bool = False,
    score: bool | None = None,
    shard: str | Sequence[int] | None = None,
    ensemble: Paths = (),
    target_lang: str | None = None,
    precision: str = "auto",
    encoding: str = "utf-8",
    device: str = "auto",
    threads: int | None = None,
    output: PathLike | None = None,
    **choices: Any,
) -> Artifact:
    """Decode text `files`, or a `split` (test) of `data` (what the model was trained on).

    `choices` are the search's options, such as `beam=1`. With a file of `targets`, or with a
    dataset's `references`, those are scored and nothing is searched for.
    A language model scores a dataset's lines and continues those of files, unless `score` says.
    To get strings back and write nothing, use `s2s.load(model).decode(texts)`.
    """
    files, part = list_paths(files), Shard.parse(shard)
    if files and (data is not None or split):
        raise S2SError("give files or --data and --split, not both")
    if references and (files or targets is not None):
        raise S2SError(
            "--references scores a dataset's own targets; for a file, give --targets alone"
        )
    loaded = load(model, ensemble=ensemble, device=device, precision=precision, threads=threads)
    choices |= {"encoding": encoding, "target_lang": target_lang}
    if loaded.task.schema.scores_input and not files and score is not False:
        choices["context"] = choices.get("context") or "trained"
    decoder, records = _plan(loaded, choices, references or targets is not None, score, part)
    split, inputs, total = split or "test", {"model": loaded.artifact}, None
    inputs |= {f"ensemble-{n}": other for n, other in enumerate(loaded.ensemble, 1)}
    options = {"split": split, "target_lang": target_lang, "precision": loaded.hardware.precision}
    options |= records.settings
    settled: dict[str, Any] = options | ({"shard": [part.index, part.count]} if shard else {})
    with ExitStack() as stack:
        texts, given = _gather(stack, files, targets)
        if files:
            settled |= {"files": [file.plain_name.name for file in texts]}
            batches = partial(reading.text_batches, loaded, texts, encoding, target_lang)
        else:
            inputs["dataset"] = dataset = reading.open_dataset(loaded, data)
            total = len(range(split_sizes(dataset).get(split, 0))[part.index :: part.count])
            batches = partial(reading.dataset_batches, loaded, dataset, split, target_lang)
        hashes = [file.sha256 for file in texts + given]
        settled |= {"encoding": encoding} if hashes else {}
        if records.scoring:
            scored = "lines" if records.of_lines else "references" if references else "targets"
            settled["scored"] = scored

        def write(draft: Draft) -> None:
            rows = reading.in_shard(_with_given(batches, given, encoding), part)
            _write(loaded, decoder, records, rows, ShardWriter(draft, split), total)
            if not part.seen:
                raise S2SError("there are no rows to decode; check the input and --target-lang")
            draft.details |= records.details
            draft.details |= {"rows_of_whole": part.seen, "file_hashes": hashes} if shard else {}

        recipe = Recipe("decode", REVISION, "hypotheses", loaded.task.name, settled, inputs, hashes)
        return publish(recipe, output, write)


def decode_lines(
    model: Model,
    files: Sequence[str],
    *,
    as_json: bool = False,
    score: bool | None = None,
    targets: PathLike | None = None,
    shard: str | Sequence[int] | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    **choices: Any,
) -> Iterator[str]:
    """What the filter prints for `files`, each line as soon as it is known."""
    part, task = Shard.parse(shard), model.task
    choices |= {"encoding": encoding, "target_lang": target_lang}
    decoder, records = _plan(model, choices, targets is not None, score, part)

    def streamed() -> Iterator[Block]:
        for file in files:
            for lines in read_line_blocks(file, encoding):
                own, numbers = part.among(len(lines))
                yield Block(task.rows_of(lines[own], target_lang), numbers)

    def paired() -> Iterator[Block]:
        """Read twice, so that nothing is printed for lines that do not pair up."""
        with ExitStack() as stack:
            texts, given = _gather(stack, files, targets)
            batches = partial(reading.text_batches, model, texts, encoding, target_lang)
            for batch, numbers in reading.in_shard(_with_given(batches, given, encoding), part):
                yield _block(model, batch, numbers)

    with model.running(decoder, records.scoring) as run:
        for block in streamed() if targets is None else paired():
            sources = block.rows[task.schema.input]
            for number, source, found in zip(block.numbers, sources, run(block), strict=True):
                if as_json:
                    record = {task.schema.input: source} | records.as_json(found) | records.details
                    yield json.dumps(record, ensure_ascii=False)
                else:
                    yield from records.as_lines(number, found)


def _plan(
    model: Model, choices: dict[str, Any], given: bool, score: bool | None, shard: Shard
) -> tuple[Decoder, Records]:
    """Settle whether to search or to score. `given` says that there are targets to score."""
    name, schema = model.task.name, model.task.schema
    if given and schema.scores_input:
        raise S2SError(f"a model for {name} takes no targets; --score scores its input")
    if score and not schema.scores_input:
        raise S2SError(
            f"--score is for a language model; for {name}, give --targets or --references"
        )
    scoring = given or bool(choices.get("context") if score is None else score)
    decoder = model.decoder(choices, scoring)
    records = Records(schema, decoder.options, scoring)
    if shard.count > 1 and records.details.get("context") == "running":
        raise S2SError(
            "in running context each line is scored after all before it, so --shard cannot "
            "leave any out; give --context line"
        )
    return decoder, records


def _gather(
    stack: ExitStack, files: Sequence[str], targets: PathLike | None
) -> tuple[list[InputFile], list[InputFile]]:
    given = [] if targets is None else [str(targets)]
    found = stack.enter_context(gather_inputs([*files, *given]))
    texts = [reading.text_file(found[path]) for path in [*files, *given]]
    return texts[: len(files)], texts[len(files) :]


def _with_given(
    batches: Batches, given: Sequence[InputFile], encoding: str
) -> Iterator[pa.RecordBatch]:
    if not given:
        return batches()
    reading.check_line_count(batches(), given[0], encoding)
    return reading.with_targets(batches(), _GIVEN, given[0].lines(encoding))


def _block(model: Model, batch: pa.RecordBatch, numbers: range) -> Block:
    rows = batch.to_pydict()
    if _GIVEN in rows:
        rows[model.task.schema.reference] = rows.pop(_GIVEN)
    return Block(rows, numbers)


def _write(
    model: Model,
    decoder: Decoder,
    records: Records,
    batches: Iterable[tuple[pa.RecordBatch, range]],
    writer: ShardWriter,
    total: int | None,
) -> None:
    started, scoring = time.perf_counter(), records.scoring
    with writer, progress("decoding", total) as show, model.running(decoder, scoring) as run:
        for batch, numbers in batches:
            outputs: list[Output] = []
            for output in run(_block(model, batch, numbers)):
                outputs.append(output)
                show(done := writer.rows + len(outputs), f"{done:,} rows")
            batch = batch.select([name for name in batch.schema.names if name != _GIVEN])
            writer.write(records.add_columns(batch, outputs))
    log.info(
        "%s rows in %.1f s; %s", f"{writer.rows:,}", time.perf_counter() - started, model.hardware
    )
