"""Sequence-to-sequence models from raw data to a score."""

__version__ = "0.1.0.dev0"
