"""The search against a plain one, on a decoder whose logits are a seeded function of its input."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

from s2s import S2SError
from s2s.models.seq2seq import Prediction
from s2s.search import beam as beam_module
from s2s.search.beam import BeamSearch
from s2s.search.ensemble import EnsembleState
from s2s.search.extensions import Vocabulary
from s2s.search.options import SearchOptions
from s2s.search.requests import Phrase, Request, RequestQueue, in_order

START, END, SIZE = 0, 1, 7
SUFFIX = 6  # The one token that continues a word.
SOURCES = [(2 + n % 5, *[2 + n // 5 % 5] * (1 + n % 4)) for n in range(24)]
WORDS = Vocabulary(START, END, [START], word_starts=lambda: np.arange(SIZE) != SUFFIX)


@cache
def logits_of(source, prefix, end_bias=0.0):
    logits = np.random.default_rng([*source, 99, *prefix]).normal(size=SIZE) * 2
    logits[END] += end_bias
    return logits


def normalised(logits):
    return logits - np.logaddexp.reduce(logits)


def log_prob_of(source, tokens):
    steps = enumerate(tokens)
    return sum(normalised(logits_of(source, (START, *tokens[:i])))[token] for i, token in steps)


class Decoder:
    def __init__(self, end_bias=0.0):
        self.rows, self.end_bias, self.counts = [], end_bias, []

    def admit(self, sources):
        self.rows += [(tuple(part.tolist()), ()) for part in sources.split(sources.values)]

    def step(self, tokens):
        self.rows = [(s, (*p, t)) for (s, p), t in zip(self.rows, tokens.tolist(), strict=True)]
        self.counts.append(len(self.rows))
        table = np.stack([logits_of(*row, self.end_bias) for row in self.rows])
        return Prediction(torch.tensor(table).float(), torch.eye(SIZE))

    def select(self, rows):
        self.rows = [self.rows[row] for row in rows]


def requests(limit=12, sources=SOURCES, **fields):
    return [Request(source, limit, key=(n,), **fields) for n, source in enumerate(sources)]


def search(asked, decoder=None, batch_rows=40, vocabulary=WORDS, **options):
    constrained = bool(asked[0].phrases)
    searcher = BeamSearch(SearchOptions(**options), vocabulary, batch_rows, constrained)
    return list(in_order(searcher.run(decoder or Decoder(), RequestQueue(enumerate(asked)))))


def texts(found):
    return [[hypothesis.tokens for hypothesis in best] for best in found]


def plain_gains(request, output, options, before):
    """The score of each token after `output`, by the rules as transformers states them."""
    logits, history = logits_of(request.source, (START, *output)), [*before, *output]
    scores = normalised(logits) if options.beam > 1 else logits.copy()
    if len(output) < len(request.forced):
        token = request.forced[len(output)]
        return {token: normalised(logits)[token]}
    for token in set(history):
        scores[token] *= options.repetition_penalty ** (1 if scores[token] < 0 else -1)
    n = options.no_repeat
    runs = {tuple(history[i : i + n]) for i in range(len(history) - n + 1)} if n else ()
    allowed = [
        token
        for token in range(END if len(output) >= options.min_length else END + 1, SIZE)
        if not (n and tuple([*history, token][-n:]) in runs)
    ]
    if options.beam == 1:
        token = max(allowed, key=scores.__getitem__)
        return {token: normalised(logits)[token]}
    return {token: scores[token] for token in allowed}


def plain_search(request, options, before):
    """One request, with lists: its n best (score, tokens)."""
    beam, power, n = options.beam, options.length_penalty, options.n_best
    live, ended = [(0.0, [])], []
    for length in range(1, request.limit + 1):
        extended = sorted(
            (
                (score + gain, [*output, token])
                for score, output in live
                for token, gain in plain_gains(request, output, options, before).items()
            ),
            reverse=True,
        )
        ended += [(s / length**power, t[:-1]) for s, t in extended[:beam] if t[-1] == END]
        ended.sort(reverse=True)
        live = [(s, t) for s, t in extended if t[-1] != END][:beam]
        if options.prune and live:
            leader = max([live[0][0]] + [s * length**power for s, _ in ended])
            live = [(s, t) for s, t in live if s >= leader - options.prune]
        if not live or (len(ended) >= beam and live[0][0] / length**power <= ended[n - 1][0]):
            return ended[:n]
    return (ended + [(s / request.limit**power, t) for s, t in live])[:n]


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1},
        {"beam": 1, "min_length": 0},
        {"beam": 1, "no_repeat": 2, "min_length": 5},
        {"beam": 1, "repetition_penalty": 1.7, "no_repeat": 3},
        {"beam": 3},
        {"beam": 4, "n_best": 3, "length_penalty": 0.0},
        {"beam": 4, "n_best": 4, "length_penalty": 2.0},
        {"beam": 3, "length_penalty": -0.5, "min_length": 4},
        {"beam": 3, "no_repeat": 1},
        {"beam": 3, "no_repeat": 2, "repetition_penalty": 1.4},
        {"beam": 4, "prune": 1.0},
    ],
    ids=str,
)
@pytest.mark.parametrize(("forced", "continues"), [((), False), ((START, 4), False), ((), True)])
def test_it_matches_a_plain_search(options, forced, continues):
    asked = requests(forced=forced)
    vocabulary = Vocabulary(START, END, [START], continues=continues)
    for request, found in zip(asked, search(asked, vocabulary=vocabulary, **options), strict=True):
        before = request.source if continues else [START]
        expected = plain_search(request, SearchOptions(**options), before)
        assert [h.tokens for h in found] == [tokens for _, tokens in expected]
        assert [h.score for h in found] == pytest.approx([s for s, _ in expected], rel=1e-4)


def every_output(longest):
    bodies = (itertools.product(range(2, SIZE), repeat=n) for n in range(1, longest + 1))
    return [(*body, END) for body in itertools.chain(*bodies)]


def test_a_beam_that_holds_everything_is_exhaustive_search():
    for source, [found] in zip(SOURCES, search(requests(4, SOURCES[:8]), beam=200), strict=False):
        best = max(every_output(3), key=lambda tokens: log_prob_of(source, tokens) / len(tokens))
        assert (*found.tokens, END) == best
        assert found.log_prob == pytest.approx(log_prob_of(source, best))


@pytest.mark.parametrize("batch_rows", [1, 7, 12])
@pytest.mark.parametrize("options", [{"beam": 3}, {"beam": 1, "sample": True}], ids=str)
def test_results_and_their_order_do_not_depend_on_the_batch(batch_rows, options):
    decoder, expected = Decoder(), search(requests(), batch_rows=1000, **options)
    assert search(requests(), decoder, batch_rows, **options) == expected
    assert max(decoder.counts) <= max(batch_rows, options["beam"])


def test_threads_share_a_queue():
    queue, searcher = RequestQueue(enumerate(requests())), BeamSearch(SearchOptions(), WORDS, 10)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda _: list(searcher.run(Decoder(), queue)), range(3))
        assert list(in_order(itertools.chain(*found))) == search(requests())


def test_requests_are_read_only_as_there_is_room():
    numbers = itertools.count()
    queue = RequestQueue((n, Request(SOURCES[n % 24], 5)) for n in numbers)
    found = in_order(BeamSearch(SearchOptions(beam=2), WORDS, 8).run(Decoder(), queue))
    assert len(list(itertools.islice(found, 50))) == 50
    assert next(numbers) < 70


def test_long_sources_go_in_smaller_batches(monkeypatch):
    expected, decoder = search(requests(), beam=2), Decoder()
    monkeypatch.setattr(beam_module, "SOURCE_TOKENS", 4 / beam_module.MIN_ROWS)
    assert search(requests(), decoder, beam=2) == expected
    assert max(decoder.counts) <= 4


def test_an_output_that_never_ends_is_marked_as_cut():
    [[found]] = search(requests(9, [(7,)]), Decoder(end_bias=-100), beam=2)
    assert (len(found.tokens), found.cut) == (9, True)


def test_options_that_leave_no_token_are_refused():
    with pytest.raises(S2SError, match="rule out every token"):
        search(requests(), no_repeat=1, min_length=SIZE)


def test_pruning_saves_rows():
    exact, pruned = Decoder(), Decoder()
    search(requests(), exact), search(requests(), pruned, prune=1.0)
    assert sum(pruned.counts) < sum(exact.counts) / 2


@pytest.mark.parametrize("beam", [1, 4])
def test_a_plain_step_never_asks_for_the_whole_matrix(beam, monkeypatch):
    asked, top = [], Prediction.top
    monkeypatch.delattr(Prediction, "logits")
    monkeypatch.setattr(
        Prediction, "top", lambda p, k, banned: asked.append(k) or top(p, k, banned)
    )
    search(requests(), batch_rows=1000, beam=beam)
    assert set(asked) == {beam + 1}


@pytest.mark.parametrize(
    ("options", "kept"), [({}, 6), ({"temperature": 3.0, "top_k": 3}, 3), ({"top_p": 0.7}, None)]
)
def test_draws_follow_the_distribution(options, kept):
    logits = logits_of((5, 5), (START,))[1:] / options.get("temperature", 1)
    shares, order = np.exp(normalised(logits)), np.argsort(-logits)
    shares[order[kept or np.searchsorted(shares[order].cumsum(), 0.7) + 1 :]] = 0
    asked = requests(1, [(5, 5)] * 3000)
    found = search(asked, batch_rows=3000, beam=1, sample=True, min_length=0, **options)
    counts = Counter([*best.tokens, END][0] for [best] in found)
    drawn = np.array([counts[token] for token in range(1, SIZE)]) / len(asked)
    assert drawn == pytest.approx(shares / shares.sum(), abs=0.03)
    assert not drawn[shares == 0].any()


def test_an_ensemble_takes_the_mean_of_probabilities():
    state = EnsembleState([Decoder(), Decoder(end_bias=3.0)])
    for source, [found] in zip(SOURCES, search(requests(40), state, beam=3), strict=True):
        tokens, total = (START, *found.tokens, END), 0.0
        for i, token in enumerate(tokens[1:], 1):
            each = [normalised(logits_of(source, tokens[:i], bias))[token] for bias in (0.0, 3.0)]
            total += np.log(np.exp(each).mean())
        assert found.log_prob == pytest.approx(total, rel=1e-4)


def count_of(phrase, tokens):
    size, ended = len(phrase), (*tokens, END)
    return sum(
        ended[i : i + size] == phrase and ended[i + size] != SUFFIX for i in range(len(tokens))
    )


@pytest.mark.parametrize("phrases", [[(3,)], [(2, SUFFIX), (2,)], [(4, 5), (4, 5), (3, 3, 2)]])
@pytest.mark.parametrize(("beam", "spare"), [(2, 0), (2, 8), (8, 8)])
def test_every_output_holds_every_phrase_as_whole_words(phrases, beam, spare):
    asked = requests(sum(map(len, phrases)) + spare, phrases=tuple(map(Phrase, phrases)))
    for found in texts(search(asked, beam=beam, n_best=2)):
        for tokens, phrase in itertools.product(found, phrases):
            assert count_of(phrase, tokens) >= phrases.count(phrase)


def test_a_wide_beam_nearly_always_finds_the_best_output_with_a_phrase():
    outputs = [tokens for tokens in every_output(3) if count_of((3, 4), tokens[:-1])]
    best = [max(outputs, key=lambda t: log_prob_of(source, t) / len(t)) for source in SOURCES]
    found = texts(search(requests(4, phrases=(Phrase((3, 4)),)), beam=40))
    assert sum((*tokens, END) == b for [tokens], b in zip(found, best, strict=True)) >= 20


@pytest.mark.parametrize(
    ("defaults", "choices", "expected"),
    [
        ({"beam": 4}, {"beam": None}, {"beam": 4}),
        ({"beam": 4}, {"top_k": 5}, {"sample": True, "beam": 1}),
        ({"sample": True, "top_k": 50}, {"beam": 3}, {"sample": False, "beam": 3}),
        ({"prune": 3.0}, {"n_best": 8}, {"beam": 8, "prune": None}),
        ({"max_length": 20}, {"min_length": 30}, {"max_length": None}),
    ],
)
def test_the_users_choices_go_over_the_defaults(defaults, choices, expected):
    assert SearchOptions.choose(defaults, choices).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"beam": 4, "top_p": 0.9}, "--top-p samples"),
        ({"sample": False, "temperature": 2}, "turned off"),
        ({"min_length": 9, "max_length": 3}, "more than --max-length"),
        ({"bean": 3}, "did you mean 'beam'"),
    ],
)
def test_choices_that_conflict_are_refused(choices, message):
    with pytest.raises(S2SError, match=message):
        SearchOptions.choose({}, choices)
