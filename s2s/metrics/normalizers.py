"""What error rates may do to both sides before they are compared, by name."""

import re
import unicodedata
from collections.abc import Callable

from s2s.text.english import TITLES, spell_out

# `[noise]`, `<unk>` and `{breath}`. Round brackets hold spoken words too often to be dropped.
_TAG = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}")
_LOOSE_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")
_HESITATIONS = frozenset(["uh", "uhm", "um", "erm", "hm", "hmm", "mm", "mmm", "mhm"])


class _Punctuation(dict[int, str]):
    """For `str.translate`: punctuation parts words, and invisible format characters do not."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        category = unicodedata.category(character)
        if character in "'’":
            character = "'"
        elif category[0] == "P" or character == "\u200b":
            character = " "
        elif category == "Cf":
            character = ""
        self[point] = character
        return character


_PUNCTUATION = _Punctuation()


def _unpunctuated(text: str) -> str:
    """Combining marks stay, since Indic scripts and Thai spell their vowels with them."""
    return _LOOSE_APOSTROPHE.sub(" ", unicodedata.normalize("NFKC", text).translate(_PUNCTUATION))


def _basic(text: str) -> str:
    return _unpunctuated(text).casefold()


def _untagged(text: str) -> str:
    return _basic(_TAG.sub(" ", text))


def _english(text: str) -> str:
    return " ".join(word for word in _untagged(text).split() if word not in _HESITATIONS)


def _spoken(text: str) -> str:
    """A corpus in capitals has MR where a recogniser writes Mr."""
    words = _basic(spell_out(text)).split()
    return " ".join(TITLES[word] if word in ("mr", "mrs", "dr") else word for word in words)


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "whitespace": str,
    "unpunctuated": _unpunctuated,
    "basic": _basic,
    "speech": _untagged,
    "speech-en": _english,
    "spoken-en": _spoken,
}


def usual_normalizer(task: str | None) -> str:
    """Nobody speaks case or punctuation, and recognisers and corpora each write their own."""
    return "basic" if task == "asr" else "whitespace"
