"""Back-off n-gram language models: estimating, querying, and ARPA files. Free of torch."""

from s2s.store.artifact import Artifact

NGRAM = "ngram"
"""The family, and the origin, of a model that is counted and has no network."""


def is_ngram(model: Artifact) -> bool:
    return model.manifest.details.get("origin") == NGRAM
