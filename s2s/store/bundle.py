"""A model's bundle: the language models, weights and word lists that `tune` keeps in its folder."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from s2s.errors import S2SError
from s2s.store.artifact import Artifact
from s2s.store.manifest import write_json

BUNDLE = "bundle"
SETTINGS = "settings"


def bundle_files(model: Artifact) -> dict[str, str]:
    """Each one's hash by its name. A model with no bundle has none."""
    files = model.manifest.files.items()
    return {name: entry.sha256 for name, entry in files if name.startswith(f"{BUNDLE}/")}


def bundled_lms(model: Artifact) -> list[Artifact]:
    folders = sorted({Path(name).parts[1] for name in bundle_files(model)})
    kept = [name for name in folders if name.startswith("lm-")]
    return [Artifact.open(model.path / BUNDLE / name, "model") for name in kept]


def table_path(model: Artifact, name: str) -> Path | None:
    file = f"{BUNDLE}/{name}.json"
    return model.path / file if file in model.manifest.files else None


def read_table(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise S2SError(f"{path}: damaged ({error}); run `s2s tune` again") from None


def write_bundle(folder: Path, lms: list[Artifact], tables: Mapping[str, Any]) -> None:
    (folder / BUNDLE).mkdir()
    for name, table in tables.items():
        write_json(folder / BUNDLE / f"{name}.json", table)
    for number, lm in enumerate(lms, 1):
        copy_files(lm, place := folder / BUNDLE / f"lm-{number}")
        replace(lm.manifest, inputs={}).write(place)


def copy_files(model: Artifact, folder: Path, without: Iterable[str] = ()) -> None:
    for name in model.manifest.files.keys() - set(without):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.path / name, folder / name)
