"""Estimation, queries and ARPA files, against plain Python and KenLM's reader."""

import gzip
import math
import random
import tarfile
import tracemalloc
from collections import Counter as Tally
from collections import defaultdict
from pathlib import Path

import numba
import numpy as np
import pytest
from kenlm_peer import kenlm_scores

from s2s import S2SError
from s2s.search.ngram import estimate as estimation
from s2s.search.ngram import fields, grams
from s2s.search.ngram.arpa import Arpa, read_arpa
from s2s.search.ngram.estimate import Counter, estimate
from s2s.search.ngram.model import NgramModel
from s2s.search.ngram.table import advance
from s2s.search.ngram.writer import write_arpa

UNK, BOS, EOS = range(3)
LN_10 = math.log(10)

SMALL = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=2

\\1-grams:
-1\t<unk>
-99\t<s>\t-0.5
-0.7\t</s>
-0.5\tä\t-0.25
-0.6\tb\t-0.125

\\2-grams:
-0.3\t<s> ä\t-0.1
-0.2\tä b\t-0.4
-0.4\tb </s>

\\3-grams:
-0.05\t<s> ä b
-0.15\tä b ä

\\end\\
"""


def sentences(count, words, seed=0):
    """Zipf's law over the words, and a habit of following each by the next."""
    draw, weights, rows = random.Random(seed), [1 / (i + 1) for i in range(words)], []
    for _ in range(count):
        row = draw.choices(range(words), weights, k=draw.randint(0, 9))
        for i in range(1, len(row)):
            row[i] = (row[i - 1] + 1) % words if draw.random() < 0.4 else row[i]
        rows.append([word + 3 for word in row] + [EOS])
    return rows


def counted(rows, order):
    counter = Counter(order, BOS)
    for part in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
        tokens = np.array([token for row in part for token in row], int)
        counter.add(tokens, np.array([len(row) for row in part], int))
    return counter


def trained(rows, order, size, prune=(0,)):
    return NgramModel.build(estimate(counted(rows, order).drain(size), [BOS], prune).orders)


def scores(model, row, bos=BOS):
    return model.walk([model.after([bos])], row, [0, len(row)])[0]


def kneser_ney(rows, order, size, prune):
    """The textbook recursion, as a function of a history and a word."""
    raw = Tally(
        tuple(line[i : i + n])
        for line in ([BOS, *row] for row in rows)
        for n in range(1, order + 1)
        for i in range(n == 1, len(line) - n + 1)
    )
    preceded = Tally(gram[1:] for gram in raw)
    following, having = defaultdict(dict), Tally()
    for gram, count in raw.items():
        count = count if len(gram) == order or gram[0] == BOS else preceded[gram]
        following[gram[:-1]][gram[-1]] = count
        having[len(gram), count] += 1

    def discounts(n):
        n1, n2, n3, n4 = (having[n, count] for count in (1, 2, 3, 4))
        if n1 and n2 and n3:
            y = n1 / (n1 + 2 * n2)
            found = 1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3
            if min(found) > 0:
                return found
        return 0.5, 1, 1.5

    def probability(history, word):
        lower = probability(history[1:], word) if history else 1 / (size - 1)
        counts, n = following[history], len(history) + 1
        own = {
            w: (count - discounts(n)[min(count, 3) - 1]) / sum(counts.values())
            for w, count in counts.items()
            if raw[*history, w] > prune[min(n, len(prune)) - 1]
        }
        return own.get(word, 0) + (1 - sum(own.values())) * lower

    return probability


