"""One module for each task, and one row in the table here."""

from collections.abc import Callable

from s2s.errors import unknown_name
from s2s.search.ngram import NGRAM
from s2s.store.artifact import Artifact
from s2s.store.model import read_config
from s2s.tasks.decoding import Decodable
from s2s.tasks.lm import LanguageModel
from s2s.tasks.lm.ngram import Ngram
from s2s.tasks.translate import Translation

TaskClass = type[Translation] | type[LanguageModel]

TASKS: dict[str, TaskClass] = {"translate": Translation, "lm": LanguageModel}

WITHOUT_NETWORK: dict[str, Callable[[Artifact], Decodable]] = {NGRAM: Ngram.load}
"""What loads each family of models that has no network, by the name in `config.json`."""


def task_named(name: str) -> TaskClass:
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    return TASKS[name]


def load_task(model: Artifact) -> Decodable:
    load = WITHOUT_NETWORK.get(str(read_config(model).get("family")))
    return load(model) if load else task_named(model.manifest.task).load(model)
