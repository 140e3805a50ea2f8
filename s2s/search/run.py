"""Requests to results, in order."""

import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from s2s import ops
from s2s.search import fixed
from s2s.search.beam import BeamSearch
from s2s.search.ensemble import Ensemble, Searchable
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request, RequestQueue, in_order
from s2s.search.workers import together, worker_count

PHRASE_BEAM = 12
"""The narrowest beam for requests with phrases, as their banks share it. A beam of 1 would write
each phrase at once."""


def search(
    model: Ensemble[Searchable],
    vocabulary: Vocabulary,
    options: SearchOptions,
    requests: Sequence[Request],
) -> Generator[list[Hypothesis], None, None]:
    """Each request's `n_best` hypotheses from the best, or its draws. Close it to stop early."""
    constrained = any(request.phrases for request in requests)
    if not options.sample:
        beam = max(options.beam, PHRASE_BEAM) if constrained else options.beam
        options = options.model_copy(update={"beam": beam})
        first, *others = model.members
        captures = hasattr(first, "start_fixed") and not others and ops.active().recorder()
        if captures and fixed.suits(options, vocabulary, requests):
            rows = ops.active().batch_rows(model.parameters)
            yield from in_order(fixed.search_fixed(first, vocabulary, options, requests, rows))
        else:
            yield from _run(model, vocabulary, options, requests, constrained)
        return
    assert not constrained
    count, once = options.n_best, options.model_copy(update={"beam": 1, "n_best": 1})
    draws = (replace(r, key=(*r.key, draw)) for r in requests for draw in range(count))
    with closing(_run(model, vocabulary, once, draws)) as found:
        for _ in requests:
            yield [drawn for [drawn] in islice(found, count)]


def _run(
    model: Ensemble[Searchable],
    vocabulary: Vocabulary,
    options: SearchOptions,
    requests: Iterable[Request],
    constrained: bool = False,
) -> Generator[list[Hypothesis], None, None]:
    """Size the batch and share it out. The last requests go longest first, to end together."""
    waiting, beam = list(enumerate(requests)), options.beam
    workers = worker_count(len(waiting) * beam)
    rows = min(
        ops.active().batch_rows(model.parameters) // workers,
        math.ceil(len(waiting) / workers) * beam,
    )
    last = slice(-2 * workers * max(rows // beam, 1), None)
    waiting[last] = sorted(waiting[last], key=lambda numbered: -len(numbered[1].source))
    queue, searcher = RequestQueue(waiting), BeamSearch(options, vocabulary, rows, constrained)
    with closing(
        together(lambda: searcher.run(model.start(), queue), workers, queue.close)
    ) as found:
        yield from in_order(found)
