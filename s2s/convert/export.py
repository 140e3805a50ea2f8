"""A model for another runtime: written, run, compared with the model, and only then published."""

import importlib
import logging
from pathlib import Path
from typing import Any, Protocol, cast

import torch

from s2s import ops
from s2s.convert.portable import Ids, Trial, Vocabulary, check, max_positions, probes
from s2s.errors import S2SError
from s2s.models.transformer import Transformer
from s2s.store.artifact import Artifact, PathLike
from s2s.store.manifest import write_json
from s2s.store.model import read_config
from s2s.store.publish import Draft, Recipe, publish
from s2s.tasks import task_named
from s2s.tasks.network import NetworkTask

log = logging.getLogger(__name__)

REVISION = 1
SETTINGS = "export.json"


class Format(Protocol):
    """The module of this package that is named after a format."""

    def write(self, network: Transformer, vocabulary: Vocabulary, folder: Path) -> None: ...

    def run(
        self,
        network: Transformer,
        vocabulary: Vocabulary,
        folder: Path,
        sources: list[Ids],
        outputs: list[Ids],
    ) -> list[Trial]:
        """What the export in `folder` makes of these pairs, and of any others of its choice."""


def export(model: Artifact, to: str, output: PathLike | None) -> Artifact:
    if (family := read_config(model).get("family")) != "transformer":
        which = {
            "asr": ", and only those for text",
            **dict.fromkeys(("classify", "tag"), ", and only those that write text"),
        }.get(model.manifest.task, "")
        raise S2SError(
            f"{model}: its family is {family}, and only Transformers export to {to}{which}"
        )

    def write(draft: Draft) -> None:
        format, task = _format(to), task_named(model.manifest.task).load(model)
        network, tokenizer = cast(Transformer, task.network), task.tokenizer
        vocabulary = Vocabulary(
            tokenizer.vocabulary(), task.start_id, tokenizer.eos_id, tokenizer.never_output
        )
        log.info("exporting %s to %s", model, to)
        with torch.no_grad(), ops.using(ops.Operations(torch.float32)):
            format.write(network, vocabulary, draft.folder)
            trials = format.run(network, vocabulary, draft.folder, *probes(network, vocabulary))
            draft.details["difference"] = difference = check(network, vocabulary, trials, to)
        log.info("ran the export: its log-probabilities are within %.1g of the model's", difference)
        tokenizer.save(draft.folder)
        write_json(draft.folder / SETTINGS, _settings(model, task, network))

    inputs = {"model": model}
    recipe = Recipe("convert", REVISION, "export", model.manifest.task, {"to": to}, inputs)
    return publish(recipe, output, write)


def _format(name: str) -> Format:
    try:
        return cast(Format, importlib.import_module(f"s2s.convert.{name}"))
    except ModuleNotFoundError as error:
        raise S2SError(
            f"--to {name} needs the package {error.name}; run `pip install 's2s[export]'`"
        ) from None


def _settings(model: Artifact, task: NetworkTask, network: Transformer) -> dict[str, Any]:
    """What a program needs beside the weights and the tokenizer's own files."""
    tokens, conventions = task.tokenizer.vocabulary(), task.tokenizer.conventions
    source_start, source_end = task.around_input()

    def special(name: str, ids: list[int]) -> dict[str, Any]:
        return {f"{name}_ids": ids, f"{name}_tokens": [tokens[id_] for id_ in ids]}

    return {
        "has_encoder": bool(network.encoder),
        "start_id": task.start_id,
        "start_token": tokens[task.start_id],
        "end_id": conventions.eos_id,
        "end_token": tokens[conventions.eos_id],
        **special("never_output", conventions.never_output),
        **special("source_start", source_start),
        **special("source_end", source_end),
        **special("opening", conventions.opening),
        "tag_ids": conventions.tags,
        "tag_tokens": {language: tokens[id_] for language, id_ in conventions.tags.items()},
        "prompts": conventions.prompts,
        "max_positions": max_positions(network),
        "pairs": read_config(model).get("pairs", []),
        "search": read_config(model).get("search", {}),
    }
