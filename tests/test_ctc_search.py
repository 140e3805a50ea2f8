"""The CTC search: exact on tiny inputs, and the same however it is fed."""

import functools
import math
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby, pairwise, product

import numpy as np
import pytest
from ctc_cases import LETTERS, UNPRUNED, Bigrams, exhaustive, noise, normalized, said

from s2s.errors import S2SError
from s2s.search.ctc import CtcOptions, CtcSearch, align, alignment, rescored, tune
from s2s.search.ctc.unknown import spelling_model

VOCABULARIES = {
    "characters": [b"", b" ", b"a", b"b"],
    "specials": [b"", b" ", b"a", b"b", b""],
    "pieces": [b"", b" a", b"a", b"b", b" "],
    "ends": [b"", b"a ", b"b", b"a", b" b a"],
    "words": [b"", b" a", b" b", b" ab", b" ba"],
    "bytes": [b"", b" ", b"a", b"b", b"ab"],
}
WORDS = ["a", "b", "ab", "ba"]
SENTENCE = ["the", "cat", "sat", "on", "a", "mat", "hat", "at"]


def search_of(spellings=LETTERS, lm=None, lexicon=None, hotwords=None, **options):
    return CtcSearch(spellings, 0, CtcOptions(**options), lm and lm.model, lexicon, hotwords)


@functools.cache
def spelling(word, known=tuple(WORDS)):
    model, start = learnt(known)
    return model.walk([start], list(f"{word} ".encode()), [0, len(word) + 1])[0].sum()


learnt = functools.cache(lambda known: spelling_model([word.encode() for word in known]))


def babble(seed, words):
    return " ".join(random.Random(seed).choices(SENTENCE, k=words))


