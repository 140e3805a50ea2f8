"""Lattices, their Kaldi form, and decoding graphs."""

import io
import random
import shutil
import struct
import subprocess
import sys
from itertools import islice, pairwise
from pathlib import Path

import jiwer
import kaldifst
import numpy as np
import pytest
from ctc_cases import LETTERS, Bigrams, noise, said

from s2s.errors import S2SError
from s2s.search.ctc import (
    CtcOptions,
    CtcSearch,
    GraphOptions,
    GraphSearch,
    WordSymbols,
    kaldi_entry,
    kaldi_lattice,
)

WORDS = ["the", "cat", "cot", "sat", "set", "on", "in"]
TEXT = "the cat sat on the cat zip sat on the cat sat"


@pytest.fixture
def search():
    return CtcSearch(LETTERS, 0, CtcOptions(beam=8, lattice=True), Bigrams(WORDS).model)


@pytest.fixture
def doubtful():
    """Each word with a rival is misheard, or nearly."""
    rivals = {"ca": "o", "sa": "e", " o": "i"}
    draw = random.Random(0)
    pairs = enumerate(map("".join, pairwise(TEXT)), 1)
    return said(TEXT, doubts={i: (rivals[p], draw.uniform(-2, 2)) for i, p in pairs if p in rivals})


def errors(reference, text):
    found = jiwer.process_words(reference, text)
    return found.substitutions + found.deletions + found.insertions


def check(result, frames, beam):
    """Deterministic, in order, pruned, and led by the result."""
    lattice = result.lattice
    best = next(lattice.results())
    assert best.text == result.text
    assert (best.score, best.acoustic, best.lm) == pytest.approx(
        (result.score, result.acoustic, result.lm), abs=1e-3
    )
    assert (lattice.times[0], lattice.times[-1]) == (0, frames)
    reached = {0: 0.0}
    for state, arcs in enumerate(lattice.arcs):
        assert len({arc.word and arc.word.text for arc in arcs}) == len(arcs)
        for arc in arcs:
            assert arc.target > state
            assert lattice.times[arc.target] >= lattice.times[state]
            score = reached[state] + arc.score
            assert score + lattice.remaining[arc.target] > result.score - beam - 0.01
            reached[arc.target] = max(reached.get(arc.target, score), score)


def test_a_lattice_holds_far_more_than_the_beam(search, doubtful):
    result = search.decode(doubtful)
    check(result, len(doubtful), 8)
    assert next(result.lattice.results()).words == result.words
    assert result.lattice.count_paths() > 100
    assert result.lattice.oracle_errors(TEXT.split()) == 0 < errors(TEXT, result.text)
    narrow = search.with_options(lattice_beam=1).decode(doubtful).lattice
    assert 1 < narrow.count_paths() < result.lattice.count_paths()
    for reference in ("the set in a cat", TEXT + " on on", "cot"):
        fewest = min(errors(reference, entry.text) for entry in narrow.results())
        assert narrow.oracle_errors(reference.split()) == fewest


def test_recombined_paths_keep_their_own_scores(doubtful):
    import torch

    lm = Bigrams([*WORDS, "zip"])
    options = CtcOptions(beam=16, n_best=40)
    entries = CtcSearch(LETTERS, 0, options, lm.model).decode(doubtful).n_best
    assert len({entry.text for entry in entries}) == 40
    for entry in entries:
        assert b"".join(LETTERS[token] for token in entry.tokens).decode() == entry.text
        lengths = [len(doubtful)], [len(entry.tokens)]
        inputs = torch.tensor(doubtful[:, None]), torch.tensor([entry.tokens])
        loss = torch.nn.functional.ctc_loss(*inputs, *lengths, reduction="sum")
        assert entry.acoustic == pytest.approx(-float(loss), abs=0.02)
        assert entry.lm == pytest.approx(lm.log_prob(entry.text.split()), abs=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_lattices_of_noise_are_sound(seed):
    spellings = [[b"", b" ", b"a", b"b"], [b"", b" a", b" ab", b"b", b" b a "]][seed % 2]
    lm = Bigrams(["a", "b", "ab"], seed).model if seed % 3 else None
    options = CtcOptions(beam=4 + seed, lattice=True, lattice_beam=4)
    result = CtcSearch(spellings, 0, options, lm).decode(noise(seed, 80, len(spellings), 3))
    check(result, 80, 4)


def read_compact_lattice(content):
    """For each state: its arcs as (word, target, graph cost, acoustic cost, labels)."""
    file = io.BytesIO(content)

    def take(layout):
        return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))

    def weight():
        graph, acoustic, length = take("ffi")
        return graph, acoustic, take(f"{length}i")

    assert take("ii6si16sii") == (0x7EB2FDD6, 6, b"vector", 16, b"compactlattice44", 2, 0)
    states = []
    for _ in range(take("Qqqq")[2]):
        arcs = [(0, None, *weight())]
        for _ in range(take("q")[0]):
            (word, same), own, (target,) = take("ii"), weight(), take("i")
            assert word == same > 0
            arcs.append((word, target, *own))
        states.append(arcs)
    assert not file.read()
    return states


