"""Sequence-to-sequence models from raw data to a score.

Each stage is a function here, which takes paths or the result of the stage before it:

>>> dataset = s2s.tokenize(s2s.prepare("translate", train=["train.en", "train.de"]))
>>> model = s2s.average(s2s.train(dataset, max_minutes=10))
>>> s2s.load(model).decode("Two dogs play in the snow.")
"""

import importlib
from typing import TYPE_CHECKING, Any

from s2s.errors import S2SError

if TYPE_CHECKING:
    from s2s.stages.average import average
    from s2s.stages.clean import clean
    from s2s.stages.convert import convert
    from s2s.stages.decode import decode
    from s2s.stages.inspect import inspect
    from s2s.stages.load import load
    from s2s.stages.merge import merge
    from s2s.stages.prepare import prepare
    from s2s.stages.score import score
    from s2s.stages.tokenize import tokenize
    from s2s.stages.train import train
    from s2s.stages.tune import tune

__version__ = "0.1.0.dev0"
__all__ = [
    "S2SError",
    "average",
    "clean",
    "convert",
    "decode",
    "inspect",
    "load",
    "merge",
    "prepare",
    "score",
    "tokenize",
    "train",
    "tune",
]

# A package is bound to its name here when first imported, and this one would hide the stage.
importlib.import_module("s2s.convert")
del globals()["convert"]


def __getattr__(name: str) -> Any:
    """A stage is imported when it is first used, so that scoring never loads torch."""
    if name not in __all__:
        raise AttributeError(f"module 's2s' has no attribute {name!r}")
    return getattr(importlib.import_module(f"s2s.stages.{name}"), name)
