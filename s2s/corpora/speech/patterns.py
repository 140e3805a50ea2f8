"""What the names of audio files say, by a pattern such as `{label}_{speaker}_{take}`."""

import posixpath
import re

from s2s.corpora.speech.listing import Utterance, split_named
from s2s.corpora.speech.stores import Tree, is_audio
from s2s.errors import S2SError
from s2s.schema import SPEAKER

BAD_NAME = "bad name"

_FIELD = re.compile(r"\{(\w*)\}")


class NamePattern:
    """It fits the end of a path. Only the reference may hold the marks that part the fields."""

    def __init__(self, pattern: str, reference: str) -> None:
        self._pattern, self._reference = pattern, reference
        parts = _FIELD.split(_without_suffix(pattern))
        between, self._fields = parts[::2], parts[1::2]
        counts = [self._fields.count(name) for name in (reference, SPEAKER, "split")]
        if max(counts) != 1 or not all(between[1:-1]):
            raise S2SError(
                f"--names {pattern}: give {{{reference}}}, {{speaker}} or {{split}} once, with "
                f"a mark between fields, as in '{{{reference}}}_{{speaker}}_{{take}}'"
            )
        marks = re.escape("".join(it for it in "".join(between) if not it.isalnum()))
        groups = [f"([^/{marks * (name != reference)}]+)" for name in self._fields]
        pairs = zip(map(re.escape, between), [*groups, ""], strict=True)
        self._regex = re.compile(rf"(?:\A|/){''.join(map(''.join, pairs))}\Z")

    def apply(self, utterance: Utterance) -> None:
        """Give it what its name says, or a fault."""
        store, key = utterance.audio or (None, "")
        found = self._regex.search(
            _without_suffix(key if isinstance(store, Tree) else utterance.file)
        )
        if not found:
            utterance.fault = utterance.fault or f"{BAD_NAME}: it does not fit {self._pattern}"
            return
        said = dict(zip(self._fields, found.groups(), strict=True))
        utterance.reference = said.get(self._reference, utterance.reference)
        utterance.speaker = said.get(SPEAKER, utterance.speaker)
        if "split" in said:
            utterance.split = split_named(said["split"])


def _without_suffix(name: str) -> str:
    return posixpath.splitext(name)[0] if is_audio(name) else name
