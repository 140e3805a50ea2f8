"""A closed list of whole words, as an n-gram model has. Any other word is `<unk>`.

The text `<unk>` is that same word, so a corpus whose rare words were replaced by it teaches the
model how likely an unknown word is. The texts `<s>` and `</s>` are ordinary words, which the list
and ARPA files spell with a backslash before them.
"""

import re
from collections.abc import Callable, Mapping, Sequence

WORDS = "words"
"""The type of this tokenizer."""
BOS, EOS, UNK = "<s>", "</s>", "<unk>"
UNKNOWN = (b"<unk>", b"<UNK>")
"""KenLM takes either for the unknown word."""

_MARKER = re.compile(r"\\*</?s>")
_SPACES = {ord(space): f"\\x{ord(space):02x}" for space in " \t\r\n"}


def split_words(text: str) -> list[bytes]:
    """At ASCII white space alone, as KenLM splits."""
    return text.encode().split()


def spell(token: str) -> str:
    """A word or a piece of ordinary text, as an ARPA file can hold it."""
    return "\\" + token if _MARKER.fullmatch(token) else token.translate(_SPACES)


def unknown_words(
    encode: Callable[[Sequence[str]], list[list[int]]], texts: Sequence[str]
) -> list[list[str]]:
    """Those of each text that a list's `encode` takes for `<unk>`, that word itself apart."""
    [unknown], *rows = encode([UNK, *texts])
    return [
        [
            word.decode()
            for word, id_ in zip(split_words(text), ids, strict=True)
            if id_ == unknown and word not in UNKNOWN
        ]
        if unknown in ids
        else []
        for text, ids in zip(texts, rows, strict=True)
    ]


class WordList:
    FILES = ("words.txt",)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._spelt = files["words.txt"].decode().split("\n")[:-1]
        self._texts = [word[1:] if _MARKER.fullmatch(word) else word for word in self._spelt]
        self._unknown = self._spelt.index(UNK)
        self._markers = {self._spelt.index(BOS), self._spelt.index(EOS)}
        self._ids = dict.fromkeys(UNKNOWN, self._unknown) | {
            text.encode(): id_ for id_, text in enumerate(self._texts) if id_ not in self._markers
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        find, unknown = self._ids.get, self._unknown
        return [[find(word, unknown) for word in split_words(text)] for text in texts]

    encode_source = encode

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [" ".join(self._texts[i] for i in row if i not in self._markers) for row in ids]

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate(self._spelt))
