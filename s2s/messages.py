"""Messages on stderr, each after the command's name, in which users' text stays text."""

import logging
import re
import sys

# Controls, line separators, marks that reverse the direction of text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The first character of `::error::`, and of `##[error]` or `##vso[`, which act anywhere in a line.
_CI_COMMAND = re.compile(r"(?<!\S):(?=:.+?::)|#(?=#\w*\[)")
# The bytes of a file's name that the locale could not decode. They are written back as they came.
_UNDECODED = "".join(map(chr, range(0xDC80, 0xDD00)))


def printable(text: str, keep: str = "") -> str:
    """`text` with whatever a terminal or a browser would act on spelt as a JSON escape."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else _escape(found), text)


def loggable(line: str) -> str:
    """`line` as `printable` gives it, and with nothing that a CI system takes for a command."""
    return _CI_COMMAND.sub(_escape, printable(line, keep=_UNDECODED))


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


class _Messages(logging.Handler):
    """Looks stderr up for each message, because a progress bar swaps it to print above itself."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self.command = command

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        message = "\n".join(map(loggable, record.getMessage().split("\n")))
        sys.stderr.write(f"{self.command}: {level}{message}\n")


def show_messages(command: str, level: int = logging.INFO) -> logging.Logger:
    log = logging.getLogger("s2s")
    log.addHandler(_Messages(command))
    log.setLevel(level)
    log.propagate = False
    return log
