"""The tokenizer that datasets, runs and models carry in their `tokenizer/` folder."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from s2s.errors import S2SError, unknown_name
from s2s.store.manifest import hash_value, write_json
from s2s.text.pieces import PIECE_TYPES

FOLDER = "tokenizer"
_SETTINGS = "settings.json"
_MODEL = "sentencepiece.model"


def language_tag(language: str) -> str:
    """The reserved token that asks for `language` (Johnson et al. 2017)."""
    return f"<2{language}>"


class Tokenizer:
    """Text to the ids that a model takes, and back. Text never becomes a reserved id.

    >>> tokenizer = Tokenizer.load(Path("my-model"))
    >>> tokenizer.decode(tokenizer.encode_target(["Zwei  Hunde </s>"]))
    ['Zwei  Hunde </s>']
    """

    def __init__(self, type: str, model: bytes, languages: Sequence[str] = ()) -> None:
        self.type = type
        self.languages = list(languages)
        """The target languages that have tags: none, unless there are several."""
        self._pieces = PIECE_TYPES[type](model)
        processor = self._pieces.processor
        self._tags = {name: processor.piece_to_id(language_tag(name)) for name in languages}
        self.vocab_size: int = len(processor)
        self.bos_id: int = processor.bos_id()
        self.eos_id: int = processor.eos_id()
        self.never_output: list[int] = sorted(
            [processor.pad_id(), processor.unk_id(), self.bos_id, *self._tags.values()]
        )
        """The ids that no target holds, and so a decoder must not emit."""

    @classmethod
    def load(cls, artifact_folder: Path) -> "Tokenizer":
        folder = Path(artifact_folder) / FOLDER
        if not folder.is_dir():
            raise S2SError(f"{artifact_folder}: has no tokenizer; `s2s tokenize` makes one")
        try:
            settings = json.loads((folder / _SETTINGS).read_text(encoding="utf-8-sig"))
            return cls(settings["type"], (folder / _MODEL).read_bytes(), settings["languages"])
        except (FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise S2SError(f"{folder}: damaged; copy or make {artifact_folder} again") from error

    def save(self, artifact_folder: Path) -> None:
        folder = Path(artifact_folder) / FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MODEL).write_bytes(self._pieces.model)
        write_json(folder / _SETTINGS, {"type": self.type, "languages": self.languages})

    @cached_property
    def digest(self) -> str:
        """Equal digests mean equal ids for every text."""
        model = hashlib.sha256(self._pieces.model).hexdigest()
        return hash_value([self.type, self.languages, model])

    def encode_source(
        self, texts: Sequence[str], target_langs: Sequence[str] | None = None
    ) -> list[list[int]]:
        """For each text: its target language's tag, if there are tags; its pieces; then eos."""
        if not self.languages:
            return self.encode_target(texts)
        tags = [self._tag(language) for language in target_langs or [""] * len(texts)]
        return [[tag, *ids] for tag, ids in zip(tags, self.encode_target(texts), strict=True)]

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """For each text: its pieces, then eos."""
        rows = self._pieces.encode(texts)
        for ids in rows:
            ids.append(self.eos_id)
        return rows

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        """The texts, in which pad, bos, eos and tags leave no trace."""
        return self._pieces.decode(ids)

    def _tag(self, language: str) -> int:
        if not language:
            raise S2SError(
                f"the model translates into several languages ({', '.join(self.languages)}); "
                "name one with --target-lang"
            )
        if language not in self._tags:
            raise unknown_name("target language", language, self.languages)
        return self._tags[language]
