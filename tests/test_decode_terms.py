"""Alignments, glossaries and kept spans."""

import random
import re
from pathlib import Path

import pytest
import torch

import s2s as api
from s2s.stages.glossary import read_glossary
from s2s.tasks.translate.alignment import Traced
from s2s.tasks.translate.glossary import Glossary
from s2s.tasks.translate.spans import Keeper
from s2s.tasks.words import NOWHERE, Spelling


@pytest.fixture(scope="module")
def plain(trained):
    return api.load(trained, precision="fp32")


@pytest.fixture(scope="module")
def model(trained):
    """The digits model with attention that is known: the nth word attends to the nth word."""
    loaded = api.load(trained, precision="fp32")
    tokenizer = loaded.task.tokenizer

    def words(ids):
        starts = tokenizer.decode([ids[: n + 1].tolist() for n in range(len(ids))])
        return torch.tensor([len((text + "x").split()) for text in starts])

    def align(sources, outputs):
        pairs = zip(sources.split(sources.values), outputs.split(outputs.values), strict=True)
        return [(words(output[1:])[:, None] == words(source)).float() for source, output in pairs]

    loaded.task.network.align = align
    return loaded


def test_links_count_the_words_of_the_whole_line(model):
    assert model.search("  3 1 4.", alignments=True).alignment == "0-0 1-1 2-2"
    line = "1 2 3!   4 5 6!\t7 8 9! 0 2 4! 6 8 1!"
    found, expected, done = model.search(line, alignments=True), set(), 0
    for number, part in enumerate(model.decode(re.split(r"(?<=!)\s+", line))):
        expected |= {f"{3 * number + word}-{done + word}" for word in range(3)}
        done += len(part.split())
    assert found.split
    assert expected <= set(found.alignment.split())
    assert model.score("3 1.", "drei eins.", alignments=True).alignment == "0-0 1-1"
    assert model.search("", alignments=True).alignment == ""


def test_a_prefix_and_tags_are_no_words_of_the_model(model):
    links = model.search("3 1 4.", prefix="7 8", alignments=True).alignment.split()
    assert {"0-2", "1-3", "2-4"} <= set(links)
    found = model.search("<p> 3 <b>1</b> 4. x", keep="tags", alignments=True)
    assert found.alignment.startswith("0-0 1-1 2-2 3-3")


def test_tokens_are_found_in_text_that_the_tokenizer_changed(plain):
    tokenizer = plain.task.tokenizer
    [ids] = tokenizer.encode_source(["9: 1 2 é"])
    spelling = Spelling(tokenizer)
    places = dict(zip(spelling.pieces(ids), spelling.places(ids, "1   2 é").tolist(), strict=True))
    assert {piece.strip(): at for piece, at in places.items() if piece.strip()} == {
        "9": NOWHERE,
        ":": NOWHERE,
        "1": 0,
        "2": 4,
        "é": 6,
        "</s>": NOWHERE,
    }


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4}, {"top_k": 1}], ids=str)
def test_a_term_takes_the_place_of_the_models_own_word(model, options):
    glossary = {"1": "uno", "4 5": "forty five", "2": "two"}
    found = model.decode(["3 1 6 1.", "2 4 5 9.", "7 8."], glossary=glossary, **options)
    assert found == ["three uno six uno.", "two forty five nine.", "seven eight."]


def test_every_one_of_the_n_best_has_the_term(plain):
    found = plain.search("3 1 4.", glossary={"1": "nine", "4": "雪"}, n_best=4).n_best
    assert all("nine" in output.text and "雪" in output.text for output in found)


