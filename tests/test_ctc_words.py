"""Language models, lexicons and hotwords as people have them, against a model's labels."""

from pathlib import Path

import pytest
from ctc_cases import LETTERS, Bigrams, said

from s2s.errors import S2SError
from s2s.search.ctc import CtcSearch, read_hotwords, read_lexicon, read_lm

CAPITALS = [spelling.upper() for spelling in LETTERS]


def written(text, encoding="utf-8"):
    Path("list.txt").write_bytes(text.encode(encoding))
    return "list.txt"


@pytest.mark.parametrize("model_case", [str.lower, str.upper])
@pytest.mark.parametrize(
    ("spellings", "text", "rival"),
    [
        (LETTERS, "the cat", "u"),
        (CAPITALS, "THE CAT", "U"),
        (LETTERS + CAPITALS[2:-1], "The cat", "u"),
    ],
)
def test_a_model_in_the_other_case_is_matched(model_case, spellings, text, rival):
    lm = Bigrams(model_case("the cat sat").split())
    result = CtcSearch(spellings, 0, lm=lm.model).decode(said(text, spellings, {5: (rival, 1)}))
    assert (result.text, result.lm) == (text, pytest.approx(lm.log_prob(model_case(text).split())))


def test_byte_pieces_do_not_hide_the_labels_case():
    spellings = [b"", *(bytes([byte]) for byte in range(256)), b" THE"]
    assert CtcSearch(spellings, 0, lm=Bigrams(["the", "cat"]).model).words == ["THE", "CAT"]


def test_letters_keep_their_case_beside_the_bytes_that_spell_them_too():
    spellings = [*LETTERS, *(bytes([byte]) for byte in range(256))]
    search = CtcSearch(spellings, 0, lexicon={"THE": [], "CAT": []}, hotwords={"Cat": None})
    assert search.words == ["the", "cat"]
    with pytest.raises(S2SError, match="cannot spell '66'"):
        CtcSearch(spellings, 0, hotwords={"66": None})


def test_a_real_upper_case_model(data):
    search = CtcSearch(LETTERS, 0, lm=read_lm(data / "formats/arpa/turtle.lm"))
    assert search.decode(said("go forward", doubts={4: ("a", 2)})).text == "go forward"


@pytest.mark.parametrize(
    ("words", "spellings", "message"),
    [
        ("кот сидел на ковре и a", LETTERS, r"spell only \d+% of the language model's text, not '"),
        ("▁the ▁c at s", LETTERS, "over characters or subwords"),
        ("今天 天气 好", [b"", *(c.encode() for c in "今天气好")], "writes no spaces"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(words, spellings, message):
    with pytest.raises(S2SError, match=message):
        CtcSearch(spellings, 0, lm=Bigrams(words.split()).model)


@pytest.mark.parametrize("boundary", ["|", "<space>"])
def test_a_model_of_letters_is_refused(boundary):
    lines = [f"-0.5\t{boundary}", *(f"-1.5\t{word}" for word in ["<s>", "</s>", *"abc"])]
    path = written("\\data\\\nngram 1=6\n\n\\1-grams:\n" + "\n".join(lines) + "\n\n\\end\\\n")
    with pytest.raises(S2SError, match="over characters or subwords"):
        CtcSearch(LETTERS, 0, lm=read_lm(path))


def test_lists_that_do_not_fit(caplog):
    with pytest.raises(S2SError, match="cannot spell '66', in the hotword 'route 66'"):
        CtcSearch(LETTERS, 0, hotwords={"route 66": None})
    with pytest.raises(S2SError, match="spell only 0% of the lexicon, not 'кот'"):
        CtcSearch(LETTERS, 0, lexicon={"кот": []})
    CtcSearch(LETTERS, 0, lexicon={"two": ["to"], "to": []})
    assert "spelt alike, such as 'two' and 'to'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\n",
        '"cat"\t"c a t"\rdog(2)\r',
        "\ufeffcat \r\n\r\n dog",
        "cat\tc a t |\ndog\td o g |\n",
        "cat ▁c at\ndog ▁dog\n",
        "!SIL SIL\n<UNK> SPN\ncat 1.0 c a t\ndog 0.5 d o g\n",
        "<eps> 0\ncat 1\ndog 2\n#0 3\n",
    ],
)
def test_lexicon_files(text):
    assert read_lexicon(written(text)) == {"cat": ["cat"], "dog": ["dog"]}


def test_hotword_files():
    text = "\ufeff# names\r\nnew  york\t8\r\nroute 66\n\nKatrina: -1.5\ns2s:2\nat 10:30\n"
    assert read_hotwords(written(text)) == {
        "new york": 8,
        "route 66": None,
        "Katrina": -1.5,
        "s2s": 2,
        "at 10:30": None,
    }


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_lexicon, "\n", "has no words"),
        (read_lexicon, "a\nny n e w | y o r k |\n", "list.txt:2: 'ny' must be spelt as one word"),
        (read_lexicon, "CAT K AE1 T\nREAD(2) R EH D\n", "list.txt:1: 'K AE1 T' does not spell"),
        (read_lexicon, "cat\nnew york\n", "list.txt:2: 'york' does not spell 'new'"),
        (read_hotwords, "york\t8\t2\n", "expected a phrase and a weight"),
        (read_hotwords, "a\nnew york,8\n", "list.txt:2: cannot tell the phrase from its weight"),
        (read_hotwords, "new york 8.5\n", "cannot tell"),
        (read_hotwords, "new york\thigh\n", "cannot tell"),
        (read_hotwords, "york: 1,5\n", "expected a phrase and a weight"),
        (read_hotwords, "york: 1e9\n", "within ±1000"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(S2SError, match=message):
        read(written(text))
    with pytest.raises(S2SError, match=r"list\.txt:1: not UTF-8"):
        read(written("cat", "utf-16-le"))
