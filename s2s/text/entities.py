"""Entities, and the schemes of tags that mark them word by word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
PLAIN = "plain"
# The prefixes of the first word, an inner word, the last word, and an entity of one word.
SCHEMES = {"BIO": "BIIB", "BIOES": "BIES", "BMES": "BMES", "BILOU": "BILU"}
# Every prefix as BIOES writes it.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


class Entity(NamedTuple):
    """The words from `start` up to, but not including, `stop`."""

    type: str
    start: int
    stop: int


def split_tag(tag: str) -> tuple[str, str]:
    """The prefix and the type: `B-PER` has both, `B` and `O` have no type, `NN` has no prefix."""
    if tag == OUTSIDE or (tag[:1] in _ROLES and tag[1:2] in ("", "-", "_")):
        return tag[0], tag[2:]
    return "", tag


def is_prefixed(tag: str) -> bool:
    """Whether it could be a tag of one of `SCHEMES`, as `O` can."""
    return bool(split_tag(tag)[0]) and len(tag.split()) == 1


def mark_entities(tags: Iterable[str]) -> bool:
    """Whether most of the tags other than `O` have a prefix."""
    counts = Counter(is_prefixed(tag) if tag != OUTSIDE else None for tag in tags)
    return counts[True] > counts[False] or counts.keys() == {None}


def entities(tags: Sequence[str], plain: bool = False) -> list[Entity]:
    """The entities that `tags` mark, in any scheme.

    An entity may begin without `B` and end without `E`, as in the CoNLL-2000 evaluation script.
    A word whose tag has no prefix is an entity of its own. With `plain`, no tag has one: among
    parts of speech, `M` is a measure word.
    """
    found: list[Entity] = []
    is_open = False
    for index, tag in enumerate(tags):
        prefix, kind = ("", tag) if plain and tag != OUTSIDE else split_tag(tag)
        role = _ROLES.get(prefix, prefix or "S")
        if is_open and role in "IE" and kind == found[-1].type:
            found[-1] = found[-1]._replace(stop=index + 1)
        elif role != OUTSIDE:
            found.append(Entity(kind, index, index + 1))
        is_open = role in "BI"
    return found


def tags_of(entities: Iterable[Entity], length: int, scheme: str) -> list[str]:
    """The tags of `length` words that hold `entities`, which must not overlap."""
    tags = [OUTSIDE] * length
    for kind, start, stop in entities:
        if scheme == PLAIN:
            tags[start:stop] = [kind] * (stop - start)
            continue
        first, inner, last, single = list(SCHEMES[scheme])
        prefixes = single if stop - start == 1 else first + inner * (stop - start - 2) + last
        tags[start:stop] = [f"{prefix}-{kind}" if kind else prefix for prefix in prefixes]
    return tags


def scheme_of(tags: Iterable[str]) -> str:
    """The smallest of `SCHEMES` that has all the prefixes of `tags`, or `plain` if none has."""
    prefixes = {split_tag(tag)[0] for tag in set(tags)} - {OUTSIDE}
    return next((name for name, used in SCHEMES.items() if prefixes <= set(used)), PLAIN)
