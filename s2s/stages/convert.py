"""convert: a foreign model to an s2s model, which `resolve` does wherever a model is taken."""

import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from s2s.convert import arpa
from s2s.convert.sources import Source
from s2s.errors import S2SError, unknown_name
from s2s.store.artifact import Artifact, PathLike, is_artifact
from s2s.store.bundle import copy_files
from s2s.store.cache import cache_folder
from s2s.store.lock import writer_lock
from s2s.store.manifest import hash_value, write_json
from s2s.store.publish import Draft, Recipe, publish

log = logging.getLogger(__name__)

REVISION = 8
HUB = "hf:"
FORMATS = ("s2s", "ctranslate2", "onnx", "arpa")


def convert(model: PathLike, *, to: str = "s2s", output: PathLike | None = None) -> Artifact:
    """Convert `hf:NAME[@REVISION]`, at its newest, a Hugging Face folder or an ARPA file.

    With no `output`, the result is the one under `$S2S_CACHE` that other stages use.
    With `to`, export instead: a Transformer for that runtime, or an n-gram model to ARPA.

    >>> convert("hf:google-t5/t5-small", output="t5")
    """
    if to not in FORMATS:
        raise unknown_name("format", to, FORMATS)
    if to != "s2s":
        return _export(model, to, output)
    name = os.fspath(model)
    if not is_foreign(name):
        return _copy(model, output)
    if not name.startswith(HUB):
        return _importer(name)(output) if output else _from_disk(name)

    from s2s.convert.hub import HubSource, Unreachable

    try:
        source = HubSource(name)
        if output:
            return _import(source, output)
        return _kept(name, source.revision) or _keep(
            name, source.revision, partial(_import, source)
        )
    except Unreachable:
        if not (kept := _kept(name)):
            raise
        log.warning("%s: the Hub cannot be reached, so this is the last revision converted", name)
        return _copy(kept, output)


def resolve(model: PathLike) -> PathLike:
    """The s2s model for `hf:NAME`, a Hugging Face folder or an ARPA file. Other paths are kept.

    It converts a model the first time. After that it reads no weights and asks no server.
    """
    name = os.fspath(model)
    if not is_foreign(name):
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).parent.exists():
            raise S2SError(
                f"{name}: no such model or run; for one on Hugging Face, say {HUB}{name}"
            )
        return model
    return ((_kept(name) or convert(name)) if name.startswith(HUB) else _from_disk(name)).path


def is_foreign(name: str) -> bool:
    if name.startswith(HUB) or arpa.is_arpa(name):
        return True
    return bool(name) and os.path.isfile(Path(name, "config.json")) and not is_artifact(name)  # noqa: PTH113


def _export(model: PathLike, to: str, output: PathLike | None) -> Artifact:
    from s2s.store.model import open_model

    if to == "arpa":
        return arpa.export_arpa(open_model(resolve(model)), output)
    from s2s.convert.export import export

    return export(open_model(resolve(model)), to, output)


def _importer(name: str) -> Callable[[PathLike], Artifact]:
    """What converts a file or a folder, given where to write."""
    if Path(name).is_file():
        return partial(arpa.import_arpa, name)
    return partial(_import, Source(name, Path(name).resolve()))


def _from_disk(name: str) -> Artifact:
    """The system sets a file's change time on every write, so equal times mean equal content."""
    place = Path(name).resolve()
    paths = place.iterdir() if place.is_dir() else [place]
    files = {path.name: path.stat() for path in paths if path.is_file()}
    times = {k: [v.st_size, v.st_ino, v.st_mtime_ns, v.st_ctime_ns] for k, v in files.items()}
    stamp = times if place.is_dir() else [arpa.REVISION, times]
    return _kept(str(place), stamp) or _keep(str(place), stamp, _importer(name))


def _places(key: str) -> tuple[Path, Path]:
    """Where a model is kept, and the note of what it was converted from."""
    title = re.sub(r"[^\w-]+", "-", key.removeprefix(HUB).rpartition("/")[2], flags=re.ASCII)[:60]
    folder = cache_folder().absolute() / "models" / f"{title}-{hash_value(key)[:12]}"
    return folder, folder.with_suffix(".json")


def _kept(key: str, stamp: Any = None) -> Artifact | None:
    """The model converted before, if it is whole and its source had this `stamp`, or any."""
    folder, note = _places(key)
    with suppress(S2SError, OSError, ValueError, TypeError):
        model = Artifact.open(folder, "model")
        revision, identity, noted = json.loads(note.read_bytes())
        if (revision, identity) == (REVISION, model.manifest.identity) and stamp in (None, noted):
            return model
    return None


def _keep(key: str, stamp: Any, importer: Callable[[PathLike], Artifact]) -> Artifact:
    folder, note = _places(key)
    with writer_lock(folder.with_suffix(".update")):
        if kept := _kept(key, stamp):  # Another process was converting it.
            return kept
        model = importer(folder)
        write_json(note, [REVISION, model.manifest.identity, stamp])
    return model


def _import(source: Source, output: PathLike) -> Artifact:
    from s2s.convert.pretrained import Pretrained

    pretrained = Pretrained(source)
    hashes = [f"{name} {digest}" for name, digest in pretrained.hashes.items()]
    recipe = Recipe(
        "convert", REVISION, "model", pretrained.task, file_hashes=hashes, input=pretrained.input
    )
    return publish(recipe, output, pretrained.write)


def _copy(path: PathLike, output: PathLike | None) -> Artifact:
    """An s2s model, or a run's best checkpoint, in a folder of its own if one is named."""
    from s2s.store.model import open_model

    model = open_model(path)

    def write(draft: Draft) -> None:
        copy_files(model, draft.folder)
        draft.details |= model.manifest.details

    recipe = Recipe("convert", REVISION, "model", model.manifest.task, inputs={"model": model})
    return publish(recipe, output, write) if output else model
