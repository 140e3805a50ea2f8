"""`inspect --verify`: every byte of an artifact, its checkpoints and its inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from s2s.errors import S2SError
from s2s.progress import progress
from s2s.stages.convert import resolve
from s2s.stages.inspect import Origin, origins
from s2s.store.artifact import RUN_MANIFEST, Artifact, PathLike
from s2s.store.manifest import MANIFEST, FileEntry, hash_file
from s2s.store.model import CHECKPOINTS, checkpoint_folder
from s2s.store.uses import is_written

Status = Literal["ok", "damaged", "replaced", "gone"]


@dataclass
class Check:
    path: str
    role: str
    """Empty for the artifact that was asked about, "checkpoint", or an input's role."""
    status: Status = "ok"
    files: int = 0
    """How many matched their hashes."""
    bytes: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong, by file name."""
    unhashed: list[str] = field(default_factory=list)
    """Files for which there is no hash, such as the log of a run that is still training."""

    @property
    def failed(self) -> bool:
        """An artifact is whole without its inputs, so one that is gone is no failure."""
        return self.status in ("damaged", "replaced")


def verify(artifact: PathLike) -> list[Check]:
    """Hash the artifact's files, a run's checkpoints, and each input back to the corpus.

    >>> any(check.failed for check in verify("my-run"))
    False
    """
    found = Artifact.open_unchecked(resolve(artifact))
    training = is_written(found.path.resolve())
    checks = {found.path.resolve(): Check(str(found.path), "")}
    for folder in _checkpoint_folders(found):
        checks[folder.resolve()] = Check(str(folder), "checkpoint")
    unfollowed = {}
    for origin in _flat(origins(found)):
        check = Check(origin.path, origin.role, origin.status)
        if origin.status == "ok":
            checks.setdefault(Path(origin.path), check)
        else:
            unfollowed[origin.path] = check
    with progress("verify", len(checks)) as show:
        for number, check in enumerate(checks.values()):
            show(number, check.path)
            _hash_files(check)
    training = training or is_written(found.path.resolve())  # It may have begun or ended since.
    for check in checks.values():
        if training and check.role == "checkpoint" and not Path(check.path).exists():
            check.status, check.faults = "gone", {}  # Pruned meanwhile.
    return [*checks.values(), *unfollowed.values()]


def _flat(inputs: list[Origin]) -> Iterator[Origin]:
    for origin in inputs:
        yield origin
        yield from _flat(origin.inputs)


def _checkpoint_folders(run: Artifact) -> list[Path]:
    """Those that it lists and those on disk, so that neither a lost nor a new one is missed."""
    if run.manifest.kind != "run":
        return []
    steps = {listed["step"] for listed in run.manifest.details.get("checkpoints", ())}
    names = (path.name.removeprefix("step-") for path in (run.path / CHECKPOINTS).glob("step-*"))
    steps |= {int(name) for name in names if name.isdecimal()}
    return [checkpoint_folder(run.path, step) for step in sorted(steps)]


def _hash_files(check: Check) -> None:
    try:
        artifact = Artifact.open_unchecked(check.path)
    except (S2SError, OSError):
        there = Path(check.path, MANIFEST).exists()
        check.status, check.faults = "damaged", {MANIFEST: "unreadable" if there else "missing"}
        return
    for name, entry in artifact.manifest.files.items():
        if fault := _fault(artifact.path / name, entry):
            check.status, check.faults[name] = "damaged", fault
        else:
            check.files, check.bytes = check.files + 1, check.bytes + entry.bytes
    apart = (f"{CHECKPOINTS}/", RUN_MANIFEST) if artifact.manifest.kind == "run" else ()
    check.unhashed = [name for name in artifact.unlisted_files() if not name.startswith(apart)]


def _fault(path: Path, entry: FileEntry) -> str | None:
    try:
        if not path.is_file():
            return "missing"
        if (size := path.stat().st_size) != entry.bytes:
            return f"{size:,} bytes, not {entry.bytes:,}"
        return None if hash_file(path) == entry.sha256 else "content changed"
    except OSError as error:
        return f"unreadable ({error.strerror})"
