"""Learning a tokenizer's vocabulary from sample text."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, compress
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
import sentencepiece

from s2s.errors import S2SError
from s2s.text.pieces import SPACE, UNKNOWN_ID, Pieces, escape, single_spaced
from s2s.text.tokenizer import Tokenizer, language_tag

MAX_DEFAULT_SIZE = 32_000
MAX_SIZE = 1_000_000
COVERAGE = 0.9995
"""The share of the text whose characters must get pieces. The others can be spelt in bytes."""
MIN_WORD_COUNT = 5
"""With no size given, a rarer word is spelt out: a model could learn little about its piece."""
CLOSED_SHARE, MAX_CLOSED_WORDS = 0.02, 100_000
"""About half the distinct words of natural text are seen once. If under this share are, the text
was limited to a list of words, as the Penn Treebank was, and each gets a piece however rare."""

BYTES = 256
RESERVED = 4 + BYTES  # pad, unk, bos, eos and the bytes.

_SPELLING_MERGES = 128
_MAX_WORD_CHARACTERS = 64
_PASSAGE_CHARACTERS = 1024
# Training takes about 100 bytes for each character of each distinct word, and in a script
# without spaces every sentence is one.
_DISTINCT_WORD_CHARACTERS = 3_000_000
# SentencePiece gives no piece to NUL or tab, and skips any sentence with U+2585, its own marker.
_UNLEARNABLE = "\0\t\u2585"

_TRAINER_OPTIONS: dict[str, Any] = {
    "pad_id": 0,
    "unk_id": UNKNOWN_ID,
    "bos_id": 2,
    "eos_id": 3,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "character_coverage": 1.0,
    "hard_vocab_limit": False,
    "split_by_number": False,  # So that `AH0` and `mp3` can be pieces.
    "max_sentence_length": 4 * _PASSAGE_CHARACTERS,  # In bytes.
    "num_threads": 4,  # Fixed, because it is saved in the model and orders the unigram sums.
    "minloglevel": 2,
}


def train_tokenizer(
    texts: Sequence[str],
    type: str,
    vocab_size: int | None = None,
    languages: Sequence[str] = (),
    spelling: bool = False,
    share: float = 1.0,
    words_only: bool = False,
    closed: bool = False,
    with_bytes: bool = True,
) -> Tokenizer:
    """A tokenizer with at most `vocab_size` ids, tags for `languages` among them.

    `spelling` says that the task is about the letters of words, which large pieces would hide.
    `share` is the part of the corpus that `texts` are.
    `words_only` is the tokenizer's.
    `closed` says that the text has all the words that there are, however rare some may be.
    Without the bytes, a character that has no piece is lost.
    """
    texts = list(map(escape, single_spaced(texts) if words_only else texts))
    passages = [
        text[start : start + _PASSAGE_CHARACTERS]
        for text in texts
        for start in range(0, len(text), _PASSAGE_CHARACTERS)
    ]
    counts = _count_characters(passages)
    reserved = RESERVED - BYTES * (not with_bytes) + len(languages) + 1  # The last is the space.
    needed = _needed_characters(counts)
    if vocab_size is not None and vocab_size < reserved + needed:
        raise S2SError(
            f"--vocab-size {vocab_size} is too small: the minimum for this text is "
            f"{reserved + needed} ({needed + 1} characters{', 256 bytes' * with_bytes} and "
            f"{4 + len(languages)} reserved ids)"
        )
    if vocab_size:
        size = vocab_size
    elif type == "char":
        size = reserved + len(counts)
    elif type == "word":
        size = reserved + len(counts) + MAX_DEFAULT_SIZE
    elif spelling:
        size = reserved + len(counts) + _SPELLING_MERGES
    else:
        size = max(_default_size(sum(map(len, passages)) / share), reserved + 2 * needed)

    # The rarest characters may take up to a quarter of the room, if there are other uses for it.
    room = size - reserved
    kept = max(needed, room if type == "char" or not with_bytes else room // 4)
    alphabet = [character for character, _ in counts.most_common(kept)]
    words: list[str] = []
    if type == "word":
        seen = Counter(word for text in texts for word in text.split(" ") if word)
        most = room if vocab_size else MAX_CLOSED_WORDS
        if with_bytes and len(seen) <= most and (closed or _is_closed(seen)):
            # No training text is spelt out, so characters would serve no better than bytes.
            words, alphabet = _frequent_words(seen, len(seen), 1), [" "]
            size = reserved + len(words)
        else:
            words = _frequent_words(seen, room - len(alphabet), 1 if vocab_size else MIN_WORD_COUNT)
    if type in ("char", "word"):
        # Without the tab, a word's piece could take the opening space and the first characters.
        runs = range(0, len(alphabet), 64)
        passages = ["\t" * bool(words) + "".join(alphabet[start : start + 64]) for start in runs]
    else:
        passages = _thinned(passages) + alphabet
        spaces = dict.fromkeys(map(ord, {*counts, *_UNLEARNABLE}.difference(alphabet)), " ")
        left_out = set(map(chr, spaces))
        passages = [p if left_out.isdisjoint(p) else p.translate(spaces) for p in passages]

    model = io.BytesIO()
    train = partial(
        sentencepiece.SentencePieceTrainer.train,
        sentence_iterator=iter(passages),
        model_writer=model,
        model_type="char" if type == "word" else type,
        vocab_size=size,
        byte_fallback=with_bytes,
        control_symbols=[language_tag(language) for language in languages],
        user_defined_symbols=[SPACE + word for word in words],
        **_TRAINER_OPTIONS,
    )
    with ThreadPool(1) as pool:  # Off the main thread, which must stay free to answer Ctrl-C.
        pool.apply(train)
    return Tokenizer(type, {Pieces.FILES[0]: model.getvalue()}, languages, words_only=words_only)


def _default_size(characters: float) -> int:
    """Grows as the root of the text, as its number of distinct words does (Heaps' law).

    The factor gives Multi30k about 8,000 pieces. A multiple of 64 suits matrix kernels.
    """
    return min(MAX_DEFAULT_SIZE, 64 * math.ceil(4 * math.sqrt(characters) / 64))


def _thinned(passages: list[str]) -> list[str]:
    """An even share of `passages`, if SentencePiece would need too much memory for them all."""
    load = sum(map(len, {word for passage in passages for word in passage.split(" ")}))
    drawn = np.random.default_rng(0).random(len(passages)) * load < _DISTINCT_WORD_CHARACTERS
    return list(compress(passages, drawn))


def _count_characters(passages: Sequence[str]) -> Counter[str]:
    """The characters that can have pieces, the space apart."""
    totals = np.zeros(0x110000, np.int64)
    for start in range(0, len(passages), 4096):
        points = np.frombuffer("".join(passages[start : start + 4096]).encode("utf-32-le"), "<u4")
        found = np.bincount(points)
        totals[: len(found)] += found
    totals[[ord(character) for character in " " + _UNLEARNABLE]] = 0
    if not totals.any():
        raise S2SError("there is no text to learn a vocabulary from")
    return Counter({chr(point): int(totals[point]) for point in np.flatnonzero(totals)})


def _needed_characters(counts: Counter[str]) -> int:
    covered = list(accumulate(count for _, count in counts.most_common()))
    return int(np.searchsorted(covered, COVERAGE * covered[-1])) + 1


def _is_closed(counts: Counter[str]) -> bool:
    once = sum(count == 1 for count in counts.values())
    return once < CLOSED_SHARE * len(counts)


def _frequent_words(counts: Counter[str], limit: int, min_count: int) -> list[str]:
    return [
        word
        for word, count in counts.most_common()
        if count >= min_count and len(word) <= _MAX_WORD_CHARACTERS and word.isprintable()
    ][:limit]
