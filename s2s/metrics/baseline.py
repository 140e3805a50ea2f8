"""The baseline file: a line that says what was scored, then each row's statistics, and no text."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.metric import Array
from s2s.metrics.results import Report
from s2s.store.inputs import InputFile
from s2s.store.lines import DECOMPRESSORS

FORMAT = "s2s-baseline"
FORMAT_VERSION = 1

_FIRST_KEY = re.compile(rf'[\s\[{{]*"format"\s*:\s*"{FORMAT}"')
_AGAIN = "write it again with --save-baseline"
_compact = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Baseline:
    file: InputFile
    rows: int
    references: str
    """The hash of their text."""
    signatures: dict[str, str]
    scores: dict[str, float]

    @staticmethod
    def recognizes(file: InputFile) -> bool:
        """Even if it was reformatted, or holds the marks of a merge conflict."""
        with suppress(S2SError):  # A system's output may be in another encoding.
            return any(map(_FIRST_KEY.match, islice(file.lines("utf-8"), 3)))
        return False

    @classmethod
    def open(cls, file: InputFile) -> "Baseline | None":
        """None if `file` is something else, such as a system's output."""
        if not cls.recognizes(file):
            return None
        try:
            header = json.loads(next(filter(str.strip, file.lines("utf-8"))))
            if header["format_version"] != FORMAT_VERSION:
                raise S2SError(
                    f"{file.name}: its format version is {header['format_version']!r:.20}, and "
                    f"this s2s reads {FORMAT_VERSION}; upgrade s2s, or {_AGAIN}"
                )
            metrics = header["metrics"].items()
            if not metrics:
                raise ValueError("no metrics")
            return cls(
                file,
                int(header["rows"]),
                str(header["references"]),
                {name: str(own["signature"]) for name, own in metrics},
                {name: float(own["score"]) for name, own in metrics},
            )
        except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError):
            raise _damaged(f"{file.name}:1") from None

    def check_references(self, rows: int, references: str) -> None:
        if (rows, references) != (self.rows, self.references):
            how = f"{self.rows:,} rows, not {rows:,}" if rows != self.rows else "text or order"
            raise S2SError(
                f"{self.file.name}: was scored against other references ({how}), so its scores "
                f"do not compare; use the same references, or {_AGAIN}"
            )

    def check_signature(self, metric: str, signature: str) -> None:
        if signature != self.signatures[metric]:
            ours, theirs = signature.split("|"), self.signatures[metric].split("|")
            raise S2SError(
                f"{self.file.name}: its {metric} has {_only_in(theirs, ours)}, but this run has "
                f"{_only_in(ours, theirs)}; use the same options and versions, or {_AGAIN}"
            )


class BaselineRows:
    """Reads a baseline's statistics, some rows at a time."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        unspaced = ("".join(line.split()) for line in baseline.file.lines("utf-8"))
        self._lines = islice(filter(None, unspaced), 1, None)
        self._digest = hashlib.sha256()

    def take(self, count: int, widths: dict[str, int]) -> dict[str, Array]:
        """[count, width] for each of the metrics in `widths`."""
        lines = list(islice(self._lines, count))
        self._digest.update("".join(lines).encode())
        try:
            columns = zip(*map(json.loads, lines), strict=True)
            found = dict(zip(self._baseline.signatures, columns, strict=True))
            return {
                name: np.array(found[name], np.int64).reshape(count, width)
                for name, width in widths.items()
            }
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            raise _damaged(self._baseline.file.name) from None

    def finish(self, scores: dict[str, Array]) -> None:
        """Check that the file ends here, and that its rows gave the `scores` that it states."""
        stated = [self._baseline.scores[name] for name in scores]
        rest = list(islice(self._lines, 2))
        agree = np.allclose(list(scores.values()), stated, rtol=1e-9, atol=1e-9)
        if rest != [_checksum(self._digest)] or not agree:
            raise _damaged(self._baseline.file.name)


def write_baseline(
    path: Path, report: Report, references: str, blocks: Iterable[Sequence[Array]]
) -> None:
    """Replace `path` atomically. Each block holds some rows' statistics for each metric."""
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "metrics": {
            name: {"score": round(own.score, 10), "signature": own.signature}
            for name, own in report.scores.items()
        },
        "rows": next(iter(report.scores.values())).rows,
        "references": references,
    }

    def lines() -> Iterator[str]:
        yield json.dumps(header)
        digest = hashlib.sha256()
        for block in blocks:
            for row in zip(*(statistics.tolist() for statistics in block), strict=True):
                line = _compact(row)
                digest.update(line.encode())
                yield line
        yield _checksum(digest)

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(partial, "wb") as file:
            file.writelines(f"{line}\n".encode() for line in lines())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(digest: "hashlib._Hash") -> str:
    return _compact({"sha256": digest.hexdigest()})


def _only_in(fields: list[str], others: list[str]) -> str:
    return "|".join(field for field in fields if field not in others) or "nothing of the kind"


def _damaged(where: str) -> S2SError:
    return S2SError(f"{where}: this baseline was cut short, reformatted or edited; {_AGAIN}")
