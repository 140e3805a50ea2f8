"""The tokenizer of a voice: text as it is written, to the phonemes or characters that are said."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import regex

from s2s.errors import S2SError, unknown_name
from s2s.text.english import is_english, spell_out
from s2s.text.phonemes import STRESSES, phonemes_of
from s2s.text.speech import Spelt
from s2s.text.tokenizer import FRONT_END, Conventions, Tokenizer, base_language

PHONEME, CHARACTER = UNIT_TYPES = ("phoneme", "char")
UNDETERMINED = "und"

_FILE = "units.json"
_CONTROLS = ["<pad>", "<unk>", "<s>", "</s>"]
_MARKS = {",": "", ".": ",", "?": ".", "!": ".", ";": ",", ":": ",", "—": ",", "(": ",", ")": ","}
_MARKS |= {'"': ""}
"""The punctuation that is kept, and what stands in for each if a corpus has none."""
_PLAIN = str.maketrans(
    "’ʼ‘“”„«»[]{}_…。、–−\u200b", '\'\'\'"""""()() ..,--\u0020', "\u00ad\ufeff\u200c\u200d\ufe0f"
)
_READ_OUT = "%&#@$£€¥°+=/*§×¼½¾"
"""Symbols that have words."""
_LOOSE_DASH = regex.compile(r"-{2,}|(?<!\S)-(?!\S)")
# Between letters or digits a mark is part of a word, and the full stop of an initial is no pause.
_PAUSE = regex.compile(r'([?!;—()"]|[,:](?!\d)|(?<!\b\p{Lu})\.(?!\w)|\.$)')
_SHOUTED = regex.compile(r"\p{Lu}[\p{Lu}']+")
_NEAR = {"ɐ": "ə", "ᵻ": "ɪ", "ɾ": "t", "ʔ": "t", "ɚ": "ɜː", "x": "k", "r": "ɹ", "ɬ": "l"}
_NEAR |= {"ʒ": "ʃ", "o": "oʊ", "e": "ɛ", "a": "æ", "ɑ": "ɑː", "ɔ": "ɔː", "u": "uː", "i": "iː"}
_NEAR |= {"ɔː": "ɑː"}
"""For sounds that a small corpus may lack."""


class _Units:
    FILES = (_FILE,)

    def __init__(self, type: str, language: str, scripts: list[str], units: list[str]) -> None:
        self.type, self.language, self.names = type, language, [*_CONTROLS, *units]
        self._english, self._scripts = base_language(language) == "en", scripts
        self._ids = {name: id_ for id_, name in enumerate(self.names)}
        self._stand_in = cache(self._nearest)

    def cut(self, text: str) -> tuple[list[str], list[str]]:
        """The units of a text, and the characters that could not be read."""
        text = " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN).split())
        text = regex.sub(r"[\uff01-\uff5e]", lambda it: chr(ord(it[0]) - 0xFEE0), text)
        if lost := [it for it in dict.fromkeys(text) if not self._reads(it)]:
            text = " ".join(text.translate(dict.fromkeys(map(ord, lost), " ")).split())
        text = _LOOSE_DASH.sub("—", spell_out(text) if self._english else text)
        if self.type == CHARACTER:
            return list(text.lower()), lost
        if text.isupper() and " " in text:  # Else IT and US are spelt, as initials.
            text = _SHOUTED.sub(lambda word: word[0].lower(), text)
        units: list[str] = []
        for part in _PAUSE.split(text):
            if part in _MARKS:
                units += [part] * (units[-1:] != [part])
            elif part.strip():
                for word in phonemes_of(part, self.language):
                    units += [" "] * bool(units) + word
        return units, lost

    def spell(self, text: str) -> Spelt:
        units, unknown = self.cut(text)
        ids: list[int] = []
        dropped, sounds = list[str](), False
        for unit in units:
            found = self._stand_in(unit)
            silent = unit == " " or (_is_mark(unit) and unit not in _READ_OUT)
            sounds |= bool(found) and not silent
            ids += found
            if not found and unit != " ":
                (dropped if silent else unknown).append(unit)
        return Spelt(ids if sounds else [], dropped, unknown)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.spell(text).ids for text in texts]

    encode_source = encode

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return ["".join(self.names[i] for i in row if i >= len(_CONTROLS)) for row in ids]

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate(self.names))

    def _reads(self, character: str) -> bool:
        kind = unicodedata.category(character)
        if self.type == CHARACTER and not self._english:
            return kind[0] != "C"
        if kind[0] == "L":
            return script_of(character) in self._scripts
        return kind[0] in "PM" or character in f" 0123456789{_READ_OUT}"

    def _nearest(self, unit: str) -> list[int]:
        """Its own id, or those of the closest that the voice has heard."""
        if unit in self._ids:
            return [self._ids[unit]]
        if unit == "-" or _MARKS.get(unit):
            return self._stand_in(_MARKS.get(unit, " "))
        if self.type == CHARACTER:  # English loses nothing with its accents.
            bare = unicodedata.normalize("NFD", unit)[0]
            return self._stand_in(bare) if self._english and bare != unit else []
        bare = unit.lstrip(STRESSES)
        for sound in (bare, bare.rstrip("ː"), _NEAR.get(bare, bare)):
            for stress in (unit.removesuffix(bare), *STRESSES, ""):
                if stress + sound in self._ids:
                    return [self._ids[stress + sound]]
        sounds = regex.findall(r"\Xː?", bare)
        if len(sounds) > 1:  # Such as ɑːɹ, which is ɑː and then ɹ.
            parts = [self._stand_in(it) for it in (unit.removesuffix(sounds[-1]), sounds[-1])]
            return [*parts[0], *parts[1]] if all(parts) else []
        return []


