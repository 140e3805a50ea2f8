import lzma
import math
import random

import jiwer
import numpy as np
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s.errors import S2SError
from s2s.metrics import METRICS, corpus_score, higher_is_better
from s2s.metrics.metric import Settings
from s2s.metrics.scripts import ALPHABETIC, CHINESE, KOREAN, UNSPACED, ScriptCensus


def sentences(seed, count=40):
    rng = random.Random(seed)
    words = ["the", "The", "dog", "runs", "off,", "café", "now."]
    return [" ".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(count)]


HYPOTHESES, FIRST, SECOND, THIRD = map(sentences, range(4))
SACRE = {
    "bleu": sacrebleu.BLEU(),
    "chrf": sacrebleu.CHRF(),
    "chrf++": sacrebleu.CHRF(word_order=2),
    "ter": sacrebleu.TER(),
}


def edit_distance(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i]
        for j, b in enumerate(second, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    return row[-1]


@pytest.mark.parametrize("name", SACRE)
@pytest.mark.parametrize("streams", [[FIRST], [FIRST, SECOND, THIRD]])
def test_scores_and_signatures_are_sacrebleus(name, streams):
    metric = METRICS[name].build(Settings(ALPHABETIC, len(streams)))
    statistics = metric.statistics(HYPOTHESES, list(zip(*streams, strict=True)))
    expected = SACRE[name].corpus_score(HYPOTHESES, streams).score
    assert metric.score(statistics.sum(0)) == pytest.approx(expected, abs=1e-9)
    assert metric.signature == str(SACRE[name].get_signature())


AWKWARD = st.lists(
    st.sampled_from([*"ab1 .,-!?'Σ²中😀\t\n\u00a0", "  ", "&amp;", "<skipped>", "a b "]),
    max_size=12,
).map("".join)


@settings(max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.tuples(AWKWARD, AWKWARD, AWKWARD), min_size=1, max_size=5),
    st.sampled_from(["13a", "13a", "intl", "zh", "char", "none"]),
    st.booleans(),
)
def test_each_rows_statistics_and_score_are_sacrebleus(rows, tokenizer, lowercase):
    hypotheses, *streams = zip(*rows, strict=True)
    for name, peer in [
        ("bleu", sacrebleu.BLEU(tokenize=tokenizer, lowercase=lowercase)),
        ("chrf", sacrebleu.CHRF(lowercase=lowercase)),
        ("chrf++", sacrebleu.CHRF(word_order=2, lowercase=lowercase)),
    ]:
        metric = METRICS[name].build(Settings(ALPHABETIC, 2, tokenizer, lowercase))
        found = metric.statistics(hypotheses, [row[1:] for row in rows])
        expected = peer._extract_corpus_statistics(hypotheses, streams)
        assert found.tolist() == expected
        scores = [peer._compute_score_from_stats(row).score for row in expected]
        assert metric.score(found) == pytest.approx(scores, abs=1e-9)


def test_n_grams_of_more_characters_than_one_integer_holds():
    rng = random.Random(0)
    wanted = ["".join(map(chr, rng.choices(range(0x4E00, 0x9FFF), k=200))) for _ in range(50)]
    given = [text[:90] + text[100:] + text[:20] for text in wanted]
    found = METRICS["chrf"].build(Settings(CHINESE)).statistics(given, list(zip(wanted)))
    assert found.tolist() == sacrebleu.CHRF()._extract_corpus_statistics(given, [wanted])


def test_error_rates_are_jiwers():
    for name, peer in [("wer", jiwer.wer), ("cer", jiwer.cer)]:
        expected = 100 * peer(FIRST, HYPOTHESES)
        assert corpus_score(name, HYPOTHESES, FIRST) == pytest.approx(expected)


@settings(max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.text("abं \t\u00a0\u2028", max_size=10)] * 2), max_size=4))
def test_error_rates_are_edit_distances(pairs):
    hypotheses, references = zip(("a", "a"), *pairs, strict=True)
    for name, units in [("wer", str.split), ("cer", lambda text: " ".join(text.split()))]:
        edits = sum(edit_distance(units(first), units(second)) for first, second in pairs)
        length = sum(len(units(reference)) for reference in references)
        assert corpus_score(name, hypotheses, references) == pytest.approx(100 * edits / length)


