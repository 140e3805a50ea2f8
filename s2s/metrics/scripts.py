"""Which writing system a test set is in, and so how its text is cut into units to score."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    tokenizer: str
    """sacreBLEU's name for the BLEU tokenizer that suits it and needs no dictionary."""
    spaced: bool
    """Whether white space is part of its spelling."""
    by_character: bool
    """Whether errors are customarily counted in characters."""


ALPHABETIC = Script("13a", spaced=True, by_character=False)
CHINESE = Script("zh", spaced=False, by_character=True)
KOREAN = Script("char", spaced=True, by_character=True)
# Japanese, Thai, Lao, Khmer, Burmese and Tibetan.
UNSPACED = Script("char", spaced=False, by_character=True)

# ISO 639-1 and 639-3. Any other code leaves the choice to the references.
_LANGUAGES = {
    **dict.fromkeys(["zh", "zho", "cmn", "yue"], CHINESE),
    **dict.fromkeys(["ko", "kor"], KOREAN),
    **dict.fromkeys(["ja", "jpn", "th", "tha", "lo", "lao", "km", "khm"], UNSPACED),
    **dict.fromkeys(["my", "mya", "bo", "bod"], UNSPACED),
}

_CHARACTERS = {
    "han": "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af",
    "kana": "\u3041-\u3096\u30a1-\u30fa\uff66-\uff9d",
    "hangul": "\u1100-\u11ff\u3131-\u318e\uac00-\ud7a3",
    "thai and kin": "\u0e00-\u109f\u1780-\u17ff",
}
# Those ranges are slow to compile, so they wait for a character that may be in one.
_MAYBE = re.compile("[^\x00-\u0dff\u1800-\u3040]")
_WORD = re.compile(r"[^\W\d_]\S*")
# Chinese quotes a Japanese name now and then; even formal Japanese is a third kana.
_MIN_KANA_SHARE = 0.1


class ScriptCensus:
    """Counts the scripts of references as they stream past.

    A character of the scripts above weighs as much as a word of any other, so that names in Latin
    letters do not outvote the Chinese around them.
    """

    def __init__(self, references: Iterable[str] = ()) -> None:
        self._counts: Counter[str] = Counter()
        for reference in references:
            self.add(reference)

    def add(self, reference: str) -> None:
        if not reference.isascii() and _MAYBE.search(reference):
            for name, ranges in _CHARACTERS.items():
                rest = re.sub(f"[{ranges}]+", "", reference)
                self._counts[name] += len(reference) - len(rest)
                reference = rest
        self._counts["words"] += len(_WORD.findall(reference))

    def script(self, language: str | None = None) -> Script:
        """The script of `language`, a code such as ja, zh-TW or kor_Hang, or else the commonest."""
        code = re.split("[-_]", (language or "").lower())[0]
        if code in _LANGUAGES:
            return _LANGUAGES[code]
        han, kana, hangul, thai = (self._counts[name] for name in _CHARACTERS)
        if han + kana + hangul + thai <= self._counts["words"]:
            return ALPHABETIC
        if hangul > max(han + kana, thai):
            return KOREAN
        if thai > han or kana >= _MIN_KANA_SHARE * (han + kana):
            return UNSPACED
        return CHINESE
