"""Whether a tokenizer can ask for a dataset's target languages, by its tags or its prompts."""

import logging
from difflib import get_close_matches

from s2s.errors import S2SError
from s2s.store.artifact import Artifact, PathLike
from s2s.text.tokenizer import Tokenizer, base_language

log = logging.getLogger(__name__)


def target_languages(dataset: Artifact) -> list[str]:
    return sorted({target for _, target in dataset.manifest.details.get("pairs", ())})


def check_languages(dataset: Artifact, tokenizer: Tokenizer, like: PathLike) -> None:
    wanted = target_languages(dataset)
    if tokenizer.imported:
        _report_requests(dataset, tokenizer, like)
    if tokenizer.imported and (wanted == [""] or len(wanted) == len(tokenizer.languages) == 1):
        return  # Sources may bring their own tags, and encoding refuses a tag that is wrong.
    missing = [n for n in wanted if n not in tokenizer.languages and not tokenizer.prompt(n)]
    if missing == [""] and tokenizer.languages:
        raise S2SError(
            f"{like}: translates into {', '.join(tokenizer.languages)}, but the target language "
            f"of {dataset} is unknown; prepare it with --langs"
        )
    if missing and (tokenizer.languages or len(wanted) > 1):
        raise S2SError(
            f"{like}: has no tag for {', '.join(missing)}, which {dataset} translates into; "
            + _remedy(tokenizer, missing)
        )


def _remedy(tokenizer: Tokenizer, missing: list[str]) -> str:
    if not tokenizer.imported:
        return "learn a new tokenizer, without --like"
    if nearest := get_close_matches(missing[0], tokenizer.languages, n=1, cutoff=0):
        return f"prepare it with --langs and the model's own names, such as {nearest[0]}"
    return "begin each source with an instruction, and prepare it with no languages"


def _report_requests(dataset: Artifact, tokenizer: Tokenizer, like: PathLike) -> None:
    """Say which prompts go before the sources. Decoding will put the same ones there."""
    for source, target in dataset.manifest.details["pairs"]:
        if prompt := tokenizer.prompt(target):
            log.info("%s-%s: sources will begin with %r", source or "?", target, prompt)
            asked = tokenizer.conventions.prompts_from
            if source and asked != base_language(source):
                log.warning(
                    "%s knows that prompt as a request to translate from %s; "
                    "it needs fine-tuning to translate from %s", like, asked, source,
                )  # fmt: skip
