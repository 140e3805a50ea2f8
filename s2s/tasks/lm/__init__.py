"""The `lm` task: language models."""

from s2s.tasks.lm.task import LanguageModel

__all__ = ["LanguageModel"]
