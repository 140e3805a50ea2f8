"""Requests to results, in order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from s2s import ops
from s2s.search.beam import BeamSearch
from s2s.search.ensemble import Ensemble
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request, RequestQueue, in_order
from s2s.search.workers import together, worker_count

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
        return _run(model, vocabulary, options, requests, constrained)
    assert not constrained
    count, once = options.n_best, options.model_copy(update={"beam": 1, "n_best": 1})
    draws = (replace(r, key=(*r.key, draw)) for r in requests for draw in range(count))
    drawn = chain.from_iterable(_run(model, vocabulary, once, draws))
    return (list(islice(drawn, count)) for _ in requests)


def _run(
    model: Ensemble,
    vocabulary: Vocabulary,
    options: SearchOptions,
    requests: Iterable[Request],
    constrained: bool = False,
) -> Iterator[list[Hypothesis]]:
    """Size the batch and share it out. The last requests go longest first, to end together."""
    waiting, beam = list(enumerate(requests)), options.beam
    workers = worker_count(len(waiting) * beam)
    rows = min(ops.active().batch_rows() // workers, math.ceil(len(waiting) / workers) * beam)
    last = slice(-2 * workers * max(rows // beam, 1), None)
    waiting[last] = sorted(waiting[last], key=lambda numbered: -len(numbered[1].source))
    queue, searcher = RequestQueue(waiting), BeamSearch(options, vocabulary, rows, constrained)
    return in_order(together(lambda: searcher.run(model.start(), queue), workers))
