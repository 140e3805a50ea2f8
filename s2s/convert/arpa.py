"""ARPA files to n-gram models, and back."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from s2s.errors import S2SError
from s2s.search.ngram import is_ngram
from s2s.store.artifact import Artifact, PathLike
from s2s.store.lines import open_bytes
from s2s.store.manifest import hash_file
from s2s.store.publish import Draft, Recipe, publish
from s2s.text.word_list import WORDS

log = logging.getLogger(__name__)

REVISION = 2
FILE = "model.arpa"

_NAME = re.compile(r"\.(arpa|lm)(\.(gz|xz|bz2))?$", re.IGNORECASE)
_HEADER = re.compile(rb"\\data\\\s+ngram\s*1\s*=|^mmap lm http")  # Or KenLM's binary, to be named.
_HEAD_BYTES = 1 << 16


def is_arpa(name: str) -> bool:
    """Whether a file is named like an ARPA file, or begins like one."""
    if not os.path.isfile(name):  # noqa: PTH113 (any text is safe here)
        return False
    with suppress(S2SError), open_bytes(name) as file:
        return bool(_NAME.search(name) or _HEADER.search(file.read(_HEAD_BYTES)))
    return bool(_NAME.search(name))


def import_arpa(name: str, output: PathLike) -> Artifact:
    def write(draft: Draft) -> None:
        from s2s.search.ngram.artifact import read_lm
        from s2s.text.pieces import SPACE

        log.info("importing %s", name)
        model = read_lm(name)
        if sum(word.startswith(SPACE) for word in model.words) > len(model.words) / 10:
            log.warning(
                "%s is over subwords, and an ARPA file has no tokenizer: "
                "give it text that is already cut into its pieces", name,
            )  # fmt: skip
        model.save(draft)

    recipe = Recipe("convert", REVISION, "model", "lm", file_hashes=[hash_file(Path(name))])
    return publish(recipe, output, write)


def export_arpa(model: Artifact, output: PathLike | None) -> Artifact:
    """A folder with the ARPA file, and with the tokenizer if the model is over subwords."""
    if not is_ngram(model):
        raise S2SError(f"{model}: only an n-gram model exports to ARPA; train with --model ngram")

    def write(draft: Draft) -> None:
        from s2s.search.ngram.arpa import Arpa
        from s2s.search.ngram.artifact import TextModel
        from s2s.search.ngram.writer import write_arpa

        loaded = TextModel.load(model)
        write_arpa(draft.folder / FILE, Arpa(loaded.words, loaded.model.grams()))
        if loaded.tokenizer.type != WORDS:
            loaded.tokenizer.save(draft.folder)
        draft.details |= {key: model.manifest.details[key] for key in ("units", "ngrams")}

    recipe = Recipe("convert", REVISION, "export", "lm", {"to": "arpa"}, {"model": model})
    exported = publish(recipe, output, write)
    log.info("the ARPA file is %s", exported.path / FILE)
    return exported