class FrontEnd(Tokenizer):
    """What it cannot say leaves no id, and a text with no sound in it has none at all.

    >>> front_end = learn_front_end(["Nine times."], language="en")
    >>> front_end.decode(front_end.encode(["9"])), front_end.unknown_characters("9 雨")
    (['nˈaɪn'], ['雨'])
    """

    FILES = _Units.FILES

    def __init__(self, files: Mapping[str, bytes]) -> None:
        units = _Units(**json.loads(files[_FILE]))
        self.units, self.language = units.type, units.language
        self.type, self._files = FRONT_END, dict(files)
        self.words_only = self.imported = False
        self._adopt(units, Conventions(len(units.names), 2, 3, [0, 1, 2], [3], unknown_id=1))

    def spell(self, texts: Sequence[str]) -> list[Spelt]:
        return list(map(self._pieces.spell, texts))

    def unknown_characters(self, text: str, source: bool = True) -> list[str]:
        """Those that it cannot read, and any phonemes that the voice has never heard."""
        return list(dict.fromkeys(self._pieces.spell(text).unknown))


def learn_front_end(
    texts: Sequence[str], type: str | None = None, language: str | None = None
) -> FrontEnd:
    """Its units are those of `texts`, since a voice can say no other."""
    if type and type not in UNIT_TYPES:
        raise unknown_name("type of a voice's units", type, UNIT_TYPES)
    if language and not regex.fullmatch(r"[a-zA-Z]{2,3}([-_][a-zA-Z0-9]+)*", language):
        raise S2SError(f"--language {language}: give a code, such as en, en-gb or de")
    language = (language or ("en" if is_english(texts) else UNDETERMINED)).lower().replace("_", "-")
    english = base_language(language) == "en"
    type = type or (PHONEME if english else CHARACTER)
    if type == PHONEME and language == UNDETERMINED:
        raise S2SError("the text does not seem to be English; for phonemes, name its --language")
    scripts = ["LATIN"] if english else sorted(set(_scripts(texts)))
    reader = _Units(type, language, scripts, [])
    units = sorted({" "}.union(*(reader.cut(text)[0] for text in texts)))
    settings = {"type": type, "language": language, "scripts": scripts, "units": units}
    return FrontEnd({_FILE: json.dumps(settings, ensure_ascii=False, indent=1).encode()})


def script_of(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _scripts(texts: Iterable[str]) -> Iterator[str]:
    return map(script_of, filter(str.isalpha, set("".join(texts))))


def _is_mark(unit: str) -> bool:
    return unicodedata.category(unit[0])[0] == "P"
