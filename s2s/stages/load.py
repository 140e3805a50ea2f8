"""A model in memory, ready to decode: what `s2s.load` returns."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, overload

import torch

from s2s import ops
from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.search.options import flag
from s2s.stages.convert import resolve
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import Paths, list_paths
from s2s.store.model import open_model, read_config
from s2s.tasks import TASKS, load_task, task_named
from s2s.tasks.decoding import Decoder, Rows
from s2s.training.task import Output

log = logging.getLogger(__name__)

# Rows are searched this many at a time, so that memory does not grow with the input.
BLOCK_ROWS = 4096

SEARCH_DEFAULTS: dict[str, dict[str, Any]] = {"int8": {"prune": 2.0, "shortlist": True}}
"""Options by precision. A model's own go over them, and the user's over those."""

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Block:
    """Some rows of an input."""

    rows: Rows
    numbers: Sequence[int]
    """Each row's place in the whole input, from 0."""
    force_prefixes: Sequence[str] = ()

    def __getitem__(self, part: slice) -> "Block":
        rows = {name: column[part] for name, column in self.rows.items()}
        return Block(rows, self.numbers[part], self.force_prefixes[part])


class Model:
    """The methods take the options of `s2s decode` as keywords, such as `beam=1, top_k=10`."""

    def __init__(
        self, artifact: Artifact, hardware: Hardware, ensemble: Sequence[Artifact] = ()
    ) -> None:
        self.artifact, self.ensemble, self.hardware = artifact, ensemble, hardware
        tasks = [load_task(each) for each in (artifact, *ensemble)]
        self.task, *self._others = tasks
        for other, task in zip(ensemble, self._others, strict=True):
            if task.name != self.task.name:
                raise S2SError(f"{other}: is for {task.name}, and {artifact} for {self.task.name}")
            if task.tokenizer.digest != self.task.tokenizer.digest:
                raise S2SError(
                    f"{other}: its tokenizer is not that of {artifact}, as an ensemble needs; "
                    "train one on data from `s2s tokenize --like` the other"
                )
        for task in tasks:
            task.move_to(hardware.device)
        self._operations = hardware.operations()

    @overload
    def decode(self, inputs: str, **options: Any) -> str: ...
    @overload
    def decode(self, inputs: list[str], **options: Any) -> list[str]: ...

    def decode(self, inputs: str | Sequence[str], **options: Any) -> str | list[str]:
        """The output for one text, or the outputs for several. Several at once are much faster."""
        for name in ("n_best", "confidence", "alignments"):
            if (options.get(name) or 0) > (name == "n_best"):
                raise S2SError(f"`decode` returns text alone; for {name}, call `search`")
        if isinstance(inputs, str):
            return self.search(inputs, **options).text
        return [output.text for output in self.search(list(inputs), **options)]

    __call__ = decode

    @overload
    def search(self, inputs: str, **options: Any) -> Output: ...
    @overload
    def search(self, inputs: list[str], **options: Any) -> list[Output]: ...

    def search(self, inputs: str | Sequence[str], **options: Any) -> Output | list[Output]:
        """As `decode`, with each text's score and whatever else the options ask for.

        `force_prefix` may be a list, with a text for each input.
        """
        texts, forced = _texts(inputs, "input"), []
        if not isinstance(options.get("force_prefix"), str | None):
            forced = _texts(options.pop("force_prefix"), "forced prefix", len(texts))
        rows = self.task.rows_of(texts, options.get("target_lang"))
        with self.running(self.decoder(options)) as run:
            outputs = list(run(Block(rows, range(len(texts)), forced)))
        return outputs[0] if isinstance(inputs, str) else outputs

    @overload
    def score(self, inputs: str, targets: str | None = None, **options: Any) -> Output: ...
    @overload
    def score(
        self, inputs: list[str], targets: list[str] | None = None, **options: Any
    ) -> list[Output]: ...

    def score(
        self,
        inputs: str | Sequence[str],
        targets: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Output | list[Output]:
        """How likely the model finds each target as the output for its input.

        A language model takes no targets. It scores the inputs, and adds their `token_count`.
        """
        texts, schema = _texts(inputs, "input"), self.task.schema
        if schema.scores_input != (targets is None):
            wanted = "the lines alone" if schema.scores_input else "a target for each input"
            raise S2SError(f"to score with a model for {self.task.name}, give {wanted}")
        rows = self.task.rows_of(texts, options.get("target_lang"))
        if targets is not None:
            rows[schema.reference] = _texts(targets, "target", len(texts))
        with self.running(self.decoder(options, scoring=True), scoring=True) as run:
            outputs = list(run(Block(rows, range(len(texts)))))
        return outputs[0] if isinstance(inputs, str) else outputs

    def decoder(self, options: Mapping[str, Any], scoring: bool = False) -> Decoder:
        """Settle the options. `encoding` is that of a glossary's file."""
        choices = {name: value for name, value in options.items() if value is not None}
        encoding, own = choices.pop("encoding", "utf-8"), self.task.Options
        foreign = [name for name in choices if name not in own.model_fields and _is_option(name)]
        if choices.pop("target_lang", None) and not self.task.schema.language:
            foreign.append("target_lang")
        if foreign:
            raise S2SError(f"{flag(foreign[0])} does not apply to a model for {self.task.name}")
        if "context" in choices and not scoring:
            raise S2SError("--context is for scoring; each prompt is continued apart")
        if "glossary" in choices:
            from s2s.stages.glossary import read_glossary

            pairs = read_config(self.artifact)["pairs"]
            choices["glossary"] = read_glossary(choices["glossary"], pairs, encoding)
        shortcuts = SEARCH_DEFAULTS.get(self.hardware.precision, {})
        defaults = {name: value for name, value in shortcuts.items() if name in own.model_fields}
        decoder = self.task.decoder(defaults, choices, self._others)
        if scoring and (unused := [name for name in choices if name not in own.for_scoring]):
            remedy = "; --no-score continues the lines" * self.task.schema.scores_input
            raise S2SError(f"{flag(unused[0])} is for a search, and scoring makes none{remedy}")
        return decoder

    @contextmanager
    def running(
        self, decoder: Decoder, scoring: bool = False
    ) -> Iterator[Callable[[Block], Iterator[Output]]]:
        """A function from a block to its outputs, in order. Any warning comes once, at the end."""
        count = cut = 0

        def run(block: Block) -> Iterator[Output]:
            nonlocal count, cut
            for start in range(0, len(block.numbers), BLOCK_ROWS):
                part = block[start : start + BLOCK_ROWS]
                if scoring:
                    found = decoder.score(part.rows, part.numbers)
                else:
                    found = decoder.decode(part.rows, part.numbers, part.force_prefixes)
                while output := self._next(found):
                    count, cut = count + 1, cut + output.cut
                    yield output

        yield run
        decoder.report()
        if cut:
            log.warning("%d of %d outputs reached the length limit without ending", cut, count)

    def _next(self, found: Iterator[Output]) -> Output | None:
        """The contexts are left before each yield, or they would leak into the caller's code."""
        with torch.no_grad(), ops.using(self._operations):
            return next(found, None)


def _is_option(name: str) -> bool:
    return any(name in task_named(task).Options.model_fields for task in TASKS)


def _texts(given: str | Sequence[str], what: str, count: int | None = None) -> list[str]:
    texts = [given] if isinstance(given, str) else list(given)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str) or _SURROGATE.search(text):
            raise S2SError(f"{what} {number} is not Unicode text")
    if count not in (None, len(texts)):
        raise S2SError(f"each of the {count} inputs needs one {what}, but there are {len(texts)}")
    return texts


def load(
    model: PathLike,
    *,
    ensemble: Paths = (),
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
) -> Model:
    """Load a model, or a run's best checkpoint; with `ensemble`, those models too.

    >>> load("my-model").decode("Two dogs play in the snow.")
    'Zwei Hunde spielen im Schnee.'
    """
    first, *others = (open_model(resolve(path)) for path in [model, *list_paths(ensemble)])
    return Model(first, Hardware.choose(device, precision, threads), others)
