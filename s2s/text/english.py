"""English as it is said: numbers, money, dates, times and abbreviations become words."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from s2s.errors import S2SError

COMMON_SHARE = 0.1
"""Of the words of English, at least this many are common ones. About a quarter of prose is."""

_COMMON = re.compile(
    "the|of|and|to|that|with|you|it|he|she|they|this|have|had|were|from|which|his|not|what|yes"
    "|one|two|three|four|five|seven|eight|nine"
)
_NUMBER_WORD = re.compile(
    r"(one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|hundred"
    r"|(twen|thir|for|fif|six|seven|eigh|nine)ty) "
)
_WORDS = re.compile(r"[^\W\d_]+")
_LONGEST = 400
"""The grammars are given no more characters at once, as their time grows faster than the text."""
_PART = re.compile(rf"\S.{{0,{_LONGEST}}}(?!\S)|\S+")
_NO = re.compile(r"(\b[Nn]o\.\S*)")
"""They would say "number"."""
_MONTHS = "January|February|March|April|May|June|July|August|September|October|November|December"

TITLES = {
    **{"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "prof": "professor"},
    **{"rev": "reverend", "hon": "honorable", "capt": "captain", "lt": "lieutenant"},
    **{"col": "colonel", "gen": "general", "maj": "major", "sgt": "sergeant", "gov": "governor"},
    **{"sen": "senator", "st": "saint", "mt": "mount", "messrs": "messers"},
}
_PHRASES = {
    **{"e.g": "for example", "i.e": "that is", "etc": "et cetera", "vs": "versus"},
    **{"Jr": "junior", "Sr": "senior", "St": "street", "Esq": "esquire"},
    **{"Co": "company", "Inc": "incorporated", "Ltd": "limited", "Dept": "department"},
    **{"Ave": "avenue", "Rd": "road", "Blvd": "boulevard", "approx": "approximately"},
}
_NUMERALS = "II III IV V VI VII VIII IX X XI XII XIII XIV XV XVI XVII XVIII XIX XX"
_COUNTED = ("War", "Chapter", "Part", "Volume", "Book", "Act", "Section", "Appendix", "Class")
"""After any other name, a Roman numeral is a ruler's: Henry the eighth."""
_COINS = {"$": ("cent", "cents"), "€": ("cent", "cents"), "£": ("penny", "pence")}


def extra(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise S2SError(
            f"reading text aloud needs the package {name}; run `pip install 's2s[tts]'`"
        ) from None


def is_english(texts: Iterable[str]) -> bool:
    """Several of its common words must occur, since Dutch has "of" and Polish "to"."""
    words = [word for text in texts for word in _WORDS.findall(text.lower())]
    common = list(filter(_COMMON.fullmatch, words))
    return len(set(common)) >= 3 and len(common) >= COMMON_SHARE * len(words)


def spell_out(text: str) -> str:
    """
    >>> spell_out("Dr. Li paid $3.50 on the 2nd.")
    'doctor Li paid three dollars fifty cents on the second.'
    """
    for pattern, said in _BEFORE_THE_GRAMMARS:
        text = pattern.sub(said, text)
    if not _UNSAID.search(text):
        return text
    parts = (part for each in _NO.split(text) for part in _PART.findall(each))
    return " ".join(_normalized(part) if _UNSAID.search(part) else part for part in parts)


@cache
def _grammars() -> Any:
    return extra("wetext").Normalizer(lang="en", operator="tn")


def _normalized(text: str) -> str:
    if len(text) > _LONGEST + 1:
        return text
    said = _grammars().normalize(text)
    said = re.sub("(?<=teen )zero(?= )", "oh", said)  # In 1905.
    said = re.sub(r"\b([Tt]he) the\b", r"\1", said)  # In "the May 7 issue".
    said = re.sub(r"\bten hundred\b", "one thousand", said) if "1000" in text else said
    if "thousand" not in text:  # In $1200, they leave out the one.
        said = re.sub(r"(\w+ )?\bthousand\b", _thousands, said)
    return said + "." * (text.endswith(".") and not said.endswith("."))


def _thousands(match: re.Match[str]) -> str:
    return match[0] if _NUMBER_WORD.fullmatch(match[1] or "") else f"{match[1] or ''}one thousand"


def _money(match: re.Match[str]) -> str:
    sign, whole, part = match[1], match[2], int(match[3])
    coins = [f"{part} {_COINS[sign][part != 1]}"] * bool(part)
    return " ".join([sign + whole] * (whole != "0" or not part) + coins)


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", _normalized(match[1])) + "s"


def _numeral(match: re.Match[str]) -> str:
    name, number = match[1], _NUMERALS.split().index(match[2]) + 2
    return f"{name} {number}" if name in _COUNTED else f"{name} the {_ordinal(number)}"


def _ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < number < 14 else number % 10, "th")
    return f"{number}{ending}"


def _date(match: re.Match[str]) -> str:
    return f"{match[1]} {_ordinal(int(match[2]))}"


def _title(match: re.Match[str]) -> str:
    return TITLES[match[1].lower()]


def _phrase(match: re.Match[str]) -> str:
    return _PHRASES[match[1]] + "." * (match.end() == len(match.string))


_UNSAID = re.compile(r"[\d$£€%&@#°¼½¾]|\w\.[a-z]{2}")
"""Only a text with one of these has anything for the grammars to do."""
_BEFORE_THE_GRAMMARS: list[tuple[re.Pattern[str], Any]] = [
    # They read these as "three point five dollars", "sixty seconds" and "Number. five".
    (re.compile(r"([$£€])(\d[\d,]*)\.(\d\d)\b(?! [a-z]+illion)"), _money),
    (re.compile(r"\b((?:1\d|20)\d0)'?s\b"), _decade),
    (re.compile(rf"\b([A-Z][a-z]+) (?=[IVX]{{2}})({_NUMERALS.replace(' ', '|')})\b"), _numeral),
    (re.compile(rf"\b({_MONTHS}) ([12]?\d|3[01])\b(?![.,:]\d)"), _date),
    (re.compile(r"\b[Nn]o\. ?(?=\d)"), "number "),
    (re.compile(rf"\b(?=[A-Z])((?i:{'|'.join(TITLES)}))\.(?= [A-Z])"), _title),
    (re.compile(r"\b(Mrs?|Dr)\b\.?"), _title),
    (re.compile(rf"\b({'|'.join(map(re.escape, _PHRASES))})\."), _phrase),
    (re.compile(r"(?<=\d) ?([ap])\.m\.(?=,| [a-z])"), r" \1m"),
]
