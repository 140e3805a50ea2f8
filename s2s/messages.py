"""Messages on stderr, each after the command's name, in which users' text stays text."""

import logging
import re
import sys

# Control characters, line separators and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on spelt as a JSON escape."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Messages(logging.Handler):
    """Looks stderr up for each message, because a progress bar swaps it to print above itself."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self.command = command

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        message = "\n".join(map(printable, record.getMessage().split("\n")))
        sys.stderr.write(f"{self.command}: {level}{message}\n")


def show_messages(command: str, level: int = logging.INFO) -> logging.Logger:
    log = logging.getLogger("s2s")
    log.addHandler(_Messages(command))
    log.setLevel(level)
    log.propagate = False
    return log
