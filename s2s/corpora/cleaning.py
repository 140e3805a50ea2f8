"""Which training rows are unfit to learn from, and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.errors import S2SError
from s2s.schema import LABEL, TAGS, TEXT, TaskSchema

MAX_LENGTH = 2000
MAX_RATIO = 4.0
RATIO_SLACK = 10
"""Added to the shorter side, because the lengths of short texts say little."""

SHORT_BYTES = 20
"""Any running text repeats lines shorter than this, such as `}` and `Yes.`, so they are no leak."""

MAX_REJECTED = 10.0
"""In percent, of a corpus of audio."""

EMPTY, TOO_LONG, BAD_RATIO = "empty", "too long", "length ratio"


def is_labelled_text(schema: TaskSchema) -> bool:
    return schema.input == TEXT and schema.reference in (LABEL, TAGS)


def are_blank(texts: pa.Array) -> np.ndarray:
    return pc.or_(pc.utf8_is_space(texts), pc.equal(texts, "")).to_numpy(zero_copy_only=False)


def are_short(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(texts)).to_numpy() < SHORT_BYTES


def kind_of(reason: str) -> str:
    """A reason may go on, after a colon, with what is particular to its row."""
    return reason.partition(":")[0]


def percent_limit(given: float | None) -> float:
    if given is not None and not 0 <= given <= 100:
        raise S2SError(f"--max-rejected {given}: give a percentage, from 0 to 100")
    return float(MAX_REJECTED if given is None else given)


def check_rejected(where: str, faults: Sequence[tuple[str, str]], rows: int, limit: float) -> None:
    """`faults` has the name and the reason of each rejected row, and `limit` is in percent."""
    if 100 * len(faults) > limit * rows:
        kinds = Counter(kind_of(reason) for _, reason in faults).most_common()
        name, reason = next(it for it in faults if kind_of(it[1]) == kinds[0][0])
        raise S2SError(
            f"{where}: {len(faults):,} of {rows:,} rows are rejected, over the limit of {limit:g}% "
            f"({', '.join(f'{count:,} {kind}' for kind, count in kinds)}); "
            f"mend them or raise --max-rejected\nsuch as {name[:200]}: {reason}"
        )


@dataclass(frozen=True)
class Limits:
    """0 turns a limit off."""

    max_length: int = MAX_LENGTH
    """Characters on either side."""
    max_ratio: float = MAX_RATIO
    """The longer side's length over the shorter's."""

    def __post_init__(self) -> None:
        if self.max_length < 0:
            raise S2SError(f"--max-length {self.max_length}: give a length, or 0 for no limit")
        if self.max_ratio != 0 and not 1 <= self.max_ratio < float("inf"):
            raise S2SError(f"--max-ratio {self.max_ratio}: give 1 or more, or 0 for no limit")

    def faults(self, batch: pa.RecordBatch, schema: TaskSchema) -> np.ndarray:
        """For each row, the reason to drop it, or ""."""
        if is_labelled_text(schema):
            return self._labelled_faults(batch, schema)
        sides = [batch[name] for name in schema.texts]
        characters = np.stack([pc.utf8_length(side).to_numpy() for side in sides])  # [sides, rows]
        octets = np.stack([pc.binary_length(side).to_numpy() for side in sides])
        # Japanese and English are of a length in bytes, Tamil and English in characters.
        lopsided = self._lopsided(characters) & self._lopsided(octets)
        return np.select(
            [
                np.any([are_blank(side) for side in sides], axis=0) & (not schema.continuous),
                characters.max(0) > (self.max_length or np.inf),
                lopsided,
            ],
            [EMPTY, TOO_LONG, BAD_RATIO],
            "",
        ).astype(object)

    def _labelled_faults(self, batch: pa.RecordBatch, schema: TaskSchema) -> np.ndarray:
        texts = [batch[name] for name in schema.texts]
        longest = np.max([pc.utf8_length(text).to_numpy() for text in texts], axis=0)
        unfit = {
            EMPTY: are_blank(batch[TEXT]),
            f"with no {schema.reference}": are_blank(batch[schema.reference]),
            TOO_LONG: longest > (self.max_length or np.inf),
        }
        return np.select(list(unfit.values()), list(unfit), "").astype(object)

    def _lopsided(self, lengths: np.ndarray) -> np.ndarray:
        return lengths.max(0) > (self.max_ratio or np.inf) * (lengths.min(0) + RATIO_SLACK)
