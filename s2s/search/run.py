"""Requests to results, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from s2s.search.beam import BeamSearch
from s2s.search.ensemble import Ensemble
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request, RequestQueue, in_order

BATCH_ROWS = 256
PHRASE_BEAM = 12
"""The narrowest beam for requests with phrases, as their banks share it. A beam of 1 would write
each phrase at once."""


def search(
    model: Ensemble, vocabulary: Vocabulary, options: SearchOptions, requests: Sequence[Request]
) -> Iterator[list[Hypothesis]]:
    """Each request's `n_best` hypotheses from the best, or its draws."""
    constrained = any(request.phrases for request in requests)
    if not options.sample:
        beam = max(options.beam, PHRASE_BEAM) if constrained else options.beam
        options = options.model_copy(update={"beam": beam})
        return _run(model, BeamSearch(options, vocabulary, BATCH_ROWS, constrained), requests)
    assert not constrained
    count, once = options.n_best, options.model_copy(update={"beam": 1, "n_best": 1})
    draws = (replace(r, key=(*r.key, draw)) for r in requests for draw in range(count))
    drawn = chain.from_iterable(_run(model, BeamSearch(once, vocabulary, BATCH_ROWS), draws))
    return (list(islice(drawn, count)) for _ in requests)


def _run(
    model: Ensemble, search: BeamSearch, requests: Iterable[Request]
) -> Iterator[list[Hypothesis]]:
    queue = RequestQueue(enumerate(requests))
    return in_order(search.run(model.start(), queue))
