"""The files that a speech model's options name, and those that its folder brings."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from s2s.errors import S2SError
from s2s.search.ctc.lists import parse_hotword, read_hotwords, read_lexicon
from s2s.stages.convert import resolve
from s2s.stages.decode_files import refuse_audio
from s2s.stages.load import SWITCHES
from s2s.store.artifact import Artifact, PathLike
from s2s.store.bundle import SETTINGS, bundled_lms, read_table, table_path
from s2s.store.inputs import list_paths
from s2s.store.lines import STDIN
from s2s.store.manifest import hash_file, hash_value
from s2s.store.model import open_model
from s2s.tasks.asr.ctc_options import FOR_LM, Content

_TABLES: dict[str, TypeAdapter[Any]] = {
    "lexicon": TypeAdapter(dict[str, list[str]]),
    "hotwords": TypeAdapter(dict[str, float | None]),
}
_LIKE_A_PATH = re.compile(r"^[.~]*/|\.(txt|[ct]sv|lst|list)$", re.IGNORECASE)


def with_files(choices: Mapping[str, Any], encoding: str) -> dict[str, Any]:
    """With a `Content` for each file, and without the switches. `encoding` is that of lists."""
    own = {name: value for name, value in choices.items() if name not in SWITCHES}
    if choices.get("no_lm") and "lm" in own:
        raise S2SError("give --lm or --no-lm, not both")
    own |= {name: read(own[name]) for name, read in _FILES.items() if name in own}
    return own | {name: read(own[name], encoding) for name, read in _LISTS.items() if name in own}


def bundled(model: Artifact, choices: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that the model's folder holds, but for those that `choices` put aside."""
    if choices.get("no_bundle") or "graph" in choices or not (path := table_path(model, SETTINGS)):
        return {}
    bundle = read_table(path)
    if choices.get("no_lm") or "lm" in choices:  # The weights were tuned for its own.
        bundle = {name: value for name, value in bundle.items() if name not in FOR_LM}
    elif lms := bundled_lms(model):
        bundle["lm"] = tuple(Content(lm, lm.manifest.digest) for lm in lms)
    for name in _TABLES.keys() - choices.keys():
        if path := table_path(model, name):
            bundle[name] = _remembered(_bundled_table, path)
    return bundle


def _lms(given: Any) -> tuple[Content, ...]:
    found = []
    for name in list_paths(given):
        if not os.path.exists(path := resolve(name)):  # noqa: PTH110
            raise S2SError(f"{name}: no such ARPA file or model")
        if not Path(path).is_dir():
            raise S2SError(f"{name}: --lm takes an ARPA file, which no pipe can be, or a model")
        if (lm := open_model(path)).manifest.task != "lm":
            raise S2SError(f"{name}: is a model for {lm.manifest.task}, not a language model")
        found.append(Content(lm, lm.manifest.digest))
    return tuple(found)


def _lexicon(given: Any, encoding: str) -> Content:
    """A file, a mapping from words to their spellings, or a list of words."""
    if isinstance(given, str | os.PathLike):
        return _remembered(_lexicon_file, given, encoding)
    return _table("lexicon", given if isinstance(given, Mapping) else {w: [w] for w in given})


def _lexicon_file(path: PathLike, encoding: str) -> Content:
    refuse_audio(str(path))
    return _table("lexicon", read_lexicon(path, encoding))


def _hotwords(given: Any, encoding: str) -> Content:
    """A mapping from phrases to their weights, or any number of files and phrases."""
    if isinstance(given, Mapping):
        return _table("hotwords", given)
    table: dict[str, float | None] = {}
    for each in [given] if isinstance(given, str | os.PathLike) else given:
        name = os.fspath(each)
        found = os.path.exists(name) and not Path(name).is_dir()  # noqa: PTH110
        if found or name == STDIN or not isinstance(each, str) or _LIKE_A_PATH.search(name):
            refuse_audio(name)
            table |= read_hotwords(name, encoding)
        elif name.strip():
            table.update([parse_hotword(name, "--hotwords")])
    return _table("hotwords", table)


def _file(path: PathLike) -> Content:
    if not Path(path).is_file():
        raise S2SError(f"{path}: no such file" + "; it cannot be a pipe" * Path(path).exists())
    return Content(path, _remembered(hash_file, Path(path)))


def _bundled_table(path: Path) -> Content:
    return _table(path.stem, read_table(path))


def _table(name: str, given: Mapping[Any, Any]) -> Content:
    try:
        table = _TABLES[name].validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise S2SError(f"{name}: {first['loc'][0]!r}: {first['msg']}") from None
    return Content(table, hash_value(table))


def _remembered(read: Callable[..., Any], path: PathLike, *more: str) -> Any:
    """A program names the same large file in call after call. It is read again if it changes."""
    if str(path) == STDIN or not Path(path).is_file():
        return read(path, *more)
    state = Path(path).stat()
    stamp = state.st_dev, state.st_ino, state.st_size, state.st_ctime_ns
    return _read_once(stamp, read, Path(path), *more)


@functools.lru_cache(4)
def _read_once(stamp: object, read: Callable[..., Any], *arguments: Any) -> Any:
    return read(*arguments)


_FILES: dict[str, Callable[[Any], Any]] = {"lm": _lms, "graph": _file, "words": _file}
_LISTS = {"lexicon": _lexicon, "hotwords": _hotwords}
