"""An n-gram model with its tokenizer, as a model artifact holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from s2s.errors import S2SError
from s2s.search.ngram import NGRAM, is_ngram
from s2s.search.ngram.arpa import read_arpa
from s2s.search.ngram.model import NgramModel
from s2s.store.artifact import Artifact, PathLike
from s2s.store.manifest import write_json
from s2s.store.model import CONFIG, WEIGHTS, open_model, read_config
from s2s.store.publish import Draft
from s2s.text.tokenizer import Conventions, Tokenizer
from s2s.text.word_list import BOS, EOS, UNK, WORDS, WordList, spell


def word_tokenizer(words: Sequence[str]) -> Tokenizer:
    """For these words, as an ARPA file spells them."""
    bos, eos = words.index(BOS), words.index(EOS)
    files = {WordList.FILES[0]: "".join(f"{word}\n" for word in words).encode()}
    return Tokenizer(WORDS, files, conventions=Conventions(len(words), bos, eos, [bos], []))


def arpa_words(tokenizer: Tokenizer) -> list[str]:
    """The model's words by id: the tokens, and after them whichever of BOS and UNK they lack."""
    if tokenizer.type == WORDS:
        return tokenizer.vocabulary()
    words = [spell(piece) for piece in tokenizer.vocabulary()]
    words[tokenizer.bos_id] = BOS
    words[tokenizer.eos_id] = EOS  # For GPT-2, the same token.
    return words + [word for word in (BOS, UNK) if word not in words]


@dataclass(frozen=True)
class TextModel:
    model: NgramModel
    tokenizer: Tokenizer
    words: list[str]
    """As `arpa_words` gives them."""

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        tokenizer = Tokenizer.load(artifact.path)
        if read_config(artifact).get("tokenizer") != tokenizer.digest:
            raise S2SError(f"{artifact}: its tokenizer is not the one that it was trained with")
        words = arpa_words(tokenizer)
        return cls(NgramModel.load(artifact.path / WEIGHTS, len(words)), tokenizer, words)

    def save(self, draft: Draft) -> None:
        self.model.save(draft.folder / WEIGHTS)
        self.tokenizer.save(draft.folder)
        shape = {"order": self.model.order}
        config = {"family": NGRAM, "model": shape, "tokenizer": self.tokenizer.digest}
        write_json(draft.folder / CONFIG, config)
        draft.details |= {
            "origin": NGRAM,
            "units": WORDS if self.tokenizer.type == WORDS else f"{self.tokenizer.type} pieces",
            "ngrams": {f"{n}-grams": count for n, count in enumerate(self.model.counts, 1)},
        }

    @cached_property
    def start(self) -> int:
        """The state in which a line begins."""
        return self.model.after([self.words.index(BOS)])

    def read(self, rows: Sequence[Sequence[int]]) -> tuple[list[np.ndarray], np.ndarray]:
        """For lines of ids, each apart: every token's log-probability, and the last states."""
        offsets = np.cumsum([0, *map(len, rows)])
        tokens = np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1])
        log_probs, states = self.model.walk(np.full(len(rows), self.start), tokens, offsets)
        return np.split(log_probs, offsets[1:])[:-1], states


def read_lm(path: PathLike) -> TextModel:
    """An ARPA file, or the folder of an n-gram model."""
    if not Path(path).is_dir():
        arpa = read_arpa(path)
        return TextModel(NgramModel.build(arpa.orders), word_tokenizer(arpa.words), arpa.words)
    if not is_ngram(artifact := open_model(path)):
        raise S2SError(f"{path}: not an n-gram model; `s2s train --model ngram` makes one")
    return TextModel.load(artifact)
