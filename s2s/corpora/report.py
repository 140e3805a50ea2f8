"""What a new dataset holds, told to the user."""

import logging
from collections.abc import Sequence
from typing import Any

from s2s.corpora.cleaning import BAD_RATIO, SHORT_BYTES, TOO_LONG
from s2s.corpora.languages import UNKNOWN, show
from s2s.corpora.splitting import REJECTED
from s2s.schema import AUDIO, SPLITS, TaskSchema

log = logging.getLogger(__name__)

_REMEDIES = {TOO_LONG: "--max-length", BAD_RATIO: "--max-ratio"}
_ALARMING_SHARE = 0.1


def report_corpora(details: dict[str, Any], schema: TaskSchema) -> None:
    """Made from the manifest, so that a run with no work to do says the same."""
    for corpus in details["corpora"]:
        files = " -> ".join(corpus["files"])
        if schema.languages:
            rows = "; ".join(
                f"{_languages(direction, details['pairs'][0])}, {_count(count, schema.unit)}"
                for direction, count in corpus["rows"].items()
            )
        else:
            rows = _count(corpus["rows"], schema.unit)
        log.info("%s: %s (%s)", corpus["split"], files, rows)
        for remark in corpus.get("remarks", ()):
            log.info("%s: %s", files, remark)
        for what, count in corpus["notes"].items():
            log.warning("%s: %s: %s", files, what, f"{count:,}")


def _languages(direction: str, usual: list[str]) -> str:
    if direction != show(UNKNOWN):
        return direction.replace("-", " -> ")
    if usual != list(UNKNOWN):
        return f"taken as {' -> '.join(usual)}, like the rest"
    return "languages unknown"


def report_splits(
    splits: dict[str, Any], schema: TaskSchema, missing: Sequence[str] = (), command: str = ""
) -> None:
    """`command` goes before the options that are offered, if they are not the caller's own."""
    unit = schema.unit
    hears = AUDIO in schema.columns
    key = unit if schema.continuous or hears else schema.input
    sizes = [
        f"{splits[split]['rows']:,} {split}{_about(splits[split], split in missing)}"
        for split in SPLITS
        if split in splits
    ]
    log.info("%ss: %s", unit, ", ".join(sizes))
    if lacking := [split for split in missing if split not in splits]:
        log.warning("too few distinct %ss to hold out a %s split", key, " or ".join(lacking))
    if (rejected := splits.get(REJECTED)) and hears:
        log.warning(
            "rejected %s: %s; `s2s inspect --rows --split rejected` lists them",
            _count(rejected["rows"], unit),
            why_dropped(rejected["reasons"], {}),
        )
    elif rejected:
        alarming = rejected["rows"] > _ALARMING_SHARE * (rejected["rows"] + splits["train"]["rows"])
        log.log(
            logging.WARNING if alarming else logging.INFO,
            "dropped %s from training: %s",
            _count(rejected["rows"], unit),
            why_dropped(rejected["reasons"]),
        )
    if duplicates := splits.get("train", {}).get("duplicates"):
        log.info(
            "train has %s; %s--drop-duplicates drops them",
            _count(duplicates, f"duplicate {unit}"),
            command,
        )
    for split in ("valid", "test"):
        if (known := splits.get(split, {}).get("speakers_in_train")) and split not in missing:
            speakers = _count(splits[split]["speakers"], f"{split} speaker")
            log.warning("%s of %s also in train", f"{known:,}", speakers)
        if not (overlap := splits.get(split, {}).get("in_train")):
            continue
        rows = splits[split]["rows"]
        shared = f"{overlap:,} of {_count(rows, f'{split} {key}')} also in train"
        if split in missing:
            level = logging.WARNING if 2 * overlap > rows else logging.INFO
            log.log(level, "%s, which keeps lines of under %d bytes", shared, SHORT_BYTES)
        else:
            log.warning("%s; %s--drop-overlap drops them from train", shared, command)


def _about(split: dict[str, Any], held_out: bool) -> str:
    facts = ["held out"] * held_out
    if seconds := split.get("seconds"):
        facts.append(f"{seconds / 3600:,.2f} h" if seconds >= 360 else f"{seconds:.0f} s")
    if speakers := split.get("speakers"):
        facts.append(_count(speakers, "speaker"))
    return f" ({', '.join(facts)})" if facts else ""


def why_dropped(reasons: dict[str, int], remedies: dict[str, str] = _REMEDIES) -> str:
    return ", ".join(
        f"{count:,} {reason}" + (f" (see {remedies[reason]})" if reason in remedies else "")
        for reason, count in reasons.items()
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
