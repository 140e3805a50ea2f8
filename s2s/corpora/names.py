"""What a file's name says about its text: which corpus, which language, which side."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from s2s.corpora.languages import UNKNOWN, VARIANT, Direction, language_named

SOURCE_WORDS = ("source", "src")
TARGET_WORDS = ("target", "tgt", "trg", "reference", "ref")

# Suffixes that say how text is stored, and may follow the language.
_STORAGE = re.compile(
    r"(\.(txt|text|sgml?|xml|tok|detok|bpe|spm?|lc|tc|true|norm|clean|raw|utf-?8))+$", re.I
)
_LAST_WORD = (
    re.compile(rf"(?:^|[._-])([A-Za-z0-9]+{VARIANT}+)$"),
    re.compile(r"(?:^|[._-])([A-Za-z0-9]+)$"),
)
_FIRST_WORD = re.compile(r"^([A-Za-z0-9]+)[._-]")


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
    """Understands `train.en`, `train_en.txt`, `en/train.txt`, `src-train.txt` and their like."""
    guesses = [_parse(path, directions, anywhere=True) for path in paths]
    # `mt/train.src` is not in Maltese: such a guess needs a namesake in another language.
    languages = defaultdict(set)
    for guess in guesses:
        languages[guess.corpus].add(guess.language)
    return [
        guess if len(languages[guess.corpus]) > 1 else _parse(path, directions, anywhere=False)
        for path, guess in zip(paths, guesses, strict=True)
    ]


def _parse(path: Path, directions: Sequence[Direction], anywhere: bool) -> Name:
    """The language is the last word; or if `anywhere`, also the first word or the folder."""
    stem, folder, language = _STORAGE.sub("", path.name), path.parent, None
    for pattern in (*_LAST_WORD, _FIRST_WORD) if anywhere else _LAST_WORD:
        match = pattern.search(stem)
        if match and (language := language_named(match[1], directions)):
            stem = stem[: match.start()] + stem[match.end() :]
            break
    if anywhere and not language and (language := language_named(folder.name, directions)):
        folder = folder.parent
    sides = []
    for side, words in enumerate((SOURCE_WORDS, TARGET_WORDS)):
        word = rf"(^|[._-])({'|'.join(words)})(?=$|[._-])"
        stem, count = re.subn(word, "", stem, flags=re.I)
        sides += [side] * count
    return Name(stem.strip("._-"), str(folder), language, sides[0] if len(sides) == 1 else None)


def direction_in(path: Path, directions: Sequence[Direction] = ()) -> Direction:
    """The languages of the columns of a table named like `news.de-en.tsv`."""
    for first, second in re.findall(r"(?:^|[._])([a-z]{2,3})-([a-z]{2,3})(?=$|[._])", path.name):
        source, target = language_named(first, directions), language_named(second, directions)
        if source and target:
            return source, target
    return UNKNOWN
