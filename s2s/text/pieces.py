"""Text as SentencePiece ids and back, with nothing lost on the way."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from unicodedata import east_asian_width

import sentencepiece

SPACE = "\u2581"
"""How SentencePiece writes a space."""
UNKNOWN_ID = 1
"""In a learnt vocabulary. Only one without the bytes ever uses it."""

# SentencePiece would turn a literal U+2581 into a space, so it travels as a pair of noncharacters.
_ESCAPE = "\ufdd0"
_ESCAPED = {SPACE: _ESCAPE + "\ufdd1", _ESCAPE: _ESCAPE + _ESCAPE}
_UNESCAPED = {pair: character for character, pair in _ESCAPED.items()}
_ESCAPED_PAIR = re.compile("|".join(_UNESCAPED))

# Starting threads costs more than they save on fewer texts than this.
_THREADED_TEXTS = 256


def threads_for(texts: Sequence[str]) -> int:
    """1, or -1 for every core."""
    return -1 if len(texts) >= _THREADED_TEXTS else 1


def single_spaced(texts: Sequence[str]) -> list[str]:
    return [" ".join(text.split()) for text in texts]


def escape(text: str) -> str:
    return text.replace(_ESCAPE, _ESCAPED[_ESCAPE]).replace(SPACE, _ESCAPED[SPACE])


def _unescape(text: str) -> str:
    return _ESCAPED_PAIR.sub(lambda pair: _UNESCAPED[pair[0]], text)


class Pieces:
    """A SentencePiece model. A character that it lacks is spelt in UTF-8 bytes."""

    FILES = ("sentencepiece.model",)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.processor = sentencepiece.SentencePieceProcessor()
        self.processor.load_from_serialized_proto(files["sentencepiece.model"])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.processor.encode(list(map(escape, texts)), num_threads=threads_for(texts))

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encode(texts)

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """A lone character, or a word of a script without spaces, gets no piece for a space."""
        space = [self.processor.piece_to_id(SPACE)]
        return [
            ids[1:]
            if ids[:1] == space and (len(word) == 1 or east_asian_width(word[0]) in "WF")
            else ids
            for word, ids in zip(words, self.encode(words), strict=True)
        ]

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [_unescape(self.processor.decode(list(map(int, row)))) for row in ids]

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate(self.processor.id_to_piece(list(range(len(self.processor))))))


class WordPieces(Pieces):
    """Whole words, where a word that the model lacks is spelt in characters.

    SentencePiece's own word model would spell it, and the space before it, in bytes.
    """

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._encode(escape(text)) if text else [] for text in texts]

    def _encode(self, text: str) -> list[int]:
        known = self._ids
        ids = []
        for word in text.split(" "):
            for piece in (SPACE + word,) if SPACE + word in known else SPACE + word:
                if piece in known:
                    ids.append(known[piece])
                else:
                    ids += [known.get(f"<0x{it:02X}>", UNKNOWN_ID) for it in piece.encode()]
        return ids

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {piece: id_ for id_, piece in self.vocabulary().items()}


PIECE_TYPES = {"bpe": Pieces, "unigram": Pieces, "char": Pieces, "word": WordPieces}
