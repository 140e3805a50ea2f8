"""The pieces of pretrained models, cut as Hugging Face `transformers` cuts them."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import sentencepiece

from s2s.text.pieces import SPACE, single_spaced, threads_for
from s2s.text.spellings import byte_level_spelling, sentencepiece_spelling
from s2s.text.word_list import WordList


class TokenizersPieces:
    """A `tokenizer.json`, whose special tokens no text can spell."""

    FILES = ("tokenizer.json",)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        import tokenizers

        backend: Any = tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode())
        byte_level = isinstance(backend.decoder, tokenizers.decoders.ByteLevel)
        self.spelling = byte_level_spelling if byte_level else sentencepiece_spelling
        # Release 1.0 has a new interface, and transformers holds its users to the one before.
        if hasattr(backend, "compile"):
            backend = backend.compile()
            self._one = partial(backend.encode, encode_special_tokens=True)
            self._many = partial(backend.encode_batch, encode_special_tokens=True)
        else:
            backend.encode_special_tokens = True
            self._one, self._many = backend.encode, backend.encode_batch_fast
        self._backend = backend

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if threads_for(texts) == 1:
            return [self._one(text, add_special_tokens=False).ids for text in texts]
        return [row.ids for row in self._many(list(texts), add_special_tokens=False)]

    encode_source = encode

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Byte-level pieces know the start of a word only by the space before it."""
        spaced = self.spelling is byte_level_spelling
        return self.encode([f" {word}" for word in words] if spaced else words)

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that its file puts before a text, and those after it."""
        framed, [bare] = self._one("a").ids, self.encode(["a"])
        start = next(n for n in range(len(framed) + 1) if framed[n : n + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [self._backend.decode(list(row)) for row in ids]

    def vocabulary(self) -> dict[int, str]:
        return {id_: piece for piece, id_ in self._backend.get_vocab().items()}


class MarianPieces:
    """A SentencePiece model for each side, and one table of ids for the pieces of both."""

    FILES = ("source.spm", "target.spm", "vocab.json")

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._source, self._target = (
            sentencepiece.SentencePieceProcessor(model_proto=files[name]) for name in self.FILES[:2]
        )
        self._ids: dict[str, int] = json.loads(files["vocab.json"])
        self._pieces = {id_: piece for piece, id_ in self._ids.items()}
        self._unknown = self._ids["<unk>"]
        for control in ("</s>", "<pad>"):
            self._ids.pop(control, None)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode(self._target, texts)

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode(self._source, texts)

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [
            "".join(map(self._pieces.__getitem__, row)).replace(SPACE, " ").strip() for row in ids
        ]

    def vocabulary(self) -> dict[int, str]:
        return self._pieces

    def _encode(
        self, side: sentencepiece.SentencePieceProcessor, texts: Sequence[str]
    ) -> list[list[int]]:
        rows = side.encode(list(texts), out_type=str, num_threads=threads_for(texts))
        return [[self._ids.get(piece, self._unknown) for piece in row] for row in rows]


class Alphabet:
    """The letters of a CTC model. If they have one case, a text is put in that case."""

    FILES = ("alphabet.json",)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        stored = json.loads(files["alphabet.json"])
        self._letters: dict[int, str] = dict(stored["letters"])
        self._unknown: int = stored["unknown"]
        self._ids = {letter: id_ for id_, letter in self._letters.items()}
        letters = "".join(self._ids)
        self._case = str.upper if letters.isupper() else str.lower if letters.islower() else str
        longer = sorted((each for each in self._ids if len(each) > 1), key=len, reverse=True)
        self._letter = re.compile("|".join([*map(re.escape, longer), "."]))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows = (self._letter.findall(self._case(text)) for text in single_spaced(texts))
        return [[self._ids.get(letter, self._unknown) for letter in row] for row in rows]

    encode_source = encode

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return single_spaced(["".join(map(self._letters.__getitem__, row)) for row in ids])

    def vocabulary(self) -> dict[int, str]:
        return {id_: letter.replace(" ", SPACE) for id_, letter in self._letters.items()}


IMPORTED_TYPES: dict[str, type[TokenizersPieces | MarianPieces | Alphabet | WordList]] = {
    "alphabet": Alphabet,
    "huggingface": TokenizersPieces,
    "marian": MarianPieces,
    "words": WordList,
}
