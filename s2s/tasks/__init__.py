"""One module for each task, and one row in the table here. Each is imported when it is wanted."""

from pkgutil import resolve_name
from typing import Any

from s2s.errors import unknown_name
from s2s.models import PRESETS
from s2s.store.artifact import Artifact
from s2s.store.model import read_config
from s2s.tasks.decoding import Decodable

TaskClass = Any
"""A `NetworkTask` that is `Trainable` and `Decodable`, and has `create` and `load`."""

TASKS = {
    "translate": "s2s.tasks.translate:Translation",
    "lm": "s2s.tasks.lm:LanguageModel",
    "asr": "s2s.tasks.asr.task:Recognition",
    "classify": "s2s.tasks.classify.task:Classification",
    "tag": "s2s.tasks.tag.task:Tagging",
    "tts": "s2s.tasks.tts.task:Synthesis",
}

BY_INPUT = {("classify", "text"): "s2s.tasks.classify.text:TextClassification"}
"""For a task that also takes another input, as in the schemas."""

BY_FAMILY = {
    ("asr", "whisper"): "s2s.tasks.asr.whisper.task:WhisperTask",
    ("tts", "vocoder"): "s2s.tasks.tts.vocoding:Vocoding",
    ("tts", "wavenet"): "s2s.tasks.tts.vocoding:Vocoding",
}
"""Families that do a task in a way of their own, by the name in `config.json`."""

WITHOUT_NETWORK = {"ngram": "s2s.tasks.lm.ngram:Ngram"}
"""Those that can only be loaded to decode."""


def task_named(name: str, input: str | None = None, family: str = "") -> TaskClass:
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    own = BY_FAMILY.get((name, family)) or BY_INPUT.get((name, input or ""))
    return resolve_name(own or TASKS[name])


def class_for(dataset: Artifact, preset: str = "") -> TaskClass:
    """What trains a new model on this dataset."""
    family = PRESETS[preset] if preset else ""
    return task_named(dataset.manifest.task, dataset.manifest.input, family)


def class_of(model: Artifact, data: Artifact | None = None) -> TaskClass:
    """What loads this model for its own task or for that of `data`, or says why it cannot."""
    manifest = (data or model).manifest
    return task_named(manifest.task, manifest.input, _family(model))


def every_class() -> list[TaskClass]:
    return list(map(resolve_name, [*TASKS.values(), *BY_INPUT.values(), *BY_FAMILY.values()]))


def load_task(model: Artifact) -> Decodable:
    own = WITHOUT_NETWORK.get(_family(model))
    return (resolve_name(own) if own else class_of(model)).load(model)


def _family(model: Artifact) -> str:
    return str(read_config(model).get("family"))
