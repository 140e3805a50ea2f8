"""Requests to results, in order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from s2s import ops
from s2s.search.beam import BeamSearch, Found
from s2s.search.ensemble import Ensemble
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request, RequestQueue, in_order
from s2s.search.workers import together, worker_count

PHRASE_BEAM = 12
"""The narrowest beam for a request with phrases, as its banks share it. A beam of 1 would write
each phrase at once."""


def search(
    model: Ensemble, vocabulary: Vocabulary, options: SearchOptions, requests: Sequence[Request]
) -> Iterator[list[Hypothesis]]:
    """Each request's `n_best` hypotheses from the best, or its draws."""
    plain = BeamSearch(options, vocabulary)
    if options.sample:
        count = options.n_best
        once = replace(plain, options=options.model_copy(update={"beam": 1, "n_best": 1}))
        draws = (replace(r, key=(*r.key, draw)) for r in requests for draw in range(count))
        drawn = chain.from_iterable(in_order(_run(model, once, enumerate(draws))))
        return (list(islice(drawn, count)) for _ in requests)
    widened = options.model_copy(update={"beam": max(options.beam, PHRASE_BEAM)})
    constrained = replace(plain, options=widened, constrained=True)
    return in_order(
        chain(
            _run(model, constrained, (pair for pair in enumerate(requests) if pair[1].phrases)),
            _run(model, plain, (pair for pair in enumerate(requests) if not pair[1].phrases)),
        )
    )


def _run(
    model: Ensemble, search: BeamSearch, requests: Iterable[tuple[int, Request]]
) -> Iterator[Found]:
    """The batch is sized here. The last requests go longest first, so that all end together."""
    waiting, beam = list(requests), search.options.beam
    workers = worker_count(len(waiting) * beam)
    rows = min(ops.active().batch_rows() // workers, math.ceil(len(waiting) / workers) * beam)
    last = slice(-2 * workers * max(rows // beam, 1), None)
    waiting[last] = sorted(waiting[last], key=lambda numbered: -len(numbered[1].source))
    if queue := RequestQueue(waiting):
        yield from together(lambda: search.run(model.start(), queue, rows), workers)
