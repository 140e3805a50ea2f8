"""Where a report may be written: never over another one of the same command, or a user's file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from s2s.errors import S2SError
from s2s.store.artifact import PathLike
from s2s.store.inputs import InputFile

STDOUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
BASELINE = "save-baseline"

# By the option that writes it.
_BEGINNINGS = {
    "html": re.compile(rb'<!DOCTYPE html>.*<meta name="generator" content="s2s">', re.DOTALL),
    "junit": re.compile(rb'<\?xml [^>]*>\s*<testsuites name="s2s score"'),
    "markdown": re.compile(rb"## s2s score: "),
}
_DESCRIPTOR = re.compile(r"/dev/stderr|/(dev|proc/self)/fd/\d+")


def check_outputs(outputs: Mapping[str, str]) -> None:
    """`outputs` are paths by option, such as {"html": "page.html"}."""
    taken: dict[str, str] = {}
    for option, name in outputs.items():
        path, stream = Path(name), name in STDOUT or _is_stream(name)
        if path.is_dir() or (stream and option == BASELINE):
            raise S2SError(f"--{option} takes a file to write, and {name!r} is not one")
        if stream and name not in STDOUT:
            continue
        target = "-" if stream else str(path.resolve())
        for other, theirs in taken.items():
            if target == theirs or same_file(target, theirs):
                raise S2SError(f"--{other} and --{option} both write to {name}; name two files")
        taken[option] = target
        if not stream and path.exists() and path.stat().st_size and not _is_kind(path, option):
            kind = "a baseline" if option == BASELINE else f"a report from --{option}"
            raise S2SError(f"{name}: exists, and is not {kind}; remove it or name another file")


def write_report(name: str, text: str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("a" if _is_stream(name) else "w", encoding="utf-8") as file:
        file.write(text)


def same_file(first: PathLike, second: PathLike | None) -> bool:
    try:
        return second is not None and Path(first).samefile(second)
    except (OSError, ValueError):
        return False


def _is_stream(name: str) -> bool:
    """A device, a pipe, or a file that others write too, which is added to and not replaced."""
    return (
        bool(_DESCRIPTOR.fullmatch(name))
        or same_file(name, os.environ.get("GITHUB_STEP_SUMMARY"))
        or (Path(name).exists() and not Path(name).is_file())
    )


def _is_kind(path: Path, option: str) -> bool:
    if option == BASELINE:
        from s2s.metrics.baseline import Baseline  # `inspect` does without the metrics.

        return Baseline.recognizes(InputFile(str(path), path, ""))
    with path.open("rb") as file:
        return bool(_BEGINNINGS[option].match(file.read(200)))
