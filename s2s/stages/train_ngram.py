"""train --model ngram: a dataset to a modified Kneser-Ney model, in one pass and with no torch."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from s2s.corpora.joining import WORD_LIMIT, limits_words
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.search.ngram.artifact import TextModel, arpa_words, word_tokenizer
from s2s.search.ngram.estimate import Counter, estimate
from s2s.search.ngram.grams import MAX_ORDER
from s2s.search.ngram.model import NgramModel
from s2s.store.artifact import Artifact, PathLike
from s2s.store.publish import Draft, Recipe, publish, work_folder
from s2s.store.settings import Settings, flatten
from s2s.store.shards import read_batches, split_sizes
from s2s.text.pieces import SPACE
from s2s.text.tokenizer import Tokenizer
from s2s.text.word_list import BOS, EOS, UNK, UNKNOWN, WORDS, spell, unknown_words

log = logging.getLogger(__name__)

REVISION = 2
# Not "train", whose artifacts are never replaced: counting again loses nothing.
STAGE = "train --model ngram"

_UNK_ID, _BOS_ID, _EOS_ID = range(3)
_END = b"\xff"  # Stands for the end of a line, as no UTF-8 holds this byte.

Sentences = tuple[np.ndarray, np.ndarray]
"""Their tokens one after another, end tokens included, and each one's length."""


