"""A model in memory, ready to decode: what `s2s.load` returns."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import torch

from s2s import ops
from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.schema import AUDIO
from s2s.search.options import flag
from s2s.stages.convert import resolve
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import Paths, list_paths
from s2s.store.model import open_model, read_config
from s2s.tasks import every_class, load_task
from s2s.tasks.decoding import Decoder, Rows
from s2s.training.task import Output

if TYPE_CHECKING:
    from s2s.tasks.asr.live import Listener
    from s2s.tasks.asr.sounds import Sound

log = logging.getLogger(__name__)

# Rows are searched this many at a time, so that memory does not grow with the input.
BLOCK_ROWS = 4096

SEARCH_DEFAULTS: dict[str, dict[str, Any]] = {
    "int8": {"prune": 2.0, "shortlist": True, "thin_padding": True}
}
"""Options by precision. A model's own go over them, and the user's over those."""

SWITCHES = ("no_lm", "no_bundle")
"""Options that leave out what `tune` has put in a model's folder."""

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

    def each_row(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for place, number in enumerate(self.numbers):
            yield number, {name: column[place] for name, column in self.rows.items()}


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

    @property
    def hears(self) -> bool:
        """Whether an input is audio: a path, a file's bytes, or `(samples, rate)`."""
        return self.task.schema.input == AUDIO

    @property
    def speaks(self) -> bool:
        """Whether an output is audio."""
        return self.task.schema.reference == AUDIO

    @overload
    def decode(self, inputs: "Sound", **options: Any) -> Any: ...
    @overload
    def decode(self, inputs: list[Any], **options: Any) -> list[Any]: ...

    def decode(self, inputs: Any, **options: Any) -> Any:
        """The output for one input, or the outputs for a list, which is much faster.

        An output is a string, or from a voice `Speech`, which has `samples` and `save`.
        """
        for name in ("n_best", "confidence", "alignments", "times", "lattice"):
            if (options.get(name) or 0) > (name == "n_best"):
                raise S2SError(f"`decode` returns text alone; for {name}, call `search`")
        listed, single = self._listed(inputs)
        outputs = self.search(listed, **options)
        for number, (given, output) in enumerate(zip(listed, outputs, strict=True), 1):
            if error := getattr(output, "error", None):
                name = str(given) if isinstance(given, str | os.PathLike) else f"input {number}"
                raise S2SError(f"{name[:200]}: {error}")
        found = outputs if self.speaks else [output.text for output in outputs]
        return found[0] if single else found

    __call__ = decode

    @overload
    def search(self, inputs: "Sound", **options: Any) -> Output: ...
    @overload
    def search(self, inputs: list[Any], **options: Any) -> list[Output]: ...

    def search(self, inputs: Any, **options: Any) -> Output | list[Output]:
        """As `decode`, with each text's score and whatever else the options ask for.

        `force_prefix` may be a list, with a text for each input. Audio gives a `Transcript`, whose
        `error` says if it could not be read.
        """
        (listed, single), forced = self._listed(inputs), []
        if not isinstance(options.get("force_prefix"), str | None) and not self.hears:
            forced = _texts(options.pop("force_prefix"), "forced prefix", len(listed))
        rows = self.task.rows_of(listed, options.get("target_lang"))
        with self.running(self.decoder(options)) as run:
            outputs = list(run(Block(rows, range(len(listed)), forced)))
        return outputs[0] if single else outputs

    @overload
    def score(self, inputs: "Sound", targets: str | None = None, **options: Any) -> Output: ...
    @overload
    def score(
        self, inputs: list[Any], targets: list[str] | None = None, **options: Any
    ) -> list[Output]: ...

    def score(
        self, inputs: Any, targets: str | Sequence[str] | None = None, **options: Any
    ) -> Output | list[Output]:
        """How likely the model finds each target as the output for its input.

        A language model takes no targets. It scores the inputs, and adds their `token_count`.
        For audio, `times=True` adds when each of the target's words is said.
        """
        (listed, single), schema = self._listed(inputs), self.task.schema
        if schema.scores_input != (targets is None):
            wanted = "the lines alone" if schema.scores_input else "a target for each input"
            raise S2SError(f"to score with a model for {self.task.name}, give {wanted}")
        rows = self.task.rows_of(listed, options.get("target_lang"))
        if targets is not None:
            rows[schema.reference] = _texts(targets, "target", len(listed))
        with self.running(self.decoder(options, scoring=True), scoring=True) as run:
            outputs = list(run(Block(rows, range(len(listed)))))
        return outputs[0] if single else outputs

    def listener(self, **options: Any) -> "Listener":
        """What transcribes streams of samples as they arrive."""
        recognizer = getattr(self.decoder(options), "recognizer", None)
        if not hasattr(recognizer, "listener"):
            raise S2SError("only a CTC model for speech takes live audio")
        with self.computing():
            return recognizer.listener()  # type: ignore[union-attr]

    def decoder(self, options: Mapping[str, Any], scoring: bool = False) -> Decoder:
        """Settle the options. `encoding` is that of a glossary, a lexicon or hotwords."""
        choices = {name: value for name, value in options.items() if value is not None}
        encoding, own = choices.pop("encoding", "utf-8"), self.task.Options
        bundles = "lm" in own.model_fields and not scoring
        known = {*own.model_fields, *(SWITCHES if bundles else ())}
        foreign = [name for name in choices if name not in known and _is_option(name)]
        if choices.pop("target_lang", None) and not self.task.schema.language:
            foreign.append("target_lang")
        if foreign:
            kind = f"{read_config(self.artifact)['family']} " if self.hears else ""
            raise S2SError(
                f"{flag(foreign[0])} does not apply to a {kind}model for {self.task.name}"
            )
        if scoring and (unused := [n for n in choices if _is_for_search(own, n)]):
            remedy = "; --no-score continues the lines" * self.task.schema.scores_input
            raise S2SError(f"{flag(unused[0])} is for a search, and scoring makes none{remedy}")
        if "context" in choices and not scoring:
            raise S2SError("--context is for scoring; each prompt is continued apart")
        if "glossary" in choices:
            from s2s.stages.glossary import read_glossary

            pairs = read_config(self.artifact)["pairs"]
            choices["glossary"] = read_glossary(choices["glossary"], pairs, encoding)
        shortcuts = SEARCH_DEFAULTS.get(self.hardware.precision, {})
        defaults = {name: value for name, value in shortcuts.items() if name in own.model_fields}
        if bundles:
            from s2s.stages.search_files import bundled, with_files

            defaults |= bundled(self.artifact, choices)
            choices = with_files(choices, encoding)
        return self.task.decoder(defaults, choices, self._others)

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

    @contextmanager
    def computing(self) -> Iterator[None]:
        with torch.no_grad(), ops.using(self._operations):
            yield

    def _next(self, found: Iterator[Output]) -> Output | None:
        """The contexts are left before each yield, or they would leak into the caller's code."""
        with self.computing():
            return next(found, None)

    def _listed(self, inputs: Any) -> tuple[list[Any], bool]:
        """The inputs, and whether there was one alone, outside any list."""
        if self.hears:
            from s2s.tasks.asr.sounds import is_single

            return ([inputs], True) if is_single(inputs) else (list(inputs), False)
        if isinstance(inputs, bytes | os.PathLike):
            raise S2SError(f"a model for {self.task.name} takes strings, and no files or audio")
        return _texts(inputs, "input"), isinstance(inputs, str)


def _is_option(name: str) -> bool:
    return name in SWITCHES or any(name in task.Options.model_fields for task in every_class())


def _is_for_search(options: Any, name: str) -> bool:
    return name in options.model_fields and name not in options.for_scoring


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
