"""A label map: the tokenizer of a classifier, in which each label is one token."""

import json
from collections.abc import Iterable, Mapping, Sequence

from s2s.text.tokenizer import LABELS, Conventions, Tokenizer

UNKNOWN = "<unk>"
_FILE = "labels.json"


class _Names:
    FILES = (_FILE,)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.names: list[str] = json.loads(files[_FILE])
        if not isinstance(self.names, list) or not all(isinstance(n, str) for n in self.names):
            raise ValueError("not a list of names")
        self._ids = {name: id_ for id_, name in enumerate(self.names)}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self._ids.get(text, len(self.names))] for text in texts]

    encode_source = encode

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [" ".join(self.names[i] for i in row if i < len(self.names)) for row in ids]

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate([*self.names, UNKNOWN]))


class LabelMap(Tokenizer):
    """Labels are names, whatever they look like. The last id stands for any other label.

    >>> labels = learn_labels(["1", "1", "0"])
    >>> labels.encode_target(["1", "0", "2"])
    [[1], [0], [2]]
    """

    FILES = _Names.FILES

    def __init__(self, files: Mapping[str, bytes]) -> None:
        pieces = _Names(files)
        self.names, self.unknown_id = pieces.names, len(pieces.names)
        other = self.unknown_id
        conventions = Conventions(other + 1, other, other, [other], [], unknown_id=other)
        self.type, self._files, self.words_only, self.imported = LABELS, dict(files), False, False
        self._adopt(pieces, conventions)

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encode(texts)


def learn_labels(labels: Iterable[str]) -> LabelMap:
    """Their order does not matter."""
    return LabelMap({_FILE: json.dumps(sorted(set(labels)), indent=0).encode()})