def test_the_kaldi_form_has_the_costs_frames_and_words(search, doubtful):
    result, symbols = search.decode(doubtful), WordSymbols(search.words)
    states = read_compact_lattice(kaldi_lattice(result.lattice, symbols))
    best = {None: (0, 0, (), ())}
    for state, arcs in reversed(list(enumerate(states))):
        best[state] = min(
            (graph + acoustic + rest[0], acoustic + rest[1], (word, *rest[2]), labels + rest[3])
            for word, target, graph, acoustic, labels in arcs
            for rest in [best[target]]
        )
    cost, acoustic, ids, labels = best[0]
    names = {int(id_): word for word, id_ in map(str.split, symbols.text().splitlines())}
    assert [names[id_] for id_ in range(8)] == ["<eps>", *WORDS]
    assert " ".join(names[id_] for id_ in ids[:-1]) == result.text
    assert (cost, acoustic) == pytest.approx((-result.score, -result.acoustic), abs=1e-3)
    assert b"".join(LETTERS[label - 1] for label in labels[::3]).decode() == result.text
    assert len(labels) == len(doubtful)
    assert symbols.id("<eps>") > 0
    with pytest.raises(S2SError, match="no spaces"):
        kaldi_entry("my talk", result.lattice, symbols)


@pytest.mark.skipif(
    not shutil.which("lattice-best-path"), reason="Kaldi's programs are not on PATH"
)
@pytest.mark.parametrize("kind", ["beam", "graph"])
def test_kaldis_programs_read_them(kind, search, doubtful):
    def kaldi(command):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
        assert "WARNING" not in done.stderr.replace("WARNING (lattice-oracle", "")
        return {key: rest for key, *rest in map(str.split, done.stdout.splitlines())}

    symbols = WordSymbols(search.words)
    if kind == "graph":
        search = graph_search(lattice=True)
        symbols = search.symbols
    inputs = {"long": doubtful, "odd": said("the cot wug"), "silent": said("  ")}
    results = {key: search.decode(log_probs) for key, log_probs in inputs.items()}
    entries = [kaldi_entry(key, result.lattice, symbols) for key, result in results.items()]
    Path("ours").write_bytes(b"".join(entries))

    def ids(text):
        return [str(symbols.id(word)) for word in text.split()]

    texts = kaldi("lattice-copy ark:ours ark,t:- | lattice-best-path ark:- ark,t:- ark,t:frames")
    assert texts == {key: ids(result.text) for key, result in results.items()}
    assert {k: len(v) for k, v in kaldi("cat frames").items()} == {
        k: len(v) for k, v in inputs.items()
    }
    lattice = results["long"].lattice
    listed = kaldi("lattice-to-nbest --n=9 ark:ours ark:- | nbest-to-linear ark:- ark:a ark,t:-")
    expected = [ids(entry.text) for entry in islice(lattice.results(), 9)]
    assert [listed[f"long-{rank}"] for rank in range(1, 10)] == expected
    Path("text").write_text(" ".join(["long", *ids(TEXT)]) + "\n")
    kaldi("lattice-oracle ark:ours ark,t:text ark:a ark,t:edits")
    assert kaldi("cat edits") == {"long": [str(lattice.oracle_errors(TEXT.split()))]}


def graph_text(late=False):
    """A loop over WORDS, each with a cost of a tenth of its id, and CTC's blanks and repeats."""
    blank, space, lines, state = 1, 2, ["0 0 1 0", "0 0 2 0"], 0
    for id_, word in enumerate(WORDS, 1):
        sources = [0]
        for place, letter in enumerate(word):
            label = LETTERS.index(letter.encode()) + 1
            output = f"{id_} {id_ / 10}" if place == (len(word) - 1) * late else "0"
            on, after, state = state + 1, state + 2, state + 2
            lines += [f"{source} {on} {label} {output}" for source in sources]
            lines += [
                f"{on} {on} {label} 0",
                f"{on} {after} {blank} 0",
                f"{after} {after} {blank} 0",
            ]
            sources = [on, after]
        lines += [line for source in sources for line in (f"{source} 0 {space} 0", f"{source}")]
    return "\n".join([*lines, "0", ""])


