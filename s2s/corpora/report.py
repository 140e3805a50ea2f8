"""What a new dataset holds, told to the user."""

import logging
from collections.abc import Sequence
from typing import Any

from s2s.corpora.cleaning import BAD_RATIO, TOO_LONG
from s2s.corpora.languages import UNKNOWN, show
from s2s.corpora.splitting import REJECTED
from s2s.schema import SPLITS

log = logging.getLogger(__name__)

_REMEDIES = {TOO_LONG: "--max-length", BAD_RATIO: "--max-ratio"}
_ALARMING_SHARE = 0.1


def report_corpora(details: dict[str, Any]) -> None:
    """Made from the manifest, so that a run with no work to do says the same."""
    pairs = details["pairs"]
    for corpus in details["corpora"]:
        directions = []
        for direction, rows in corpus["rows"].items():
            if direction != show(UNKNOWN):
                languages = direction.replace("-", " -> ")
            elif pairs[0] != list(UNKNOWN):
                languages = f"taken as {' -> '.join(pairs[0])}, like the rest"
            else:
                languages = "languages unknown"
            directions.append(f"{languages}, {_count(rows, 'pair')}")
        files = " -> ".join(corpus["files"])
        log.info("%s: %s (%s)", corpus["split"], files, "; ".join(directions))
        for remark in corpus.get("remarks", ()):
            log.info("%s: %s", files, remark)
        for what, count in corpus["notes"].items():
            log.warning("%s: %s: %s", files, what, f"{count:,}")


def report_splits(splits: dict[str, Any], missing: Sequence[str] = (), command: str = "") -> None:
    """`command` goes before the options that are offered, if they are not the caller's own."""
    sizes = [
        f"{splits[split]['rows']:,} {split}{' (held out)' if split in missing else ''}"
        for split in SPLITS
        if split in splits
    ]
    log.info("pairs: %s", ", ".join(sizes))
    if lacking := [split for split in missing if split not in splits]:
        log.warning("too few distinct sources to hold out a %s split", " or ".join(lacking))
    if rejected := splits.get(REJECTED):
        alarming = rejected["rows"] > _ALARMING_SHARE * (rejected["rows"] + splits["train"]["rows"])
        log.log(
            logging.WARNING if alarming else logging.INFO,
            "dropped %s from training: %s",
            _count(rejected["rows"], "pair"),
            why_dropped(rejected["reasons"]),
        )
    if duplicates := splits.get("train", {}).get("duplicates"):
        log.info(
            "train has %s; %s--drop-duplicates drops them",
            _count(duplicates, "duplicate pair"),
            command,
        )
    for split in ("valid", "test"):
        if overlap := splits.get(split, {}).get("in_train"):
            log.warning(
                "%s of %s also in train; %s--drop-overlap drops them from train",
                f"{overlap:,}",
                _count(splits[split]["rows"], f"{split} source"),
                command,
            )


def why_dropped(reasons: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} {reason}" + (f" (see {_REMEDIES[reason]})" if reason in _REMEDIES else "")
        for reason, count in reasons.items()
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
