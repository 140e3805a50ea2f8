"""Which plain file translates which. A wrong pairing trains without complaint, so doubt refuses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from s2s.corpora.languages import UNKNOWN, Direction, closest, show
from s2s.corpora.names import Name, parse_names, words_in
from s2s.errors import S2SError
from s2s.store.inputs import InputFile


@dataclass(frozen=True)
class Pairing:
    source: InputFile
    target: InputFile
    direction: Direction
    stem: str


def pair_files(files: Sequence[InputFile], directions: Sequence[Direction]) -> list[Pairing]:
    """One split's files in pairs: as ordered, or by their names if `directions` are given."""
    parsed = parse_names([file.plain_name for file in files], directions)
    names = dict(zip(files, parsed, strict=True))
    if len(directions) == 1:
        names = {file: _with_language(name, directions[0]) for file, name in names.items()}
    if directions and (pairings := _pair_by_name(names, directions)):
        return pairings
    if len(files) % 2:
        raise S2SError(
            f"{_odd_one(files, names, directions).name}: has no partner; plain files come in "
            "source, target pairs, and a table needs its suffix or --format"
        )
    pairings = []
    for source, target in zip(files[::2], files[1::2], strict=True):
        if directions:
            pairings += _orient(source, target, names, directions)
        else:
            pairings.append(_as_ordered(source, target, files, names))
    return pairings


def check_order(pairings: Sequence[Pairing]) -> None:
    """Refuse `train.x train.y` beside `valid.y valid.x`, even where x and y mean nothing to us."""
    seen: dict[tuple[frozenset[str], ...], Pairing] = {}
    for pairing in pairings:
        source, target = (
            frozenset(words_in(str(file.plain_name))) for file in (pairing.source, pairing.target)
        )
        if pairing.direction != UNKNOWN or not (source - target and target - source):
            continue
        if other := seen.get((target - source, source - target)):
            sides = "-".join(min(words) for words in (target - source, source - target))
            raise S2SError(
                f"{pairing.source.name} {pairing.target.name} are in the opposite order to "
                f"{other.source.name} {other.target.name}; reorder them, or give --langs {sides}"
            )
        seen[source - target, target - source] = pairing


def _with_language(name: Name, direction: Direction) -> Name:
    if name.language is None and name.side is not None:
        return replace(name, language=direction[name.side])
    return name


def _is_in(name: Name, language: str) -> bool:
    return name.language is not None and closest(language, [name.language]) is not None


def _are_akin(first: Name, second: Name) -> bool:
    """As `test.en` and `test.lc.de` are, and `train.en` and `valid.de` are not."""
    return first.words <= second.words or second.words <= first.words


def _pair_by_name(names: dict[InputFile, Name], directions: Sequence[Direction]) -> list[Pairing]:
    """Every file with its namesake in the other language; nothing, if any is left over."""
    pairings = []
    for direction in directions:
        targets = [file for file, name in names.items() if _is_in(name, direction[1])]
        for source, name in names.items():
            if not _is_in(name, direction[0]) or direction[0] == direction[1]:
                continue
            others = [file for file in targets if file != source]
            partners = [file for file in others if name.corpus == names[file].corpus] or [
                file for file in others if _are_akin(name, names[file])
            ]
            if len(partners) == 1:
                pairings.append(Pairing(source, partners[0], direction, name.stem))
    used = {file for pairing in pairings for file in (pairing.source, pairing.target)}
    distinct = {(pairing.target, pairing.direction) for pairing in pairings}
    return pairings if len(used) == len(names) and len(distinct) == len(pairings) else []


def _odd_one(
    files: Sequence[InputFile], names: dict[InputFile, Name], directions: Sequence[Direction]
) -> InputFile:
    for file, name in names.items():
        unasked = directions and not any(_is_in(name, one) for both in directions for one in both)
        if unasked or sum(name.corpus == other.corpus for other in names.values()) == 1:
            return file
    return files[-1]


def _orient(
    first: InputFile,
    second: InputFile,
    names: dict[InputFile, Name],
    directions: Sequence[Direction],
) -> list[Pairing]:
    """Two neighbours, in each of `directions` that their names allow."""
    languages = [names[file].language for file in (first, second)]
    pairings = []
    for direction in directions:
        for source, target in ((first, second), (second, first)):
            sides = [_is_in(names[source], direction[0]), _is_in(names[target], direction[1])]
            if all(sides) or (any(sides) and not all(languages)):
                pairings.append(Pairing(source, target, direction, names[source].stem))
                break
    if pairings and (all(languages) or len(directions) == 1):
        return pairings
    asked = " ".join(map(show, directions))
    if all(languages):
        raise S2SError(
            f"{first.name} and {second.name} are named as {' and '.join(map(str, languages))}, "
            f"which is no pair in --langs {asked}; give each source file with its target file"
        )
    if len(directions) > 1:
        raise S2SError(
            f"{first.name} and {second.name} could be any of --langs {asked}; "
            "end each file's name with its language"
        )
    return [Pairing(first, second, directions[0], names[first].stem)]


def _as_ordered(
    source: InputFile, target: InputFile, files: Sequence[InputFile], names: dict[InputFile, Name]
) -> Pairing:
    first, second = names[source], names[target]
    named = (first.language or "", second.language or "")
    direction = named if all(named) else UNKNOWN
    if first.language or first.side is not None:
        twins = [
            file for file, name in names.items() if name.corpus == first.corpus and name != first
        ]
    else:
        stem = source.plain_name.with_suffix("")
        twins = [
            file for file in names if file != source and file.plain_name.with_suffix("") == stem
        ]
    fault = None
    if first.side == 1 or second.side == 0:
        fault = "their names put the source and target elsewhere"
    elif all(named) and named[0] == named[1] and second.side is None:
        fault = f"both are named as {named[0]}"
    elif twins and target not in twins:
        fault = f"{twins[0].name} is the namesake of the first"
    elif len(twins) > 1 and files.count(source) == files.count(target) == 1:
        fault = f"the first has {len(twins)} namesakes"
    elif all(named) and not _are_akin(first, second):
        fault = "their names differ in more than the language"
    if fault:
        by_side = sorted(names.values(), key=lambda name: name.side == 1)
        languages = list(dict.fromkeys(name.language for name in by_side if name.language))
        example = show([*languages, *languages][:2]) if languages else "SRC-TGT"
        raise S2SError(
            f"{source.name} and {target.name} do not look like a source and its target: {fault}; "
            f"reorder the files, or settle it with --langs {example}"
        )
    return Pairing(source, target, direction, first.stem)
