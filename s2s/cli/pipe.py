"""A command's place in a pipe: artifact paths come in on stdin, and only results go to stdout."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import BinaryIO, TextIO

import click

from s2s.errors import S2SError

_results: TextIO = sys.stdout


def use_utf8() -> None:
    """Write UTF-8 whatever the locale."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def divert_stdout() -> None:
    """From here on, anything that a library prints, even from C, goes to stderr."""
    global _results
    if _results is sys.stdout:
        _results = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="surrogateescape")
        os.dup2(2, 1)


def emit(*lines: object) -> None:
    """Write lines to the real stdout, at once. If its reader has left, exit as `cat` would."""
    try:
        _results.write("".join(f"{line}\n" for line in lines))
        _results.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), _results.fileno())
        sys.exit(128 + signal.SIGPIPE)


def results_stream() -> BinaryIO:
    """The real stdout, for a result that is not text."""
    return _results.buffer


def emits_to_terminal() -> bool:
    return _results.isatty()


def require_piped_input() -> None:
    """Show the usage, rather than wait for a person to type what a stage should have sent."""
    if sys.stdin.isatty():
        raise click.exceptions.NoArgsIsHelpError(click.get_current_context())


def artifact_path(argument: str | None) -> str:
    """`argument`, or if that is left out or "-", the path that the previous stage printed."""
    if argument == "":
        raise S2SError("the path is empty: an earlier stage failed or printed nothing")
    if argument is not None and argument != "-":
        return argument
    require_piped_input()
    path = os.fsdecode(sys.stdin.buffer.readline(4096)).rstrip("\r\n")
    if not path:
        raise S2SError("no path on stdin: an earlier stage failed or printed nothing")
    return path


def artifact_paths(arguments: Sequence[str] = ("-",)) -> list[str]:
    """The arguments, with every path that the previous stages printed in place of "-"."""
    return [p for each in arguments for p in (_piped() if each == "-" else [artifact_path(each)])]


def _piped() -> list[str]:
    paths = [artifact_path(None), *(os.fsdecode(line).rstrip("\r\n") for line in sys.stdin.buffer)]
    return [path for path in paths if path]
