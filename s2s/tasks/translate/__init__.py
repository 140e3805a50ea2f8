"""Text to text: the task, and decoding it."""

from s2s.tasks.translate.task import Lengths, Translation

__all__ = ["Lengths", "Translation"]