@pytest.mark.parametrize("kind", VOCABULARIES)
@pytest.mark.parametrize("seed", range(8))
def test_it_equals_exhaustive_search(kind, seed):
    spellings, draw = VOCABULARIES[kind], random.Random(seed)
    lm = Bigrams(WORDS, seed) if seed & 1 else None
    lexicon = dict.fromkeys(WORDS[:3], ()) if seed & 2 else None
    hotwords = {"a b": 1.5, "b": -0.5, "b a b": 2.0, "ab": 0.7} if seed & 4 else {}
    weight, bonus = draw.uniform(0.2, 1.5), draw.uniform(-1, 2)
    options = {"lm_weight": weight, "word_bonus": bonus, "n_best": 1000, "lattice": True}
    search = search_of(spellings, lm, lexicon, hotwords, **UNPRUNED, **options)
    log_probs = noise(seed, 9 - len(spellings) + (seed > 3), len(spellings))

    expected = {}
    for words, acoustic in exhaustive(log_probs, spellings).items():
        if lexicon and not set(words) <= set(lexicon):
            continue
        own = lm.log_prob(words) + sum(spelling(w) for w in words if w not in WORDS) if lm else 0
        found = [" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)]
        score = acoustic + weight * own + bonus * len(words) * bool(lm)
        expected[" ".join(words)] = score + sum(hotwords.get(p, 0) for p in found), acoustic, own

    result = search.decode(log_probs)
    assert result.text == max(expected, key=expected.get)
    for entries in (result.n_best, list(result.lattice.results())):
        assert sorted(entry.text for entry in entries) == sorted(expected)
        scores = [(entry.score, entry.acoustic, entry.lm) for entry in entries]
        np.testing.assert_allclose(scores, [expected[entry.text] for entry in entries], atol=1e-4)
        assert all(a.score >= b.score - 1e-6 for a, b in pairwise(entries))
    assert result.lattice.count_paths() == len(expected)


def test_unknown_words_are_likelier_if_spelt_like_known_ones():
    scores = [spelling(word, tuple(SENTENCE)) for word in ("that", "taht", "zqxj")]
    assert scores == sorted(scores, reverse=True)
    short = (map("".join, product("ab", repeat=length)) for length in range(8))
    assert 0.5 < sum(math.exp(spelling(word)) for words in short for word in words) < 1


def test_greedy_search_collapses_the_best_labels_and_compiles_nothing(tmp_path):
    log_probs = noise(0, 300, 4)
    result = CtcSearch([b"a", b" ", b"?", b"b"], 2).decode(log_probs)
    assert result.tokens == [label for label, _ in groupby(log_probs.argmax(1)) if label != 2]
    assert result.text.split() == "".join("a ?b"[label] for label in result.tokens).split()
    assert result.score == pytest.approx(log_probs.max(1).sum(dtype=float))
    code = (
        "import sys; from s2s.search.ctc import CtcSearch; "
        "assert CtcSearch([b'', b'a'], 0).decode([[-9, 0]]).text == 'a'; "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={"S2S_CACHE": "cache"})
    assert not (tmp_path / "cache" / "kernels").exists()


@pytest.mark.parametrize("options", [None, {"beam": 8}, {"n_best": 5, "lattice": True}])
def test_any_chunking_gives_the_same_result(options):
    guides = {"lm": Bigrams(SENTENCE), "hotwords": {"cat sat": None}} if options else {}
    search, draw = search_of(**guides, **options or {}), random.Random(0)
    log_probs = said(babble(0, 200), seed=1)  # Past two horizons.
    whole = search.decode(log_probs)
    for most in (3, 200):
        stream, at = search.start(), 0
        while at < len(log_probs):
            stream.feed(log_probs[at : (at := at + draw.randint(0, most))])
            if draw.random() < 0.005 * most**0.8:  # Looking changes nothing.
                stream.best() if at > 300 else stream.finish()
        assert stream.finish() == whole


def test_threads_share_a_search():
    search = search_of(lm=Bigrams(SENTENCE))
    outputs = [said(babble(seed, 30), seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search.decode, outputs)) == list(map(search.decode, outputs))


@pytest.mark.parametrize(
    ("text", "repeats"), [("the cat sat on a mat ", 48), ("abcdefghijklmnopqrstu", 10)]
)
def test_an_hour_takes_bounded_memory_and_keeps_its_precision(text, repeats):
    search = search_of(lm=Bigrams(SENTENCE), beam=8)
    chunk = np.tile(said(text, doubts={4: ("h", -1)}), (repeats, 1))  # 48 last a minute.
    stream, scores, sizes = search.start(), [], []
    for minute in range(60):
        stream.feed(chunk)
        sizes.append(stream.links.nbytes + stream.folds.nbytes + stream.beam.nbytes)
        if minute in (1, 2, 58, 59):
            scores.append(stream.best().score)
    assert max(sizes) < (1 << 16 if " " in text else 1 << 20)
    assert scores[3] - scores[2] == pytest.approx(scores[1] - scores[0], rel=5e-3)
    assert len(stream.finish().tokens) == 60 * repeats * len(text)


def test_alternatives_can_be_given_up_with_the_same_result_in_bounded_memory():
    search, log_probs = search_of(lm=Bigrams(SENTENCE), n_best=5), said(babble(0, 600), seed=1)
    kept, bounded = search.start(), search.start(alternatives_within=300)
    for chunk in np.array_split(log_probs, 100):
        kept.feed(chunk)
        bounded.feed(chunk)
    assert bounded.finish() == replace(kept.finish(), n_best=[])
    assert bounded.links.nbytes < kept.links.nbytes / 3


def test_a_stream_is_small():
    search = search_of(lm=Bigrams(SENTENCE))
    search.decode(log_probs := said("the cat sat"))
    tracemalloc.start()
    streams = [search.start() for _ in range(50)]
    for stream in streams:
        stream.feed(log_probs)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / len(streams) < 32_000


@pytest.mark.parametrize("beam", [1, 8])
def test_words_have_times_and_confidences(beam):
    stream = search_of(beam=beam).start()
    log_probs = said(" the  cat", doubts={7: ("o", -0.8)})
    stream.feed(log_probs[:22])
    assert stream.best().text == "the ca"
    stream.feed(log_probs[22:])
    the, cat = stream.finish().words
    assert (the[:3], cat[:3]) == (("the", 3, 11), ("cat", 18, 26))
    assert the.confidence > 0.99
    assert cat.confidence == pytest.approx(1 / (1 + math.exp(-0.4)), abs=0.01)


def test_the_language_model_settles_doubts_and_lets_unknown_words_through():
    lm = Bigrams(SENTENCE, likely=[("the", "cat")])
    log_probs = said("the cat zebra", doubts={5: ("u", 1)})
    assert search_of().decode(log_probs).text == "the cut zebra"
    assert search_of(lm=lm).decode(log_probs).text == "the cat zebra"
    closed = search_of(lm=lm, unknown_penalty=1000).decode(said("the cut", doubts={5: ("a", -9)}))
    assert closed.text == "the cat"


def test_a_hotword_is_kept_while_it_is_spelt_and_taken_back_if_abandoned():
    lm, narrow = Bigrams(SENTENCE), {"beam": 2}
    log_probs = said("a catrina", doubts={2: ("k", -2)})
    assert search_of(lm=lm, **narrow).decode(log_probs).text == "a catrina"
    search = search_of(lm=lm, hotwords={"Katrina": None}, **narrow)
    assert search.decode(log_probs).text == "a katrina"
    other = search_of(hotwords={"the cat sat": 9.0}).decode(said("the cat sang"))
    assert (other.text, other.score) == ("the cat sang", pytest.approx(other.acoustic))


def test_a_lexicon_restricts_and_renames():
    lexicon = {"the": [], "cat": [], "Dr.": ["doctor", "docter"]}
    search = search_of(lexicon=lexicon, hotwords={"dr. who": 2.0}, n_best=20)
    result = search.decode(said("the cut doctor who", doubts={5: ("a", -5), 12: ("e", 0)}))
    assert result.text == "the cat Dr. who"
    [one] = (
        search_of(lexicon={"Dr.": ["doctor"]})
        .decode(either := said("doctor", doubts={4: ("e", 0)}))
        .words
    )
    assert (one.text, search.decode(either).acoustic) == (
        "Dr.",
        pytest.approx(math.log(0.5), abs=0.01),
    )
    assert result.score == pytest.approx(result.acoustic + 2)
    assert len({entry.text for entry in result.n_best}) == len(result.n_best)
    cut_short = search.with_options(beam=1, lattice=True).decode(said("the doct"))
    assert cut_short.text == next(cut_short.lattice.results()).text == "the"


@pytest.mark.parametrize("pieces", ["characters", "bytes"])
def test_unspaced_scripts_take_a_model_of_characters(pieces):
    text = "今天天气"
    units = [c.encode() for c in text + "汽"]
    if pieces == "bytes":
        units = [bytes([byte]) for byte in b"".join(units)]
    spellings = [b"", b" ", b"o", b"k", *dict.fromkeys(units)]
    half = len(units) // 5
    log_probs = said([*units[:-half], " ", "o", "k"], spellings)
    rival = said([*units[: -2 * half], *units[-half:], " ", "o", "k"], spellings)
    log_probs = np.logaddexp(log_probs + math.log(0.45), rival + math.log(0.55))
    log_probs = log_probs[np.arange(len(log_probs)) % 3 > 0]  # One frame for each label.
    lm = Bigrams("今天气汽", seed=1, likely=[("天", "气")])
    assert search_of(spellings).decode(log_probs).text == "今天天汽 ok"
    for search in (
        search_of(spellings, lm),
        search_of(spellings, hotwords={"天气": 4}),
    ):
        result = search.decode(log_probs)
        assert (result.text, len(result.words)) == ("今天天气 ok", 5)


@pytest.mark.parametrize("beam", [1, 4])
def test_odd_frames(beam):
    search = search_of(beam=beam, lattice=beam > 1, n_best=beam)
    assert search.start().finish().text == search.decode(np.zeros((0, 29))).text == ""
    certain = np.where(said("a b") > -1, 0, -np.inf)
    certain.flags.writeable = False
    for same in (certain, certain.astype(np.float16), np.asfortranarray(certain, np.float32)):
        assert search.decode(same).text == "a b"
    assert math.isfinite(search.decode(normalized(np.zeros((200, 29)))).score)
    for bad, message in [
        (np.zeros((3, 28)), r"expected \[frames, 29\]"),
        (np.full((3, 29), np.nan), "hold nan"),
        (np.full((3, 29), 7), "log_softmax"),
    ]:
        with pytest.raises(S2SError, match=message):
            search.decode(bad)


def test_outside_scores_rank_the_n_best_again():
    result = search_of(n_best=2).decode(said("cat", doubts={1: ("u", 2)})[::3])
    assert [entry.text for entry in result.n_best] == ["cut", "cat"]
    again = rescored(result, [-9.0, -1.0], weight=0.5)
    assert [again.text, *(entry.text for entry in again.n_best)] == ["cat", "cat", "cut"]
    assert again.score == pytest.approx(result.n_best[1].score - 0.5)


def test_tuning_finds_weights_that_mend_errors():
    search = search_of(lm=Bigrams(SENTENCE), lm_weight=0.01, beam=4)
    outputs = [said("the cat", doubts={5: ("u", 7)}), said("a mat")]
    best, trials = tune(search, outputs, ["The cat", "a mat"], threads=2)
    assert (best.wer, max(trial.wer for trial in trials) >= 25) == (0, True)
    tuned = search.with_options(lm_weight=best.lm_weight, word_bonus=best.word_bonus)
    assert [s.decode(outputs[0]).text for s in (search, tuned)] == ["the cut", "the cat"]
    with pytest.raises(S2SError, match="without a language model"):
        tune(search_of(), outputs, ["a", "b"])


@pytest.mark.parametrize("block", [7, 1024])
def test_alignment_equals_torchaudios(block, monkeypatch):
    import torch
    from torchaudio.functional import forced_align, merge_tokens

    monkeypatch.setattr(alignment, "BLOCK", block)
    spellings = [b" a", b" b", b" c", b""]
    for seed, (frames, length) in enumerate([(1, 1), (14, 5), (60, 35), (301, 40)]):
        log_probs, tokens = noise(seed, frames, 4), random.Random(seed).choices(range(3), k=length)
        result = align(log_probs, tokens, spellings, 3)
        path, scores = forced_align(torch.tensor(log_probs[None]), torch.tensor([tokens]), blank=3)
        spans = merge_tokens(path[0], scores[0], blank=3)
        assert [word[1:3] for word in result.words] == [(span.start, span.end) for span in spans]
        assert (result.tokens, result.score) == (
            tokens,
            pytest.approx(float(scores.sum()), rel=1e-5),
        )


def test_alignments_that_cannot_be_made(monkeypatch):
    log_probs = said("ab")
    assert align(log_probs, [], LETTERS, 0).score == pytest.approx(log_probs[:, 0].sum())
    assert align(log_probs[:0], [], LETTERS, 0).words == []
    for tokens, message in [([2] * 4, "needs 7 frames"), ([0], "blank"), ([29], "lacks")]:
        with pytest.raises(S2SError, match=message):
            align(log_probs, tokens, LETTERS, 0)
    with pytest.raises(S2SError, match="no probability"):
        align(np.where(log_probs > -1, 0, -np.inf), [4], LETTERS, 0)
    monkeypatch.setattr(alignment, "MAX_CELLS", 11)
    with pytest.raises(S2SError, match="split the audio"):
        align(log_probs, [2, 3], LETTERS, 0)
