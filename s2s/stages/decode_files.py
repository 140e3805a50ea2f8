"""The files that `decode` is given, which hold text or audio as its model takes."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from s2s.errors import S2SError
from s2s.messages import printable
from s2s.store.artifact import Artifact, PathLike, is_artifact
from s2s.store.inputs import InputFile, gather_inputs
from s2s.store.lines import STDIN, display_name
from s2s.store.manifest import hash_file

_AUDIO = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC[\0\x80]|OggS\0|ID3[\2-\4]|\xff[\xe3\xf2\xf3\xfa\xfb]|NIST_1A\n"
    rb"|\0\0\0.ftyp|FORM....AIF|\x1a\x45\xdf\xa3",
    re.DOTALL,
)
_HEAD_BYTES = 16
_LONGEST_NAME = 200


def text_files(stack: ExitStack, paths: Sequence[str]) -> list[InputFile]:
    found = stack.enter_context(gather_inputs(paths))
    files = [_plain(found[path], "text") for path in paths]
    for file in files:
        refuse_audio(str(file.path), file.name)
    return files


def audio_files(stack: ExitStack, paths: Sequence[str], hashed: bool) -> list[InputFile]:
    """One that cannot be read is listed all the same, so that it keeps its row."""
    fetched = [path for path in paths if _must_be_copied(path)]
    found = stack.enter_context(gather_inputs(fetched))
    return [
        _plain(found[path], "audio") if path in found else _in_place(path, hashed) for path in paths
    ]


def refuse_audio(path: str, name: str | None = None) -> None:
    """Where text is wanted. Of pipes, only stdin can be looked into and left unread."""
    head = b""
    if path == STDIN and hasattr(sys.stdin.buffer, "peek"):
        head = sys.stdin.buffer.peek(_HEAD_BYTES)
    elif os.path.isfile(path) and os.access(path, os.R_OK):  # noqa: PTH113 (any text is safe here)
        with Path(path).open("rb") as file:
            head = file.read(_HEAD_BYTES)
    if _AUDIO.match(head):
        raise S2SError(
            f"{name or display_name(path)}: is audio, where text is wanted; "
            "only a model for speech takes audio"
        )


def read_clip(clip: PathLike | bytes) -> bytes:
    """The content of a file or a pipe, which is known to be audio."""
    from s2s.audio.read import Unreadable, read_audio

    if isinstance(clip, bytes):
        return clip
    content = sys.stdin.buffer.read() if clip == STDIN else Path(clip).read_bytes()
    try:
        read_audio(content)
    except Unreadable as error:
        raise S2SError(f"{display_name(os.fspath(clip))}: {error}") from None
    return content


def unicode_name(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def key_of(name: str) -> str:
    """An id as one field of a CTM file or a Kaldi archive, and never the start of a comment."""
    return printable(re.sub(r"\s|^;", "_", name)) or "_"


class Names:
    """Makes names unlike one another, even on a file system that ignores case."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def distinct(self, name: str) -> str:
        name = chosen = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
        while chosen.casefold() in self._counts:
            self._counts[name.casefold()] += 1
            chosen = f"{name}-{self._counts[name.casefold()]}"
        self._counts[chosen.casefold()] = 1
        return chosen


def _must_be_copied(path: str) -> bool:
    """A pipe or a URL; or an artifact, which is then refused."""
    if path in ("", STDIN) or re.match(r"https?://", path, re.IGNORECASE):
        return True
    if os.path.isdir(path):  # noqa: PTH112
        return is_artifact(path)
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113


def _in_place(path: str, hashed: bool) -> InputFile:
    try:
        return InputFile(path, Path(path), hash_file(Path(path)) if hashed else "")
    except OSError as error:
        return InputFile(path, Path(path), str(error.strerror))


def _plain(found: InputFile | Artifact, kind: str) -> InputFile:
    if isinstance(found, Artifact):
        raise S2SError(f"{found}: is an artifact, not {kind}; give a dataset with --data")
    return found