def test_ser_counts_rows_with_any_word_error():
    assert corpus_score("ser", ["a  b", "a c", "", "x"], ["a b", "a b", "", ""]) == 50


def test_error_rates_take_the_nearest_reference_in_any_order():
    metric = METRICS["wer"].build(Settings(ALPHABETIC, references=3))
    choices = ["x y z", "a", "a b c"]
    assert metric.statistics(["a b"] * 2, [choices, choices[::-1]]).tolist() == [[0, 1, 0, 3]] * 2


@pytest.mark.parametrize("name", [name for name in METRICS if METRICS[name].reads == "text"])
def test_statistics_are_integers_that_do_not_depend_on_other_rows(name):
    labels = frozenset(FIRST + SECOND + THIRD)
    metric = METRICS[name].build(Settings(ALPHABETIC, references=3, labels=labels))
    references = list(zip(FIRST, SECOND, THIRD, strict=True))
    whole = metric.statistics(HYPOTHESES, references)
    parts = [metric.statistics(HYPOTHESES[start::3], references[start::3]) for start in range(3)]
    assert all((parts[start] == whole[start::3]).all() for start in range(3))
    assert whole.dtype == np.int64


@pytest.mark.parametrize("name", [name for name in METRICS if METRICS[name].reads == "text"])
def test_direction(name):
    perfect, poor = corpus_score(name, FIRST, FIRST), corpus_score(name, HYPOTHESES, FIRST)
    assert perfect == pytest.approx(100 if higher_is_better(name) else 0)
    assert (perfect > poor) == higher_is_better(name)


def test_bad_arguments():
    with pytest.raises(S2SError, match="did you mean 'bleu'"):
        higher_is_better("blue")
    with pytest.raises(S2SError, match="2 hypotheses, but 1 references"):
        corpus_score("bleu", ["a", "b"], ["a"])
    for empty in ([], [" "]):
        with pytest.raises(S2SError, match="undefined"):
            corpus_score("wer", empty, empty)
    assert math.isnan(METRICS["wer"].build(Settings(ALPHABETIC)).score(np.array([0, 0, 3, 0])))


@pytest.mark.parametrize(
    ("reference", "language", "script"),
    [
        ("Zwei Männer stehen am Herd.", None, ALPHABETIC),
        ("Две собаки играют в снегу.", None, ALPHABETIC),
        ("The temple of Kinkaku-ji (金閣寺) is in Kyoto.", None, ALPHABETIC),
        ("我用 Microsoft Windows 10 工作。", None, CHINESE),
        ("约翰・史密斯来了", None, CHINESE),
        ("金閣寺は京都にある。", None, UNSPACED),
        ("私 は 学生 で す 。", "tgt", UNSPACED),
        ("สุนัขสองตัวเล่นในหิมะ", None, UNSPACED),
        ("개 두 마리가 눈에서 논다.", None, KOREAN),
        ("東京都千代田区", "ja", UNSPACED),
        ("OK", "zh-TW", CHINESE),
        ("OK", "kor_Hang", KOREAN),
    ],
)
def test_script(reference, language, script):
    assert ScriptCensus([reference]).script(language) == script


def test_scripts_of_real_corpora(data):
    for pattern, script in [
        ("kyoto_ja_en/dev.ja.xz", UNSPACED),
        ("kyoto_ja_en/dev.en.xz", ALPHABETIC),
        ("small_parallel_enja/dev.ja.xz", UNSPACED),
        ("waimai_10k/*.xz", CHINESE),
    ]:
        text = lzma.decompress(next(data.glob(pattern)).read_bytes()).decode()
        assert ScriptCensus(text.split("\n")[:500]).script() == script, pattern


def test_spaces_in_unspaced_scripts_are_no_errors():
    for name in ("cer", "ter"):
        assert corpus_score(name, ["我 爱 北京"], ["我爱北京"]) == 0
    assert corpus_score("ter", ["我爱南京"], ["我爱北京"]) == 25
    assert corpus_score("cer", ["개두마리"], ["개 두마리"]) == 20
