"""The words that a search knows, from its language model, lexicon and hotwords."""

import logging
import math
import re
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.labels import Labels
from s2s.search.ctc.lists import Hotwords, Lexicon
from s2s.search.ctc.matching import SAMPLE, Alphabet, check_whole_words, splits_ideographs
from s2s.search.ctc.trie import best_below, build_trie
from s2s.search.ctc.unknown import spelling_model
from s2s.search.ngram.artifact import TextModel
from s2s.search.ngram.table import HEADER, ROOT
from s2s.text.word_list import BOS, EOS, UNK

log = logging.getLogger(__name__)

MAX_PHRASE_BYTES = 1000

_IMPOSSIBLE = -90 * math.log(10)  # ARPA files write -99 for it.
_NO_MODEL = np.array([[HEADER - 1, 0, 0], [0, 0, 0], [HEADER, 0, 0]], np.int32)
"""One word, which is certain."""
_MARKER = re.compile(r"<[^<>]+>")


class Entry(NamedTuple):
    text: str
    id: int
    """The language model's, which is that of its unknown word if it lacks this one."""


class Vocabulary:
    def __init__(
        self,
        spellings: Sequence[bytes],
        blank: int,
        lm: TextModel | None,
        lexicon: Lexicon | None,
        hotwords: Hotwords,
    ) -> None:
        self.has_lm, self.closed = lm is not None, lexicon is not None
        self.table, self.start, self.unknown, self.end = _NO_MODEL, ROOT, 0, 0
        self.unigrams, self.rarest = np.zeros(1, np.float32), 0.0
        ids = self._read(lm) if lm else {}
        split = splits_ideographs("the language model", ids, spellings)
        split = split and splits_ideographs("the lexicon", lexicon or (), spellings)
        self.labels = Labels(spellings, blank, split)
        self.alphabet = Alphabet(self.labels, spellings)
        if lm:
            common = [(word, math.exp(self.unigrams[i])) for word, i in islice(ids.items(), SAMPLE)]
            check_whole_words([word for word, _ in common])
            self.alphabet.check_overlap("the language model's text", common)
        # Of words that differ only in case, the likeliest stands for all.
        self._ids = ids
        self._caseless = {word.casefold(): id_ for word, id_ in reversed(ids.items())}

        self.entries = self._from_model() if lexicon is None else self._from_lexicon(lexicon)
        """By spelling."""
        self.phrases = self._add_hotwords(hotwords, lexicon or {})
        """The hotwords' weights, by spelling."""
        self.labels.written = {
            spelling: entry.text
            for spelling, entry in self.entries.items()
            if self.closed and entry.text.encode() != spelling
        }
        own = (self.alphabet.cased(word) for word in sorted(ids, key=ids.__getitem__))
        self.words = list(dict.fromkeys([*own, *(entry.text for entry in self.entries.values())]))
        self.trie = self._trie()
        self.letters, self.first_letters = _NO_MODEL, -1
        """The table and first state of the model of unknown words' spellings, or -1 for none."""
        if lm and not self.closed:
            model, self.first_letters = spelling_model(list(self.entries))
            self.letters = model.table
        del self.entries, self._ids, self._caseless

    def _read(self, lm: TextModel) -> dict[str, int]:
        """Its words' ids, from the likeliest."""
        self.table = np.require(lm.model.table, np.int32, ["C", "W"])
        self.start, self.unknown, self.end = lm.start, lm.words.index(UNK), lm.words.index(EOS)
        self.unigrams = lm.model.distributions(np.array([ROOT]))[0]
        order = np.argsort(-self.unigrams, kind="stable")
        ids = {lm.words[i]: i for i in order[self.unigrams[order] > _IMPOSSIBLE].tolist()}
        for marker in (BOS, EOS, UNK):
            ids.pop(marker, None)
        check_whole_words(list(islice(ids, 1)))  # Before "<space>" goes with the other markers.
        ids = {word: id_ for word, id_ in ids.items() if not _MARKER.fullmatch(word)}
        self.rarest = float(self.unigrams[list(ids.values())].min(initial=0))
        return ids

    def _entry(self, word: str) -> Entry:
        return Entry(word, self._ids.get(word, self._caseless.get(word.casefold(), self.unknown)))

    def _from_model(self) -> dict[bytes, Entry]:
        entries: dict[bytes, Entry] = {}
        text = "".join(self._ids)
        mixed = not (self.alphabet.lower or self.alphabet.upper)
        any_case = mixed and (text.islower() or text.isupper())
        for word, id_ in self._ids.items():
            forms = (word.lower(), word.capitalize(), word.upper()) if any_case else ()
            for form in forms or [self.alphabet.cased(word)]:
                entries.setdefault(form.encode(), Entry(form, id_))
        return entries

    def _from_lexicon(self, lexicon: Lexicon) -> dict[bytes, Entry]:
        pairs = [(word, spelling) for word in lexicon for spelling in lexicon[word] or [word]]
        sample = pairs[:: len(pairs) // SAMPLE + 1]
        self.alphabet.check_overlap("the lexicon", [(spelling, 1.0) for _, spelling in sample])
        entries: dict[bytes, Entry] = {}
        alike = []
        for word, spelling in pairs:
            if len(word.split()) != 1 or len(spelling.split()) != 1:
                raise S2SError(f"the lexicon's {word!r}, spelt {spelling!r}, must be one word")
            cased = self.alphabet.cased(spelling)
            entry = self._entry(cased if spelling == word else word)
            other = entries.setdefault(cased.encode(), entry)
            if other.text != entry.text:
                alike.append(f"{other.text!r} and {entry.text!r}")
                entries[cased.encode()] = max(other, entry, key=self._log_prob)
        if alike:
            log.warning(
                "of the lexicon's words that are spelt alike, such as %s, only the commonest can "
                "come out; a decoding graph tells them apart", alike[0],
            )  # fmt: skip
        return entries

    def _add_hotwords(self, hotwords: Hotwords, lexicon: Lexicon) -> dict[bytes, float | None]:
        spelt: dict[str, list[bytes]] = {}
        for spelling, entry in self.entries.items() if lexicon and hotwords else ():
            spelt.setdefault(entry.text.casefold(), []).append(spelling)
        phrases: dict[bytes, float | None] = {}
        for phrase, weight in hotwords.items():
            if not 0 < len(phrase.strip().encode()) <= MAX_PHRASE_BYTES:
                raise S2SError(
                    f"the hotword {phrase[:40]!r} must have 1 to {MAX_PHRASE_BYTES} bytes"
                )
            ways = []
            for word in self.labels.words_of(self.alphabet.cased(phrase)):
                text = word.decode()
                ways.append(spelt.get(text.casefold(), [word]))
                if not any(map(self.alphabet.spells, ways[-1])):
                    raise S2SError(
                        f"the model's labels cannot spell {text!r}, in the hotword {phrase!r}; "
                        "write it as the model's transcripts would"
                    )
                if (weight is None or weight > 0) and ways[-1] == [word]:
                    self.entries.setdefault(word, self._entry(text))
            phrases |= {b" ".join(words): weight for words in islice(product(*ways), 64)}
        return phrases

    def _log_prob(self, entry: Entry) -> float:
        """A listed word that the language model lacks is as likely as its rarest."""
        return self.rarest if entry.id == self.unknown else float(self.unigrams[entry.id])

    def _trie(self) -> np.ndarray:
        nodes, places, parents = build_trie(self.entries)
        ends = np.array([places[spelling] for spelling in self.entries], np.int64)
        ids = np.array([entry.id for entry in self.entries.values()], np.int64)
        names = {entry.text: place for place, entry in enumerate(self.entries.values())}
        log_probs = np.full(len(places), -np.inf)
        log_probs[ends] = [self._log_prob(entry) for entry in self.entries.values()]
        nodes["link"] = -1
        nodes["link"][ends] = ids
        nodes["name"][ends] = [names[entry.text] for entry in self.entries.values()]
        nodes["gain"][ends] = log_probs[ends] - self.unigrams[ids]
        nodes["ahead"][1:-1] = best_below(nodes, parents, log_probs)[1:]
        return nodes
