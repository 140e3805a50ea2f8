"""The tokenizer that datasets, runs and models carry in their `tokenizer/` folder."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from s2s.errors import S2SError, unknown_name
from s2s.store.manifest import hash_value, write_json
from s2s.text.imported import IMPORTED_TYPES
from s2s.text.pieces import PIECE_TYPES, Pieces, single_spaced
from s2s.text.spellings import sentencepiece_spelling
from s2s.text.word_list import WORDS

log = logging.getLogger(__name__)

FOLDER = "tokenizer"
LABELS = "labels"
"""The type of a classifier's label map."""
FRONT_END = "front-end"
"""The type of a voice's tokenizer, which takes text as it is written to the units that are said."""
TYPED_TAG = re.compile(r">>([^<>\s]+)<<")
"""How the users of a Marian model ask for a language."""

_SETTINGS = "settings.json"
_SPACED = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)| (') ")


def language_tag(language: str) -> str:
    """The reserved token that asks for `language` (Johnson et al. 2017)."""
    return f"<2{language}>"


def base_language(language: str) -> str:
    """The "pt" of "pt-BR"."""
    return language.lower().replace("_", "-").partition("-")[0]


@dataclass(frozen=True)
class Conventions:
    """What a model expects around the pieces of a text."""

    vocab_size: int
    bos_id: int
    eos_id: int
    never_output: list[int]
    source_end: list[int]
    source_start: list[int] = field(default_factory=list)
    opening: list[int] = field(default_factory=list)
    tags: dict[str, int] = field(default_factory=dict)
    tag_names: dict[str, str] = field(default_factory=dict)
    """The language of each tag whose own name is another, as de is that of >>deu<<."""
    prompts: dict[str, str] = field(default_factory=dict)
    prompts_from: str = ""
    """The language that the prompts say the source is in."""
    other_prompts: list[str] = field(default_factory=list)
    """Those that ask for something other than a translation, such as a summary."""
    unknown_id: int | None = None
    """What a character with no piece becomes, unless it is spelt in bytes."""
    silent: list[int] = field(default_factory=list)
    """Ids to leave out of decoded text, beyond those that the pieces leave out themselves."""
    tidy_spaces: bool = False
    """Whether decoded text loses the spaces before punctuation and English contractions."""
    blank_id: int = 0
    """CTC's blank. A learnt tokenizer's is its padding, which nothing else uses."""
    separator: list[int] = field(default_factory=list)
    """An encoder's own `pair_separator`."""

    @property
    def pair_separator(self) -> list[int]:
        """The ids between the two texts of a pair."""
        return self.separator or self.source_end or [self.eos_id]


class Tokenizer:
    """Text to the ids that a model takes, and back. Text never becomes a control id.

    >>> tokenizer = Tokenizer.load(Path("my-model"))
    >>> tokenizer.decode(tokenizer.encode_target(["Zwei  Hunde </s>"]))
    ['Zwei  Hunde </s>']
    """

    def __init__(
        self,
        type: str,
        files: Mapping[str, bytes],
        languages: Sequence[str] = (),
        conventions: Conventions | None = None,
        words_only: bool = False,
    ) -> None:
        """A learnt tokenizer takes `languages`, and an imported one `conventions`."""
        self.type, self._files = type, dict(files)
        self.words_only = words_only
        """Whether white space only separates words, as it does for a language model of words."""
        self.imported = conventions is not None
        pieces = IMPORTED_TYPES[type](files) if conventions else PIECE_TYPES[type](files)
        if isinstance(pieces, Pieces):
            conventions = _own_conventions(pieces, languages)
        assert conventions
        self._adopt(pieces, conventions)

    def _adopt(self, pieces: Any, conventions: Conventions) -> None:
        self._pieces, self.conventions = pieces, conventions
        self.vocab_size = conventions.vocab_size
        self.bos_id = conventions.bos_id
        """The token that a decoder starts from."""
        self.eos_id = conventions.eos_id
        self.never_output = conventions.never_output
        """The ids that a decoder must not emit."""
        self.languages = list(conventions.tags)
        """The target languages that have tags."""
        self.opening = conventions.opening
        """The tokens that begin every target, which a decoder is forced to emit."""
        self.prompts = conventions.prompts
        """For each target language, the text that asks for it."""
        self.warns = True
        """Whether the next loss of characters is logged. Only the first is."""
        self._silent = frozenset(conventions.silent)

    @classmethod
    def load(cls, artifact_folder: Path) -> "Tokenizer":
        folder = Path(artifact_folder) / FOLDER
        if not folder.is_dir():
            raise S2SError(f"{artifact_folder}: has no tokenizer; `s2s tokenize` makes one")
        try:
            settings = json.loads((folder / _SETTINGS).read_text(encoding="utf-8-sig"))
            type = settings["type"]
            if type == LABELS:
                from s2s.text.labels import LabelMap  # A subclass.

                return LabelMap({name: (folder / name).read_bytes() for name in LabelMap.FILES})
            if type == FRONT_END:
                from s2s.text.front_end import FrontEnd  # A subclass.

                return FrontEnd({name: (folder / name).read_bytes() for name in FrontEnd.FILES})
            names = (IMPORTED_TYPES.get(type) or PIECE_TYPES[type]).FILES
            files = {name: (folder / name).read_bytes() for name in names}
            if type in IMPORTED_TYPES:
                return cls(type, files, conventions=Conventions(**settings["conventions"]))
            return cls(type, files, settings["languages"], words_only="words_only" in settings)
        except (FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise S2SError(f"{folder}: damaged; copy or make {artifact_folder} again") from error

    def save(self, artifact_folder: Path) -> None:
        folder = Path(artifact_folder) / FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self._files.items():
            (folder / name).write_bytes(content)
        write_json(folder / _SETTINGS, self._settings())

    @cached_property
    def digest(self) -> str:
        """Equal digests mean equal ids for every text."""
        files = [hashlib.sha256(self._files[name]).hexdigest() for name in self._pieces.FILES]
        return hash_value([*self._settings().values(), *files])

    def vocabulary(self) -> list[str]:
        """A distinct name for each id: its piece, if it has one."""
        pieces = self._pieces.vocabulary()
        return [pieces.get(id_, f"<unused {id_}>") for id_ in range(self.vocab_size)]

    def spellings(self) -> list[bytes]:
        """The UTF-8 that each id adds to a text: b" " between words, and b"" for a special id."""
        if self.type in (WORDS, LABELS):
            words = self._pieces.decode([[id_] for id_ in range(self.vocab_size)])
            spelt = [f" {word}".encode() for word in words]
        else:
            spelling = getattr(self._pieces, "spelling", sentencepiece_spelling)
            spelt = list(map(spelling, self.vocabulary()))
        special = self._silent if self.imported else self.never_output
        for id_ in (*special, self.bos_id, self.eos_id):
            spelt[id_] = b""
        return spelt

    def encode_source(
        self, texts: Sequence[str], target_langs: Sequence[str] | None = None
    ) -> list[list[int]]:
        """For each text: what asks for its target language, if anything does; its pieces; eos."""
        languages = target_langs or [""] * len(texts)
        asked = [self._ask(*pair) for pair in zip(texts, languages, strict=True)]
        rows = self._pieces.encode_source(self._spaced([text for _, text in asked]))
        for (_, text), ids in zip(asked, rows, strict=True):
            if self.warns and self.loses(ids):
                lost = list_characters(self.unknown_characters(text, source=True))
                self._warn(f"the model cannot read {lost}, and sees <unk> for such characters")
        start, end = self.conventions.source_start, self.conventions.source_end
        return [
            [*start, *tag, *ids, *end] or [self.bos_id]
            for (tag, _), ids in zip(asked, rows, strict=True)
        ]

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """For each text: the opening, its pieces, then eos."""
        return [[*self.opening, *ids, self.eos_id] for ids in self.encode(texts)]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """For each text, its pieces alone."""
        return self._pieces.encode(self._spaced(texts))

    def encode_words(self, rows: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The pieces of each word of each row: one at least. Equal words share one list."""
        words = list(dict.fromkeys(chain.from_iterable(rows)))
        encode = getattr(self._pieces, "encode_words", self._pieces.encode_source)
        unknown = self.conventions.unknown_id
        instead = [self.eos_id if unknown is None else unknown]
        known = {word: ids or instead for word, ids in zip(words, encode(words), strict=True)}
        return [[known[word] for word in row] for row in rows]

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        """The texts, in which special tokens leave no trace."""
        if not self.imported:
            return self._pieces.decode(ids)
        rows = [list(map(int, row)) for row in ids]
        if self.warns and any(map(self.loses, rows)):
            self._warn("the model wrote <unk> for characters that it lacks; outputs omit them")
        texts = self._pieces.decode([[i for i in row if i not in self._silent] for row in rows])
        return [_SPACED.sub(r"\1", t) for t in texts] if self.conventions.tidy_spaces else texts

    def prompt(self, language: str) -> str:
        """The text that asks for `language`, or ""."""
        return self.prompts.get(base_language(language), "")

    def typed_prompt(self, text: str) -> tuple[str, int]:
        """The language that a text's own prompt asks for, or "", and that prompt's length, or 0."""
        others = [("", prompt) for prompt in self.conventions.other_prompts]
        for language, prompt in [*self.prompts.items(), *others]:
            if text[: (size := len(prompt.rstrip()))].lower() == prompt[:size].lower():
                return language, size
        return "", 0

    def typed_tag(self, text: str) -> tuple[str, str]:
        """The language that a Marian source asks for itself, or "", and the rest of the text."""
        typed = TYPED_TAG.match(text) if self.imported and self.languages else None
        return (typed[1], text[typed.end() :]) if typed else ("", text)

    def loses(self, ids: Sequence[int]) -> bool:
        """Whether some characters of a text are missing from its `ids`."""
        return self.conventions.unknown_id is not None and self.conventions.unknown_id in ids

    def unknown_characters(self, text: str, source: bool) -> list[str]:
        """The distinct characters of a source or a target that have no piece."""
        characters = list(dict.fromkeys(text))
        rows = (self._pieces.encode_source if source else self._pieces.encode)(characters)
        return [c for c, ids in zip(characters, rows, strict=True) if self.loses(ids)]

    def _spaced(self, texts: Sequence[str]) -> Sequence[str]:
        return single_spaced(texts) if self.words_only else texts

    def _ask(self, text: str, language: str) -> tuple[list[int], str]:
        """The tag, if there are tags, and the text with its prompt, if it needs one."""
        tags = self.conventions.tags
        if not tags:
            prompt = self.prompts and self.prompt(language)
            return [], prompt + text if prompt and not self.typed_prompt(text)[1] else text
        typed, text = self.typed_tag(text)
        language = typed or language or (self.languages[0] if len(tags) == 1 else "")
        language = self.conventions.tag_names.get(language, language)
        if not language and self.imported and not text:  # Each line may bring its own tag.
            return [], text
        if not language:
            raise S2SError(
                f"the model translates into several languages ({', '.join(self.languages)}); "
                f"name one with --target-lang{' or a >>tag<< before the text' * self.imported}"
            )
        if language not in tags:
            raise unknown_name("target language", language, tags)
        return [tags[language]], text

    def _settings(self) -> dict[str, object]:
        if self.imported:
            # Defaults are left out, so that a new field does not change older digests.
            usual = asdict(Conventions(-1, -1, -1, [-1], [-1]))
            own = {k: v for k, v in asdict(self.conventions).items() if v != usual[k]}
            return {"type": self.type, "conventions": own}
        settings: dict[str, object] = {"type": self.type, "languages": self.languages}
        return settings | ({"words_only": True} if self.words_only else {})

    def _warn(self, message: str) -> None:
        self.warns = False
        log.warning("%s", message)


def list_characters(characters: Iterable[str]) -> str:
    """The first few, for a message."""
    return " ".join(map(repr, list(characters)[:8])) or "some text"


def _own_conventions(pieces: Pieces, languages: Sequence[str]) -> Conventions:
    model = pieces.processor
    tags = {name: model.piece_to_id(language_tag(name)) for name in languages}
    never = sorted([model.pad_id(), model.unk_id(), model.bos_id(), *tags.values()])
    unknown = None if model.is_byte(model.piece_to_id("<0x00>")) else model.unk_id()
    start, end = model.bos_id(), model.eos_id()
    return Conventions(len(model), start, end, never, [end], tags=tags, unknown_id=unknown)