def read(text, name="model.arpa"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_arpa(name)


def line_scores(arpa, text):
    ids = {word: id_ for id_, word in enumerate(arpa.words)}
    row = [ids.get(word, ids["<unk>"]) for word in [*text.split(), "</s>"]]
    return scores(NgramModel.build(arpa.orders), row, ids["<s>"]) / LN_10


@pytest.mark.parametrize(
    ("count", "words", "order", "prune"),
    [
        (400, 150, 4, (0,)),
        (400, 150, 4, (0, 0, 1)),
        (400, 150, 3, (0, 1, 2)),
        (300, 150, 1, (0,)),
        (200, 3, 7, (0,)),
        (2, 5, 12, (0,)),
        (50, 20, 3, (0, 999)),
    ],
)
def test_it_is_kneser_ney(count, words, order, prune, monkeypatch):
    monkeypatch.setattr(estimation, "_BLOCK_TOKENS", 37)
    rows, size = sentences(count, words), words + 4
    model, reference = trained(rows, order, size, prune), kneser_ney(rows, order, size, prune)
    for row in [*rows[:5], *sentences(8, words + 1, seed=1), [UNK, 3, EOS]]:
        line = [BOS, *row]
        histories = [tuple(line[max(0, i - order + 1) : i]) for i in range(1, len(line))]
        expected = [math.log(reference(*pair)) for pair in zip(histories, row, strict=True)]
        assert scores(model, row) == pytest.approx(expected, abs=1e-5)
        table = model.distributions([model.after(line[:i]) for i in range(1, len(line))])
        assert table[range(len(row)), row] == pytest.approx(expected, abs=1e-5)
        assert np.exp(table).sum(1) == pytest.approx(1, abs=1e-5)


def test_guessed_discounts_are_said(caplog):
    trained(sentences(3000, 3000), 2, 3003)
    assert not caplog.text
    trained(sentences(50, 100) * 2, 2, 103)
    assert "2 to estimate discounts" in caplog.text
    with pytest.raises(S2SError, match="no text"):
        trained([], 3, 5)


def test_memory_follows_the_distinct_ngrams(monkeypatch):
    counter = counted(rows := sentences(500, 100), 4)
    tokens, lengths = np.concatenate(rows), np.array([len(row) for row in rows])
    counter.add(tokens, lengths)
    tracemalloc.start()
    for _ in range(100):
        counter.add(tokens, lengths)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100 * len(tokens)  # Under a byte for each token that was added.
    monkeypatch.setattr(grams, "MAX_NGRAMS", 1000)
    with pytest.raises(S2SError, match="over the limit of 1,000; lower model"):
        counted(rows, 4)


def test_a_kernel_can_query_it():
    @numba.njit
    def total(table, state, words):
        log_prob = 0.0
        for word in words:
            gain, state = advance(table, state, word)
            log_prob += gain
        return log_prob

    model = NgramModel.build(read(SMALL).orders)
    found = total(model.table, model.after([BOS]), np.array([3, 4, EOS], np.int32))
    assert found / LN_10 == pytest.approx(-0.3 - 0.05 - 0.4 - 0.4)
    assert model.after([BOS, 3, 4]) == model.after([4, 4, 3, 4]) != model.after([4])
    with pytest.raises(ValueError, match="outside the vocabulary"):
        model.after([5])


def test_a_damaged_table_is_refused_or_stays_in_bounds():
    path, draw, refused = Path("model.safetensors"), random.Random(0), 0
    model = trained(rows := sentences(30, 12), 3, 15)
    model.save(path)
    assert np.array_equal(NgramModel.load(path, 15).table, model.table)
    with pytest.raises(S2SError, match="another vocabulary"):
        NgramModel.load(path, 16)
    for _ in range(300):
        table = model.table.copy()
        value = draw.choice([-(2**31), 2**31 - 1, -1, draw.randint(-20, len(table))])
        table[draw.randrange(len(table)), draw.choice([0, 2])] = value
        NgramModel(table, model.bounds).save(path)
        try:
            assert np.isfinite(scores(NgramModel.load(path, 15), np.concatenate(rows))).all()
        except S2SError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize("prune", [(0,), (0, 0, 1)])
def test_kenlm_reads_what_is_written(prune, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_BYTES", 1000)
    words = ["<unk>", "<s>", "</s>", *(f"wö{i}" for i in range(150))]
    model = trained(rows := sentences(400, 150), 5, len(words), prune)
    write_arpa(path := Path("model.arpa"), Arpa(words, model.grams()))
    rows = rows[:20] + sentences(50, 150, seed=1)
    lines = [" ".join(words[word] for word in row[:-1]) for row in rows]
    again = NgramModel.build(read_arpa(path).orders)
    assert again.counts == model.counts
    for row, expected in zip(rows, kenlm_scores(path, lines), strict=True):
        assert scores(model, row) / LN_10 == pytest.approx(expected, abs=1e-5)
        assert np.array_equal(scores(again, row), scores(model, row))


def backing_off(text):
    """ARPA's definition, as a function of an n-gram, and the n-grams that the text lists."""
    weights, n = {}, 0
    for line in text.rpartition("\\data\\")[2].splitlines():
        if line.startswith("\\"):
            n += 1
        elif n and (parts := line.split()):
            gram = tuple(word.replace("<UNK>", "<unk>") for word in parts[1 : n + 1])
            weights[gram] = float(parts[0]), float([*parts, 0][n + 1])

    def log10(gram):
        gram = gram[-(n - 1) :]
        if gram in weights or len(gram) == 1:
            return weights.get(gram, [-100])[0]
        return weights.get(gram[:-1], (0, 0))[1] + log10(gram[1:])

    return log10, list(weights)


@pytest.mark.parametrize("name", ["kenlm_test.arpa", "turtle.lm", "100.lm.gz", "an4.lm"])
@pytest.mark.parametrize("thinned", [False, True])
def test_files_from_other_toolkits(data, name, thinned):
    if name == "an4.lm":
        with tarfile.open(next((data / "an4").glob("*.tar*"))) as archive:
            content = archive.extractfile("an4/etc/an4.lm").read()
    else:
        content = (data / "formats" / "arpa" / name).read_bytes()
    text, draw = (gzip.decompress(content) if "gz" in name else content).decode(), random.Random(0)
    if thinned:  # Half the 2-grams go, and longer n-grams lose their contexts and suffixes.
        head, heading, rest = text.rpartition("\\2-grams:\n")
        pairs = [line for line in rest.partition("\n\\")[0].split("\n") if line.strip()]
        head = head.replace(f"ngram 2={len(pairs)}", f"ngram 2={len(pairs[::2])}")
        body = "\n".join(pairs[::2]) + "".join(rest.partition("\n\\")[1:])
        content = text = head + heading + body if heading else text
    arpa = read(content, "thinned.arpa" if thinned else name)
    write_arpa(written := Path("out.arpa"), Arpa(arpa.words, NgramModel.build(arpa.orders).grams()))
    log10, listed = backing_off(text)
    runs = [
        [w for gram in draw.sample(listed, 6) for w in gram if "s>" not in w] for _ in range(40)
    ]
    lines = [" ".join(run) for run in runs]
    for run, line in zip(runs, lines, strict=True):
        whole = ("<s>", *run, "</s>")
        expected = [log10(whole[:end]) for end in range(2, len(whole) + 1)]
        assert line_scores(arpa, line) == pytest.approx(expected, abs=1e-4)
    if len(arpa.orders) > 1:  # KenLM reads no lower order.
        for line, expected in zip(lines, kenlm_scores(written, lines), strict=True):
            assert line_scores(arpa, line) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        SMALL,
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        SMALL.replace("\t", "   ").replace("\n", " \n "),
        SMALL.replace("\n\n", "\n").rstrip(),
        SMALL.replace("\n", "\n\n").replace("=", " =  "),
        SMALL.replace("<unk>", "<UNK>").replace("-99", "-inf").replace("-0.05", "-5E-2"),
        SMALL.replace("ä b ä", "ä b ä\t-3"),
        b"Caf\xe9\nsee \\data\\ below\nngram 1=9\n\\1-grams:\n" + SMALL.encode() + b"Goodbye",
    ],
    ids=range(8),
)
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_spellings_of_one_file(text, block, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_BYTES", block)
    expected = [-0.3, -0.05, -0.15, -0.25 - 1, -0.6, -0.4]
    assert line_scores(read(text), "ä b ä zebra b") == pytest.approx(expected)


def test_a_missing_unk_is_scored_as_kenlm_does():
    text = SMALL.replace("ä b ä", "ä b </s>")  # So small a table has no room for a missing suffix.
    arpa = read(text.replace("-1\t<unk>\n", "").replace("1=5", "1=4"))
    [expected] = kenlm_scores("model.arpa", ["ä zebra"])
    assert line_scores(arpa, "ä zebra") == pytest.approx(expected) == [-0.3, -100.35, -0.7]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", "model.arpa: not an ARPA file"),
        ("ngram 2=3", "ngram 3=3", ":3: expected `ngram 2=COUNT`"),
        ("ngram 2=3", "ngram 2=4", ":18: there are 3 2-grams where the header says 4"),
        ("ngram 2=3", "ngram 2=1", ":15: there are more 2-grams than the header's 1"),
        ("ngram 2=3", "ngram 2=99999999999", "over the limit"),
        ("ngram 3=2\n", "", r":17: expected \\end\\"),
        ("\\2-grams:", "\\3-grams:", r":13: expected \\2-grams:"),
        ("-0.2\tä b", "-0,2\tä b", ":15: '-0,2' is not a log-probability"),
        ("-0.2\tä b", "0.2\tä b", ":15: a log-probability must be 0 or less"),
        ("-0.2\tä b", "nan\tä b", ":15: a log-probability must be 0 or less"),
        ("-0.4\tb </s>", "-0.4\tb", ":16: expected a log-probability, 2 words"),
        ("-0.4\tb </s>", "-0.4\tb b </s>", ":16: '</s>' is not a back-off"),
        ("-0.4\tb </s>", "-0.4\tb c", ":16: 'c' is not among the 1-grams"),
        ("-0.4\tb </s>", "-0.4\tä b", ":16: this 2-gram comes twice"),
        ("-0.6\tb", "-0.6\tä", ":11: this 1-gram comes twice"),
        ("</s>", "</S>", "has no 1-gram </s>"),
        ("\n", "\r", "not an ARPA file"),
    ],
)
def test_inconsistent_files_are_refused(old, new, message):
    with pytest.raises(S2SError, match=message):
        read(SMALL.replace(old, new))


def test_other_encodings_and_every_cut_are_refused():
    with pytest.raises(S2SError, match=r":10: .* not valid UTF-8.*iconv"):
        read(SMALL.encode("latin-1"))
    with pytest.raises(S2SError, match="not an ARPA file in UTF-8"):
        read(SMALL.encode("utf-16"))
    for name, whole in (("a.arpa", SMALL.encode()[:-1]), ("a.gz", gzip.compress(SMALL.encode()))):
        for size in range(len(whole)):
            with pytest.raises(S2SError, match=name):
                read(whole[:size], name)