def graph_search(text=None, const=False, spellings=LETTERS, words=WORDS, **options):
    graph = kaldifst.compile(text or graph_text())
    (kaldifst.StdConstFst(graph) if const else graph).write("graph.fst")
    Path("words.txt").write_text(WordSymbols(words).text())
    return GraphSearch(spellings, 0, "graph.fst", "words.txt", GraphOptions(**options))


@pytest.mark.parametrize(("late", "const"), [(False, False), (True, True)])
def test_a_graph_gives_words_with_times(late, const):
    search = graph_search(graph_text(late), const, acoustic_scale=0.5, max_active=10)
    log_probs = said("the cut sat", doubts={5: ("o", -4)})
    result = search.decode(log_probs)
    assert [word[:3] for word in result.words] == [("the", 0, 8), ("cot", 12, 20), ("sat", 24, 32)]
    assert [word.confidence > 0.9 for word in result.words] == [True, False, True]
    assert (result.lm, result.score) == pytest.approx((-0.8, result.acoustic / 2 - 0.8))
    stream = search.start()
    assert stream.best().text == stream.finish().text == ""
    for chunk in np.array_split(log_probs, 40):
        stream.feed(chunk)
    assert stream.best().text == result.text
    assert stream.finish() == result


@pytest.mark.parametrize("late", [False, True])
def test_a_graph_gives_n_best_and_a_lattice(late, doubtful):
    result = graph_search(graph_text(late), n_best=20, lattice=True).decode(doubtful)
    check(result, len(doubtful), 8)
    assert result.text == graph_search().decode(doubtful).text
    texts = [entry.text for entry in result.n_best]
    assert texts == [entry.text for entry in islice(result.lattice.results(), 20)]
    assert len(set(texts)) == 20
    for entry in result.n_best:
        assert (
            b"".join(LETTERS[token] for token in entry.tokens).decode().split()
            == entry.text.split()
        )


def test_a_graph_may_hold_its_symbol_tables():
    search = graph_search()
    table = kaldifst.SymbolTable()
    for word, id_ in search.symbols.ids.items():
        table.add_symbol(word, id_)
    search.graph.output_symbols = table
    for graph in (search.graph, kaldifst.StdConstFst(search.graph)):
        graph.write("named.fst")
        assert GraphSearch(LETTERS, 0, "named.fst", "words.txt").decode(said("on")).text == "on"


def test_a_graph_that_does_not_fit_is_refused(monkeypatch):
    for arguments, message in [
        ({"spellings": LETTERS[:9]}, "input labels run from 1 to 22"),
        ({"words": WORDS[:3]}, "words.txt: lacks the id 4"),
        ({"text": "0 0 0 0\n0 0 2 1\n0\n"}, "no arc takes the blank"),
    ]:
        with pytest.raises(S2SError, match=message):
            graph_search(**arguments)
    for lattice in (False, True):
        with pytest.raises(S2SError, match="no path of 6 frames"):
            graph_search("0 1 1 1\n1\n", lattice=lattice).decode(said("on"))
    for const in (False, True):
        graph_search(const=const)
        whole = Path("graph.fst").read_bytes()
        cuts = [whole[:length] for length in (0, 3, 20, 70, 200, len(whole) - 4)]
        for content in [*cuts, whole[:-20] + b"\x7f" * 20, b"0 1 1 1\n"]:
            Path("graph.fst").write_bytes(content)
            with pytest.raises(S2SError, match=r"graph.fst: (damaged|not a binary)"):
                GraphSearch(LETTERS, 0, "graph.fst", "words.txt")
    Path("words.txt").write_text("<eps> 0\nthe\n")
    with pytest.raises(S2SError, match=r"words.txt:2: expected a word and its id"):
        GraphSearch(LETTERS, 0, "graph.fst", "words.txt")
    monkeypatch.setitem(sys.modules, "kaldi_decoder", None)
    with pytest.raises(S2SError, match=r"pip install 's2s\[graph\]'"):
        GraphSearch(LETTERS, 0, "graph.fst", "words.txt")