def test_terms_match_whole_words_in_any_case():
    entries = [("ice", "Eis"), ("ice cream", "Glace"), ("US", "USA"), ("us", "uns"), ("C++", "C++")]
    glossary = Glossary([*entries, ("雪", "Schnee"), ("कम", "wenig")])
    text = "ICE  cream, nice ice-cold; US us c++ 大雪だ कमी"
    expected = ["Glace", "Eis", "USA", "uns", "C++", "Schnee"]
    assert [term.target for term in glossary.find(text)] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.tsv", "dog\tHund\nice cream\tEis, kalt\n"),
        ("g.txt", "\ufeffdog \tHund\r\n\r\nice  cream\tEis, kalt\r\nlonely\t\r\n"),
        ("g.csv", 'Source term,Target term,Note\ndog,Hund,\nice cream,"Eis, kalt",sweet\n'),
        ("g.txt", 'dog\tHund\nice cream\t"Eis, kalt"\n'),
        ("g.csv", "Term;Translation\ndog;Hund\nice cream;Eis, kalt\ndog;Hund\n"),
        ("g.csv", "German;French;English\nHund;chien;dog\nEis, kalt;glace;ice cream\n"),
    ],
)
def test_a_glossary_is_read_as_people_save_it(name, text):
    Path(name).write_bytes(text.encode())
    entries = read_glossary(name, [["en", "de"]], "utf-8")
    assert entries == (("dog", "Hund", "de"), ("ice cream", "Eis, kalt", "de"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog\tHund\ndog\tKöter\n", "'dog' is both 'Hund' and 'Köter'"),
        ("dog\ncat\n", "g.tsv:1: .*a glossary has two columns"),
        ("en\tfr\ndog\tchien\n", "no pair of terms in the model's languages"),
    ],
)
def test_a_bad_glossary_is_refused(text, message):
    Path("g.tsv").write_text(text)
    with pytest.raises(api.S2SError, match=message):
        read_glossary("g.tsv", [["en", "de"]], "utf-8")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Hi {name}, {{x}} owes ${a.b} {0:>3}", ["{name}", "{{x}}", "${a.b}", "{0:>3}"]),
        (
            "Got %s, %1$d, %(n).2f, %dkm, %d%% and 50% off",
            ["%s", "%1$d", "%(n).2f", "%dkm", "%d%%"],
        ),
        ("See (https://a.org/b_(c)?d=%s), www.b.de.", ["https://a.org/b_(c)?d=%s", "www.b.de"]),
        ("Mail a.b+c@d.co.uk.", ["a.b+c@d.co.uk"]),
        (
            'Go <a t="1>{x}">on</a> &amp; 1 < 2 > 0<br/>',
            ['<a t="1>{x}">', "</a>", "&amp;", "<br/>"],
        ),
        ("Part AB-12 and file_{n}", ["AB-12", "file_{n}"]),
    ],
)
def test_spans_are_found(line, expected):
    _, spans = Keeper(["all", r"[A-Z]+-\d+"]).hide(Traced.untraced(line))
    assert [span.content.text for span in spans] == expected


def test_spans_go_where_their_words_went(model):
    kept = {"keep": ["tags", "placeholders"]}
    assert model.decode("<p>3 <b>1 4</b> 5</p>.", **kept) == "<p>three <b>one four</b> five</p>."
    assert model.decode("3 %d 4.", **kept) == "three %d four."
    assert model.decode(["<br/>", " {a}: {b} "], **kept) == ["<br/>", "{a}: {b}"]


def test_each_span_comes_once_and_tags_in_order_whatever_the_model_does(plain):
    draw = random.Random(0)
    spans = ["<b>", "</b>", '<i x="A. B">', "<br/>", "{a}", "%s", "%d", "http://a.b/c", "a@b.de"]
    words = [*"0123456789", "7.", "x!", *spans]
    lines = [" ".join(draw.choices(words, k=draw.randint(1, 25))) for _ in range(40)]
    options = {"keep": "all", "glossary": {"3": "drei"}, "alignments": True, "beam": 2}
    for line, found in zip(lines, plain.search(lines, **options), strict=True):
        assert [found.text.count(span) for span in spans] == [line.count(span) for span in spans]
        assert re.findall("<.*?>", found.text) == re.findall("<.*?>", line)
        assert found.text.count("drei") >= line.split().count("3")
        links = [tuple(map(int, link.split("-"))) for link in found.alignment.split()]
        assert all(i < len(line.split()) and j < len(found.text.split()) for i, j in links)
