"""What `decode` writes beside its rows: outputs in another format, and the names of failures."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TextIO

from s2s.errors import S2SError
from s2s.schema import ID
from s2s.stages.decode_files import Names
from s2s.stages.decode_inputs import FILE
from s2s.stages.records import Records
from s2s.store.artifact import PathLike

log = logging.getLogger(__name__)

SUBTITLES = ("srt", "vtt")
"""The formats in which each recording needs a file of its own."""
TIMED = (*SUBTITLES, "ctm")

_NOT_IN_A_FILE_NAME = re.compile(r'[\0-\x1f/\\:*?"<>|]|^[.-]')


def check_output(output: PathLike | None, to: str | None) -> None:
    if output and to and Path(output).suffix.lower() == _suffix(to):
        raise S2SError(f"-o names a folder; for one file, leave it out and add `> {output}`")


def file_name(id_: str) -> str:
    return _NOT_IN_A_FILE_NAME.sub("_", id_) or "_"


class Printout:
    """A folder's copy of what the filter would print. With no format, there is none."""

    def __init__(self, folder: Path, records: Records, to: str | None) -> None:
        self._folder, self._records, self._to = folder, records, to
        self._names = Names()
        self._file: TextIO | None = None

    def __enter__(self) -> Self:
        if self._to and self._to not in SUBTITLES:
            self._open("output", self._to)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file:
            self._file.close()

    def add(self, number: int, row: Mapping[str, Any], output: Any) -> None:
        if self._to in SUBTITLES:
            self._open(self._names.distinct(file_name(row[ID])), self._to)
        if self._file and self._to:
            lines = self._records.printed(self._to, number, row, output)
            self._file.writelines(f"{line}\n" for line in lines)

    def _open(self, name: str, to: str) -> None:
        self.__exit__()
        self._file = (self._folder / (name + _suffix(to))).open("w", encoding="utf-8")


class Failures:
    """Names each row that has no output, as it goes by."""

    def __init__(self) -> None:
        self.count = 0

    def note(self, row: Mapping[str, Any], output: Any) -> None:
        if error := getattr(output, "error", None):
            self.count += 1
            log.warning("%s: %s", row.get(FILE) or row[ID], error)

    @staticmethod
    def error(count: int) -> S2SError:
        return S2SError(f"{count} of the recordings could not be decoded, and got an empty output")


def _suffix(to: str) -> str:
    return ".txt" if to == "text" else f".{to}"
