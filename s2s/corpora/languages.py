"""Language codes, as they appear in options, file names, headers and markup."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from s2s.errors import S2SError

Direction = tuple[str, str]
"""A source and a target language."""

UNKNOWN: Direction = ("", "")

_ISO_639_1 = """
    aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da
    de dv dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy
    hz ia id ie ig ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg
    li ln lo lt lu lv mg mh mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or
    os pa pi pl ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta
    te tg th ti tk tl tn to tr ts tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu
"""
# The other spellings of widely used languages: ISO 639-2 and English.
_SPELLINGS = """
    ar ara arabic, bg bul bulgarian, bn ben bengali, ca cat catalan, cs ces cze czech,
    da dan danish, de deu ger german, el ell gre greek, en eng english, es spa spanish,
    et est estonian, fa fas persian, fi fin finnish, fr fra fre french, he heb hebrew,
    hi hin hindi, hr hrv croatian, hu hun hungarian, id ind indonesian, is isl icelandic,
    it ita italian, ja jpn jp japanese, ko kor korean, lt lit lithuanian, lv lav latvian,
    nl nld dutch, no nor norwegian, pl pol polish, pt por portuguese, ro ron romanian,
    ru rus russian, sk slk slovak, sl slv slovenian, sr srp serbian, sv swe swedish,
    sw swa swahili, ta tam tamil, te tel telugu, th tha thai, tr tur turkish, uk ukr ukrainian,
    ur urd urdu, vi vie vietnamese, zh zho chi cmn chinese
"""
_CODES = {code: code for code in _ISO_639_1.split()} | {
    spelling: row.split()[0] for row in _SPELLINGS.split(",") for spelling in row.split()
}

# A region or script follows an underscore, or a hyphen if its case shows it to be one.
VARIANT = r"(?:_[A-Za-z]{2}|[-_](?:[A-Z]{2}|[A-Z][a-z]{3}|\d{3}))"
_NAME = rf"[A-Za-z][A-Za-z0-9]*{VARIANT}*"


def parse_directions(langs: str | Sequence[str] | None) -> tuple[Direction, ...]:
    """
    >>> parse_directions(["en-de", "en-pt-BR"])
    (('en', 'de'), ('en', 'pt_BR'))
    """
    words = " ".join([langs] if isinstance(langs, str) else langs or ()).replace(",", " ").split()
    directions = []
    for word in words:
        if not (match := re.fullmatch(rf"({_NAME})-({_NAME})", word)):
            raise S2SError(f"--langs {word}: write it as SRC-TGT, such as en-de or en-pt_BR")
        directions.append((normalize(match[1]), normalize(match[2])))
    return tuple(dict.fromkeys(directions))


@lru_cache(maxsize=4096)
def normalize(tag: str) -> str:
    """One spelling for a language: `EN-us` is `en_US`, and `German` and `deu` are `de`."""
    language, *variants = re.split("[-_]", tag.strip())
    variants = [variant.title() if len(variant) == 4 else variant.upper() for variant in variants]
    return "_".join([_CODES.get(language.lower(), language.lower()), *variants])


def language_named(word: str, directions: Sequence[Direction] = ()) -> str | None:
    """The language that `word` names, if it is a well-known one or one of `directions`."""
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9]*(?:{VARIANT}|-[a-z]{{2}})*", word):
        return None
    language = normalize(word)
    base = language.partition("_")[0]
    asked = {name.partition("_")[0] for direction in directions for name in direction}
    is_flores = re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", word)
    return language if base in _CODES or base in asked or is_flores else None


def closest(wanted: str, offered: Iterable[str]) -> str | None:
    """`wanted` itself, or else the first that differs only by having or lacking a region."""
    offered = list(offered)
    if wanted in offered:
        return wanted
    related = (
        name for name in offered if name.startswith(f"{wanted}_") or wanted.startswith(f"{name}_")
    )
    return next(related, None)


def show(direction: Sequence[str]) -> str:
    """A direction as `--langs` takes it."""
    return "-".join(language or "?" for language in direction)