class NgramConfig(Settings):
    order: int = Field(5, ge=1, le=MAX_ORDER)
    """The longest run of tokens that is counted."""
    prune: tuple[int, ...] = Field((0,), min_length=1)
    """For each order from 1, n-grams seen this often or less are dropped. The last goes for all
    higher orders, so 0,0,1 drops those of three tokens or more that were seen once."""

    @field_validator("prune", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        is_plain = isinstance(value, str | int)
        return str(value).strip("[]").replace(",", " ").split() if is_plain else value

    @model_validator(mode="after")
    def _keeps_contexts(self) -> Self:
        if self.prune[0] or list(self.prune) != sorted(self.prune) or len(self.prune) > self.order:
            raise ValueError(
                "model.prune has a count for each order at most, which start at 0 and never fall, "
                "such as 0,0,1; to drop rare words, use `s2s tokenize --type word --vocab-size N`"
            )
        return self


def train_ngram(
    data: Artifact, shape: Mapping[str, Any], output: PathLike | None = None
) -> Artifact:
    """Estimate a model on a dataset's subwords if it has them, and otherwise on its words.

    `shape` holds the fields of `NgramConfig`.

    >>> train_ngram(prepare("lm", train="ptb.train.txt"), {"order": 3, "prune": "0,0,1"})
    """
    config, sizes = NgramConfig.parse(shape, "model."), split_sizes(data)
    if data.manifest.task != "lm":
        raise S2SError(f"{data}: an n-gram model needs a dataset from `s2s prepare lm`")
    if "train" not in sizes:
        raise S2SError(f"{data}: has no train split; prepare it with --train")

    def write(draft: Draft) -> None:
        counter, tokenizer = _count(data, config.order)
        words = arpa_words(tokenizer)
        never = [*tokenizer.never_output, *range(tokenizer.vocab_size, len(words))]
        found = estimate(counter.drain(len(words)), never, config.prune)
        if (order := len(found.orders)) < config.order:
            log.warning("the model is of order %d, as the text leaves no longer n-grams", order)
        model = TextModel(NgramModel.build(found.orders), tokenizer, words)
        found.orders.clear()  # Saving needs the memory.
        model.save(draft)
        discounts = {f"{n}-grams": list(amounts) for n, amounts in enumerate(found.discounts, 1)}
        draft.details |= {"rows": sizes["train"], "tokens": counter.tokens, "discounts": discounts}
        if "valid" in sizes:
            draft.details["valid"] = _validate(model, data)

    options = flatten({"model": config.model_dump(mode="json")})
    options |= {WORD_LIMIT: True} if limits_words(data) else {}  # No file of the dataset tells it.
    recipe = Recipe(STAGE, REVISION, "model", "lm", options, {"dataset": data})
    model = publish(recipe, output or work_folder() / f"ngram-{recipe.identity[:12]}", write)
    _report(model.manifest.details)
    return model


def _count(data: Artifact, order: int) -> tuple[Counter, Tokenizer]:
    tokenizer = Tokenizer.load(data.path) if "tokenizer" in data.manifest.details else None
    if tokenizer and tokenizer.type != "word":
        counter = Counter(order, arpa_words(tokenizer).index(BOS))
        _feed(counter, _pieces(data), data)
        _warn_of_left_out(_count_unknown(tokenizer, data, "train"))
        return counter, tokenizer
    # A word tokenizer spells rare words out. An n-gram model keeps them, unless a size was asked.
    words = _Words(tokenizer if limits_words(data) else None)
    counter = Counter(order, _BOS_ID)
    _feed(counter, words.sentences(data), data)
    _warn_of_left_out(words.left_out)
    if markers := [word for word in (BOS, EOS) if word.encode() in words.ids]:
        log.warning(
            "the text holds %s, taken as ordinary words; s2s marks the ends of lines itself",
            " and ".join(markers),
        )
    return counter, word_tokenizer(words.spelt())


def _count_unknown(tokenizer: Tokenizer, data: Artifact, split: str) -> int:
    """The words that become `<unk>`, as they do only with an n-gram model's list of words."""
    batches = read_batches(data, split, ["text"]) if tokenizer.type == WORDS else ()
    found = (unknown_words(tokenizer.encode, batch[0].to_pylist()) for batch in batches)
    return sum(len(words) for lines in found for words in lines)


def _warn_of_left_out(words: int) -> None:
    if words:
        log.warning(
            "%s training words are not in the tokenizer's vocabulary, and are counted as %s",
            f"{words:,}", UNK,
        )  # fmt: skip


def _feed(counter: Counter, batches: Iterator[Sentences], data: Artifact) -> None:
    done = 0
    with progress("count", total=split_sizes(data)["train"]) as update:
        for tokens, lengths in batches:
            counter.add(tokens, lengths)
            update(done := done + len(lengths), f"{counter.tokens:,} tokens")


def _pieces(data: Artifact) -> Iterator[Sentences]:
    for batch in read_batches(data, "train", ["text_ids"]):
        yield batch[0].flatten().to_numpy(), batch[0].value_lengths().to_numpy()


class _Words:
    """Gives each word an id as it first comes; or, with a `tokenizer`, only its whole words."""

    def __init__(self, tokenizer: Tokenizer | None) -> None:
        self.ids: dict[bytes, int] = defaultdict(count(_EOS_ID + 1).__next__)
        self.ids |= dict.fromkeys(UNKNOWN, _UNK_ID) | {_END: _EOS_ID}
        self.left_out = 0
        self._closed = tokenizer is not None
        for piece in tokenizer.vocabulary() if tokenizer else ():
            if piece.startswith(SPACE) and len(piece) > 1:
                self.ids[piece[1:].encode()]

    def sentences(self, data: Artifact) -> Iterator[Sentences]:
        for batch in read_batches(data, "train", ["text"]):
            lines = [*batch[0].cast(pa.binary()).to_pylist(), b""]
            words = (b" %b " % _END).join(lines).split()  # As `split_words`, for all at once.
            if self._closed:
                ids = np.fromiter(map(self.ids.get, words, repeat(-1)), np.int32)
                self.left_out += int((ids < 0).sum())
            else:
                ids = np.fromiter(map(self.ids.__getitem__, words), np.int32)
            yield ids.clip(min=_UNK_ID), np.diff(np.flatnonzero(ids == _EOS_ID), prepend=-1)

    def spelt(self) -> list[str]:
        own = (spell(word.decode()) for word, id_ in self.ids.items() if id_ > _EOS_ID)
        return [UNK, BOS, EOS, *own]


def _validate(model: TextModel, data: Artifact) -> dict[str, Any]:
    log_prob, tokens, unknown = 0.0, 0, _count_unknown(model.tokenizer, data, "valid")
    for batch in read_batches(data, "valid", ["text"]):
        texts = batch[0].to_pylist()
        log_probs = np.concatenate(model.read(model.tokenizer.encode_target(texts))[0])
        log_prob, tokens = log_prob + log_probs.sum(), tokens + len(log_probs)
    perplexity = math.exp(-log_prob / tokens)
    return {"token_perplexity": perplexity, "tokens": tokens, "unknown_words": unknown}


def _report(details: dict[str, Any]) -> None:
    counts = ", ".join(f"{count:,} {name}" for name, count in details["ngrams"].items())
    log.info("%s tokens, as %s: %s", f"{details['tokens']:,}", details["units"], counts)
    if valid := details.get("valid"):
        unknown = valid["unknown_words"]
        log.info(
            "valid: perplexity %.2f for each token%s",
            valid["token_perplexity"],
            f", with {unknown:,} unknown words scored as {UNK}" if unknown else "",
        )
