"""The options of translating, which add to those of any text."""

from typing import Any, ClassVar

from pydantic import field_serializer, field_validator

from s2s.store.manifest import hash_value
from s2s.tasks.decoding import TextOptions


class DecodeOptions(TextOptions):
    for_scoring: ClassVar = ("prefix", "length_penalty", "confidence", "alignments")

    whole: bool = False
    """Never take a long input in parts."""
    shortlist: bool = False
    """Choose only among the tokens that the model's training targets held, if it knows them."""
    glossary: tuple[tuple[str, str, str], ...] = ()
    """Entries of a source term, its target term, and the target language or ""."""
    keep: tuple[str, ...] = ()
    """Kinds of span, or regular expressions for spans, that are copied unchanged."""
    alignments: bool = False
    """Give the links between the words of the input and of the output."""

    @field_validator("keep", mode="before")
    @classmethod
    def _one_or_several(cls, keep: Any) -> Any:
        return (keep,) if isinstance(keep, str) else keep

    @field_serializer("glossary")
    def _by_hash(self, glossary: tuple[tuple[str, str, str], ...]) -> str | None:
        return hash_value(glossary) if glossary else None
