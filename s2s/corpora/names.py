"""What a file's name says about its text: which corpus, which language, which side."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from s2s.corpora.languages import UNKNOWN, VARIANT, Direction, language_named

SOURCE_WORDS = ("source", "src")
TARGET_WORDS = ("target", "tgt", "trg", "reference", "ref")

# Suffixes that say how text is stored, and may follow the language.
_STORAGE = re.compile(
    r"(\.(txt|text|sgml?|xml|tok|detok|bpe|spm?|lc|tc|true|norm|clean|raw|utf-?8))+$", re.I
)
# In lower case, only these are taken for a language and its region: `de-en` is two languages.
_REGIONAL = "en-gb|en-us|es-mx|fr-ca|pt-br|pt-pt|zh-cn|zh-hk|zh-tw"
_WORDS = (rf"[A-Za-z0-9]+{VARIANT}+|{_REGIONAL}", "[A-Za-z0-9]+")
_LAST_WORD = [re.compile(rf"(?:^|[._-])({word})$") for word in _WORDS]
_EARLIER_WORD = [re.compile(rf"(?:^|[._-])({word})(?=[._-])") for word in _WORDS]
_DIRECTION = re.compile(r"(?:^|[._])([a-z]{2,3})-([a-z]{2,3})(?=$|[._])")


@dataclass(frozen=True)
class Name:
    stem: str
    """The name without its language and side, which the files of a pair share."""
    folder: str
    language: str | None
    side: int | None
    """0 if the name says source, 1 if it says target."""

    @property
    def corpus(self) -> tuple[str, str]:
        return self.folder, self.stem

    @property
    def words(self) -> set[str]:
        return set(words_in(self.stem))


def words_in(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def parse_names(paths: Sequence[Path], directions: Sequence[Direction]) -> list[Name]:
    """Understands `train.en`, `train.en.shuf`, `en/train.txt`, `src-train.txt` and their like."""
    plain = {path: _by_last_word(path, directions) for path in paths}
    guesses = {
        path: [name] if name.language else list(dict.fromkeys(_guesses(path, directions)))
        for path, name in plain.items()
    }
    # `mt/train.src` is not in Maltese: a guess needs namesakes, each in a language of its own.
    languages = defaultdict(list)
    for guess in chain.from_iterable(guesses.values()):
        languages[guess.corpus].append(guess.language)
    borne_out = {corpus for corpus, found in languages.items() if len(set(found)) == len(found) > 1}
    return [
        next((guess for guess in guesses[path] if guess.corpus in borne_out), plain[path])
        for path in paths
    ]


def _by_last_word(path: Path, directions: Sequence[Direction]) -> Name:
    unnamed = _name(_STORAGE.sub("", path.name), path.parent, None)
    return next(_by_word(path, _LAST_WORD, directions), unnamed)


def _guesses(path: Path, directions: Sequence[Direction]) -> Iterator[Name]:
    """The language could also be an earlier word, or the folder; but not half of a direction."""
    named = direction_in(path, directions)
    for guess in _by_word(path, _EARLIER_WORD, directions):
        if direction_in(Path(guess.stem), directions) == named:
            yield guess
    if language := language_named(path.parent.name, directions):
        yield _name(_STORAGE.sub("", path.name), path.parent.parent, language)


def _by_word(
    path: Path, patterns: Sequence[re.Pattern[str]], directions: Sequence[Direction]
) -> Iterator[Name]:
    stem = _STORAGE.sub("", path.name)
    for pattern in patterns:
        for match in pattern.finditer(stem):
            if language := language_named(match[1], directions):
                yield _name(stem[: match.start()] + stem[match.end() :], path.parent, language)


def _name(stem: str, folder: Path, language: str | None) -> Name:
    sides = []
    for side, words in enumerate((SOURCE_WORDS, TARGET_WORDS)):
        word = rf"(^|[._-])({'|'.join(words)})(?=$|[._-])"
        stem, count = re.subn(word, "", stem, flags=re.I)
        sides += [side] * count
    return Name(stem.strip("._-"), str(folder), language, sides[0] if len(sides) == 1 else None)


def direction_in(path: Path, directions: Sequence[Direction] = ()) -> Direction:
    """The languages of the columns of a table named like `news.de-en.tsv`."""
    for first, second in _DIRECTION.findall(path.name):
        source, target = language_named(first, directions), language_named(second, directions)
        if source and target:
            return source, target
    return UNKNOWN
