"""`tokenize` for synthesis: the front end, and the speakers and sample rate that a voice takes."""

import logging
from typing import Any

from s2s.schema import SAMPLE_RATES, SPEAKER, SPLITS, TaskSchema
from s2s.stages import tokenize_audio
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft
from s2s.store.shards import read_table, split_sizes
from s2s.text.front_end import CHARACTER, UNDETERMINED, FrontEnd, learn_front_end
from s2s.text.tokenizer import base_language, list_characters

log = logging.getLogger(__name__)

HIGHEST_RATE = 22050


def learn(
    dataset: Artifact,
    schema: TaskSchema,
    sample: list[list[str]],
    type: str | None,
    size: None,
    language: str | None = None,
) -> FrontEnd:
    return learn_front_end(sample[0], type, language)


def write_splits(
    dataset: Artifact, schema: TaskSchema, tokenizer: FrontEnd, draft: Draft, **rejecting: Any
) -> dict[str, Any]:
    """The speakers are those of training, the most heard first. One with no name is ""."""
    own = tokenize_audio.write_splits(dataset, schema, tokenizer, draft, **rejecting)
    speakers = []
    if "train" in split_sizes(dataset):
        rows = read_table(dataset, "train", [SPEAKER])
        counts = rows.group_by(SPEAKER).aggregate([([], "count_all")])
        speakers = counts.sort_by([("count_all", "descending"), (SPEAKER, "ascending")])[SPEAKER]
    rate = min(max(dataset.manifest.details[SAMPLE_RATES]), HIGHEST_RATE)
    return own | {
        "features": {"sample_rate": rate},
        "speakers": [name.as_py() for name in speakers],
        "front_end": {"units": tokenizer.units, "language": tokenizer.language},
    }


def report(details: dict[str, Any], schema: TaskSchema) -> None:
    units, language = details["front_end"]["units"], details["front_end"]["language"]
    log.info(
        "a vocabulary of %d, for %s; speech at %s Hz",
        details["tokenizer"]["vocab_size"],
        "characters" if units == CHARACTER else f"phonemes of {language}",
        f"{details['features']['sample_rate']:,}",
    )
    if units == CHARACTER and base_language(language) != "en":
        hint = "; --language names one, for phonemes" * (language == UNDETERMINED)
        log.info("the language is not taken as English, so write its numbers as words%s", hint)
    for split in filter(details["splits"].__contains__, SPLITS):
        own = details["splits"][split]
        log.info("%s: %s tokens", split, f"{own['text_tokens']:,}")
        if count := own.get("rows_with_unknown"):
            fate = "are rejected" if split == "train" else "are said without it"
            log.warning(
                "%s: %s rows hold what the voice cannot say, and %s: %s",
                split, f"{count:,}", fate, list_characters(own["unknown"]),
            )  # fmt: skip
