"""A glossary from a table of terms, or from a mapping."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from s2s.corpora.rows import Reading
from s2s.corpora.tables import read_csv, read_tsv
from s2s.errors import S2SError
from s2s.store.artifact import Artifact, PathLike
from s2s.store.inputs import gather_inputs

log = logging.getLogger(__name__)

Entry = tuple[str, str, str]
"""A source term, its target term, and the target language or ""."""

_REMEDY = "a glossary has two columns, or a header with `source` and `target` or the languages"


def read_glossary(
    glossary: PathLike | Mapping[str, str], pairs: Sequence[Sequence[str]], encoding: str
) -> tuple[Entry, ...]:
    """The entries for a model that translates these `pairs` of languages."""
    if isinstance(glossary, Mapping):
        name, rows = "the glossary", [(source, target, "") for source, target in glossary.items()]
    else:
        name, rows = str(glossary), list(_read_table(str(glossary), pairs, encoding))
    targets: dict[tuple[str, str], str] = {}
    unpaired = []
    for *terms, language in rows:
        if not all(isinstance(term, str) for term in terms):
            raise S2SError(f"{name}: its terms must be text, not {terms}")
        source, target = (" ".join(term.split()) for term in terms)
        if not (source and target):
            unpaired.append(source or target)
        elif (other := targets.setdefault((source, language), target)) != target:
            raise S2SError(f"{name}: {source!r} is both {other!r} and {target!r}; keep one")
    entries = tuple((source, target, language) for (source, language), target in targets.items())
    if not isinstance(glossary, Mapping):
        if not entries:
            raise S2SError(f"{name}: has no pair of terms in the model's languages")
        log.info("%s: %d terms, such as %r -> %r", name, len(entries), *entries[0][:2])
    if unpaired:
        log.warning("%s: %d rows have one term only, such as %r", name, len(unpaired), unpaired[0])
    return entries


def _read_table(path: str, pairs: Sequence[Sequence[str]], encoding: str) -> Iterator[Entry]:
    reading = Reading(encoding, directions=tuple((s, t) for s, t in pairs if s and t))
    with gather_inputs([path]) as found:
        if isinstance(file := found[path], Artifact):
            raise S2SError(f"{path}: is an artifact, not a table of terms")
        # Spreadsheets put quotes round cells between tabs too, and no term has its own.
        rows = [line.split("\t") for line in file.lines(encoding) if "\t" in line]
        quoted = any(len(cell) > 1 and cell[0] == '"' == cell[-1] for row in rows for cell in row)
        is_csv = not rows or quoted or file.plain_name.suffix.lower() == ".csv"
        read = read_csv if is_csv else read_tsv
        try:
            for row in read(file, reading):
                yield row["source"], row["target"], row["target_lang"]
        except S2SError as error:  # Its remedy may name an option that only `prepare` has.
            cause, _, remedy = str(error).rpartition("; ")
            if any(option in remedy for option in ("--columns", "--langs", "--format")):
                raise S2SError(f"{cause}; {_REMEDY}") from None
            raise
    for note, count in reading.notes.items():
        log.warning("%s: %d %s", path, count, note.partition(" (--")[0])
