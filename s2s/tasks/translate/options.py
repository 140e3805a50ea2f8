"""The options of decoding text, which add to those of the search."""

from typing import Any

from pydantic import field_serializer, field_validator

from s2s.search.options import SearchOptions
from s2s.store.manifest import hash_value


class DecodeOptions(SearchOptions):
    prefix: str = ""
    """Put before each input, and each part of a long one."""
    force_prefix: str = ""
    """Every output begins with this."""
    whole: bool = False
    """Never take a long input in parts."""
    shortlist: bool = False
    """Choose only among the tokens that the model's training targets held, if it knows them."""
    glossary: tuple[tuple[str, str, str], ...] = ()
    """Entries of a source term, its target term, and the target language or ""."""
    keep: tuple[str, ...] = ()
    """Kinds of span, or regular expressions for spans, that are copied unchanged."""
    confidence: bool = False
    """Give each token's probability."""
    alignments: bool = False
    """Give the links between the words of the input and of the output."""

    @field_validator("keep", mode="before")
    @classmethod
    def _one_or_several(cls, keep: Any) -> Any:
        return (keep,) if isinstance(keep, str) else keep

    @field_validator("prefix", "force_prefix")
    @classmethod
    def _is_unicode(cls, text: str) -> str:
        text.encode()  # Bytes on a command line that are not UTF-8 arrive as lone surrogates.
        return text

    @field_validator("prefix")
    @classmethod
    def _ends_in_space(cls, prefix: str) -> str:
        return prefix + " " if prefix[-1:].strip() else prefix

    @field_serializer("glossary")
    def _by_hash(self, glossary: tuple[tuple[str, str, str], ...]) -> str | None:
        return hash_value(glossary) if glossary else None
