"""What a folder or a tar holds: a file for each split, or a folder of texts for each class."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from s2s.corpora.formats import storable
from s2s.corpora.labelled.columns import labelled_row
from s2s.corpora.rows import Reading, Row
from s2s.corpora.speech.listing import plain_name, split_named
from s2s.corpora.speech.stores import Place
from s2s.errors import S2SError

_UNLABELLED = ("unsup", "unlabeled", "unlabelled")
_ABOUT = ("readme", "license", "licence", "copying")
_NOT_TEXT = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".pdf", ".docx")


class Part(NamedTuple):
    place: Place
    split: str | None
    """The one that its name says."""
    classes: dict[str, list[Place]] | None = None
    """The files of each class, if it is not one file."""
    skipped: Sequence[str] = ()


def parts_of(place: Place, has_classes: bool, is_split: bool = False) -> list[Part]:
    """Folders that only wrap another are passed through, though a split may have one class."""
    if place.is_file():
        return [Part(place, None)]
    names = [it for it in place.tree.walk(place.path) if plain_name(it).stem.lower() not in _ABOUT]
    others = [name for name in names if name.lower().endswith(_NOT_TEXT)]
    if 2 * len(others) > len(names):
        raise _not_text(place / others[0])
    files, folders = _top(names)
    if named := [Part(place / name, split) for name in files if (split := split_named(name))]:
        return named
    splits = {name: split_named(name) for name in folders}
    nested = all(_top(own)[1] for own in folders.values())
    if folders and (all(splits.values()) or (nested and "train" in splits.values())):
        return [
            part._replace(split=split)
            for name, split in splits.items()
            for part in (parts_of(place / name, has_classes, True) if split else ())
        ]
    if len(folders) == 1 and (nested or not (is_split and has_classes)):
        return parts_of(place / next(iter(folders)), has_classes)
    if len(files) == 1 and not folders:
        return [Part(place / files[0], None)]
    if not (folders and has_classes):
        classes = "a folder of texts for each class, or " * has_classes
        raise S2SError(
            f"{place}: does not hold {classes}files named train, dev and test; name the files in it"
        )
    skipped = [*files, *(name for name in folders if name in _UNLABELLED)]
    texts = {
        name: [place / name / file for file in own]
        for name, own in folders.items()
        if name not in skipped
    }
    return [Part(place, None, texts, skipped)]


def as_classes(places: Sequence[Place]) -> Part | None:
    """`--train pos neg` names the classes, and not the folder above them."""
    if len(places) < 2 or any(it.is_file() or split_named(it.name) for it in places):
        return None
    classes: dict[str, list[Place]] = defaultdict(list)
    for place in places:
        files, folders = _top(place.tree.walk(place.path))
        if folders or {"train", "test"} <= set(map(split_named, files)):
            return None
        classes[place.name] += [place / name for name in files]
    return Part(places[0].parent, None, classes)


def read_classes(part: Part, reading: Reading) -> Iterator[Row]:
    """Each file is one text. They are in the order of their names, however a tar has them."""
    reading.note_names("left out as no part of a class", part.skipped)
    files = {file: name for name, own in (part.classes or {}).items() for file in own}
    texts = {}
    for tree in {file.tree for file in files}:
        for path, opener in tree.openers([file.path for file in files if file.tree is tree]):
            with opener() as content:
                octets = from_start(content).read()
            texts[Place(tree, path)] = _decoded(octets, Place(tree, path), reading.encoding)
    for file, label in files.items():
        name = storable(posixpath.join(label, posixpath.basename(file.path)))
        yield labelled_row(storable(label), texts.pop(file)) | {"file": name}


def from_start(content: bytes | BinaryIO) -> BinaryIO:
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    file.seek(0)
    return file


def _decoded(content: bytes, file: Place, encoding: str) -> str:
    if file.path.lower().endswith(_NOT_TEXT):
        raise _not_text(file)
    try:
        return content.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n")
    except (UnicodeError, LookupError) as error:
        raise S2SError(
            f"{file}: not valid {encoding}; name the encoding with --encoding, such as latin-1"
        ) from error


def _not_text(file: Place) -> S2SError:
    return S2SError(f"{file}: is not plain text; classify reads text and audio, and not images")


def _top(names: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The files at the top, and the paths below each folder there."""
    folders = defaultdict(list)
    for folder, _, rest in (name.partition("/") for name in names):
        folders[folder if rest else ""].append(rest or folder)
    return folders.pop("", []), dict(folders)
