"""The one line reader: only LF or CRLF ends a line, and a byte order mark is no part of it."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from s2s.errors import S2SError
from s2s.store.artifact import PathLike

STDIN = "-"
MAX_LINE_CHARACTERS = 16 << 20
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}

_CHUNK_BYTES = 1 << 20


def display_name(path: PathLike) -> str:
    return "stdin" if str(path) == STDIN else str(path)


@contextmanager
def open_bytes(path: PathLike, name: str | None = None) -> Iterator[io.BufferedIOBase]:
    """Open a file, a pipe or "-", decompressing it if its name says so. It is never sought.

    `name` stands for the path in errors and gives the suffix, for a file that is a copy.
    """
    name = name or display_name(path)
    opener = DECOMPRESSORS.get(Path(name).suffix.lower(), open)
    try:
        if str(path) == STDIN:
            yield sys.stdin.buffer  # type: ignore[misc]
            return
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise S2SError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def read_line_blocks(
    path: PathLike, encoding: str = "utf-8", name: str | None = None
) -> Iterator[list[str]]:
    """Lines without their endings, in lists of as many as have arrived, so a pipe never waits."""
    name = name or display_name(path)
    try:
        "".encode(encoding)  # Refuses codecs that are not for text, too.
        decoder = codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise S2SError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from None
    lines_read, rest, at_start = 0, "", True
    with open_bytes(path, name) as file:
        while True:
            chunk = file.read1(_CHUNK_BYTES)
            try:
                text = rest + decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                raise _undecodable(name, lines_read, encoding, error) from error
            if at_start and text:
                text, at_start = text.removeprefix("\ufeff"), False
            *lines, rest = text.replace("\r\n", "\n").split("\n")
            if len(rest) > MAX_LINE_CHARACTERS:
                raise S2SError(
                    f"{name}:{lines_read + len(lines) + 1}: the line is longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters; lines must end with LF or CRLF"
                )
            if rest and not chunk:
                lines.append(rest)
            if lines:
                lines_read += len(lines)
                yield lines
            if not chunk:
                return


def read_lines(path: PathLike, encoding: str = "utf-8", name: str | None = None) -> Iterator[str]:
    for lines in read_line_blocks(path, encoding, name):
        yield from lines


def one_line(text: str) -> str:
    """`text` for output that has one line for each row."""
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ")


def _undecodable(name: str, lines_read: int, encoding: str, error: UnicodeError) -> S2SError:
    if isinstance(error, UnicodeDecodeError):
        lines_read += error.object[: error.start].decode(encoding, "ignore").count("\n")
    return S2SError(
        f"{name}:{lines_read + 1}: not valid {encoding}; "
        "name the file's encoding with --encoding, such as cp1252 or utf-16"
    )
