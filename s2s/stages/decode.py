"""decode: a model and a dataset's split, or files, to hypotheses or to a stream of lines."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

from s2s.errors import S2SError, unknown_name
from s2s.progress import progress
from s2s.stages.decode_files import read_clip, refuse_audio
from s2s.stages.decode_inputs import GIVEN, Input, Shard, open_input
from s2s.stages.decode_outputs import SUBTITLES, TIMED, Failures, Printout, check_output
from s2s.stages.lattices import check_lattices, copy_lattices, lattices_at, lattices_in
from s2s.stages.load import Block, Model, load
from s2s.stages.records import Records
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import Paths, list_paths
from s2s.store.lines import read_line_blocks
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter
from s2s.tasks.decoding import Decoder

log = logging.getLogger(__name__)

REVISION = 2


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
    to: str | None = None,
    lattices: PathLike | None = None,
    ensemble: Paths = (),
    target_lang: str | None = None,
    precision: str = "auto",
    encoding: str = "utf-8",
    device: str = "auto",
    threads: int | None = None,
    output: PathLike | None = None,
    **choices: Any,
) -> Artifact:
    """Decode `files` of text or audio, or a `split` (test) of `data` (the model's own).

    `choices` are the search's options, such as `beam=1`. With a file of `targets`, or with a
    dataset's `references`, those are scored, or aligned with audio, and nothing is searched for.
    A language model scores a dataset's lines and continues those of files, unless `score` says.
    With `to`, the artifact also holds the outputs in that format. A recording that cannot be read
    keeps its row, and is counted in the manifest's `details["failed"]`.
    To get strings back and write nothing, use `s2s.load(model).decode(inputs)`.
    """
    files, part = list_paths(files), Shard.parse(shard)
    check_output(output, to)
    loaded = load(model, ensemble=ensemble, device=device, precision=precision, threads=threads)
    if to and loaded.speaks:
        raise S2SError(f"--to {to} does not apply to a voice's hypotheses; --wav writes files")
    choices |= {"encoding": encoding, "target_lang": target_lang}
    decoder, records = _plan(loaded, choices, files, targets, references, score, part, to, lattices)
    inputs = {"model": loaded.artifact}
    inputs |= {f"ensemble-{n}": other for n, other in enumerate(loaded.ensemble, 1)}
    with open_input(loaded, files, data, split, targets, target_lang, encoding) as source:
        inputs |= {"dataset": source.dataset} if source.dataset else {}
        settled: dict[str, Any] = {"split": source.split, "target_lang": target_lang}
        settled |= {"precision": loaded.hardware.precision} | records.settings
        settled |= {"shard": [part.index, part.count]} if shard else {}
        settled |= {"to": to} if to else {}
        names = [file.name if loaded.hears else file.plain_name.name for file in source.files]
        settled |= {"files": names} if files else {}
        settled |= {"encoding": encoding} if source.hashes else {}
        if records.scoring:
            scored = "lines" if records.of_lines else "references" if references else "targets"
            settled["scored"] = scored

        def write(draft: Draft) -> None:
            _write(source, decoder, records, part, to, draft)
            if not part.seen:
                raise S2SError("there are no rows to decode; check the input and --target-lang")
            draft.details |= records.details | source.details
            whole = {"rows_of_whole": part.seen, "file_hashes": source.hashes}
            draft.details |= whole if shard else {}

        task = loaded.task.name
        recipe = Recipe("decode", REVISION, "hypotheses", task, settled, inputs, source.hashes)
        hypotheses = publish(recipe, output, write)
    if lattices:
        copy_lattices(hypotheses.path, lattices)
    return hypotheses


def decode_lines(
    model: Model,
    files: Sequence[str] = (),
    *,
    to: str = "text",
    wav: PathLike | BinaryIO | None = None,
    data: PathLike | None = None,
    split: str | None = None,
    targets: PathLike | None = None,
    references: bool = False,
    score: bool | None = None,
    shard: str | Sequence[int] | None = None,
    lattices: PathLike | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    **choices: Any,
) -> Iterator[str]:
    """What the filter prints, each line as soon as it is known. It raises last if a row failed.

    A voice speaks into `wav`, a file, a folder or a stream, and its lines name what was written.
    """
    if wav is not None and not model.speaks:
        raise S2SError(f"--wav is for a voice, and this is a model for {model.task.name}")
    part, failures = Shard.parse(shard), Failures()
    choices |= {"encoding": encoding, "target_lang": target_lang}
    decoder, records = _plan(model, choices, files, targets, references, score, part, to, lattices)

    def streamed() -> Iterator[Block]:
        for file in files:
            refuse_audio(str(file))
            for lines in read_line_blocks(file, encoding):
                own, numbers = part.among(len(lines))
                yield Block(model.task.rows_of(lines[own], target_lang), numbers)

    def decoded() -> Generator[tuple[int, dict[str, Any], Any], None, None]:
        with ExitStack() as stack:
            blocks = streamed()
            if model.hears or targets is not None or data is not None or split or not files:
                source = stack.enter_context(
                    open_input(model, files, data, split, targets, target_lang, encoding, False)
                )
                if to in SUBTITLES and source.count != 1:
                    raise S2SError(
                        f"--to {to} holds one recording, and there are {source.count}; "
                        "with -o DIR, each gets a file of its own"
                    )
                blocks = (block for _, block in source.blocks(part))
            keep = stack.enter_context(lattices_at(lattices, decoder))
            run = stack.enter_context(model.running(decoder, records.scoring))
            for block in blocks:
                for (number, row), found in zip(block.each_row(), run(block), strict=True):
                    failures.note(row, found)
                    keep(row, found)
                    yield number, row, found

    with closing(decoded()) as rows:
        if model.speaks:
            from s2s.stages.decode_speech import write_speech

            yield from write_speech(rows, wav, to, getattr(decoder.options, "rate", 1.0))
        else:
            yield from (line for row in rows for line in records.printed(to, *row))
    if failures.count:
        raise failures.error(failures.count)


def _plan(
    model: Model,
    choices: dict[str, Any],
    files: Sequence[str],
    targets: PathLike | None,
    references: bool,
    score: bool | None,
    shard: Shard,
    to: str | None,
    lattices: PathLike | None,
) -> tuple[Decoder, Records]:
    """Settle whether to search or to score, and what the outputs must hold."""
    name, schema, given = model.task.name, model.task.schema, references or targets is not None
    if references and (files or targets is not None):
        raise S2SError(
            "--references scores a dataset's own targets; for a file, give --targets alone"
        )
    if given and schema.scores_input:
        raise S2SError(f"a model for {name} takes no targets; --score scores its input")
    if score and not schema.scores_input:
        raise S2SError(
            f"--score is for a language model; for {name}, give --targets or --references"
        )
    if schema.scores_input and not files and score is not False:
        choices["context"] = choices.get("context") or "trained"
    kind = records_class(model)
    if to in TIMED and not model.hears:
        raise S2SError(f"--to {to} is for audio, and a model for {name} takes text")
    if to and to not in kind.formats:
        raise unknown_name("format", to, kind.formats)
    choices |= {"times": True} if to in TIMED else {}
    if lattices:
        if "lattice" not in model.task.Options.model_fields or given:
            raise S2SError("--lattices is for the search of a CTC model for speech")
        check_lattices(lattices)
        choices["lattice"] = True
    if choices.get("style") is not None and model.speaks:
        choices["style"] = read_clip(choices["style"])
    scoring = given or bool(choices.get("context") if score is None else score)
    decoder = model.decoder(choices, scoring)
    records = kind(schema, decoder.options, scoring)
    in_columns = (
        to == "text" and hasattr(own := records.options, "more_columns") and own.more_columns()
    )
    if (to in TIMED or in_columns) and (choices.get("n_best") or 1) > 1:
        raise S2SError(f"--to {to} holds the best output alone; for --n-best, give --to jsonl")
    if shard.count > 1 and records.details.get("context") == "running":
        raise S2SError(
            "in running context each line is scored after all before it, so --shard cannot "
            "leave any out; give --context line"
        )
    return decoder, records


def records_class(model: Model) -> type[Records]:
    if model.speaks:
        from s2s.stages.records_speech import SpeechRecords

        return SpeechRecords
    if not model.hears:
        return Records
    from s2s.stages.records_audio import AudioRecords  # It imports the libraries for audio.

    return AudioRecords


def _write(
    source: Input, decoder: Decoder, records: Records, part: Shard, to: str | None, draft: Draft
) -> None:
    model, started, failures = source.model, time.perf_counter(), Failures()
    total = source.count and len(range(source.count)[part.index :: part.count])
    with (
        ShardWriter(draft, source.split) as writer,
        Printout(draft.folder, records, to) as printout,
        lattices_in(draft.folder, decoder) as keep,
        progress("decoding", total) as show,
        model.running(decoder, records.scoring) as run,
    ):
        for batch, block in source.blocks(part):
            outputs = []
            for (number, row), output in zip(block.each_row(), run(block), strict=True):
                failures.note(row, output)
                printout.add(number, row, output)
                outputs.append(keep(row, output))
                show(done := writer.rows + len(outputs), f"{done:,} rows")
            batch = batch.select([name for name in batch.schema.names if name != GIVEN])
            writer.write(records.add_columns(batch, outputs))
    draft.details |= {"failed": failures.count} if failures.count else {}
    log.info(
        "%s rows in %.1f s; %s", f"{writer.rows:,}", time.perf_counter() - started, model.hardware
    )
