"""One module for each task, and one row in the table here. Each is imported when it is wanted."""

from pkgutil import resolve_name
from typing import Any

from s2s.errors import unknown_name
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
}

BY_FAMILY = {"whisper": "s2s.tasks.asr.whisper.task:WhisperTask"}
"""Families that do their task in a way of their own, by the name in `config.json`."""

WITHOUT_NETWORK = {"ngram": "s2s.tasks.lm.ngram:Ngram"}
"""Those that can only be loaded to decode."""


def task_named(name: str) -> TaskClass:
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    return resolve_name(TASKS[name])


def class_of(model: Artifact, task: str) -> TaskClass:
    """What loads this model for that task, or says why it cannot."""
    own = BY_FAMILY.get(_family(model))
    return resolve_name(own) if own and task == model.manifest.task else task_named(task)


def load_task(model: Artifact) -> Decodable:
    own = WITHOUT_NETWORK.get(_family(model))
    return (resolve_name(own) if own else class_of(model, model.manifest.task)).load(model)


def _family(model: Artifact) -> str:
    return str(read_config(model).get("family"))
