from pathlib import Path

import pytest

from s2s.corpora.languages import parse_directions
from s2s.corpora.pairing import check_order, pair_files
from s2s.errors import S2SError
from s2s.store.inputs import InputFile


def pair(names, langs=None):
    files = [InputFile(name, Path(name), "") for name in names.split()]
    pairings = pair_files(files, parse_directions(langs))
    check_order(pairings)
    return ", ".join(
        f"{it.source.name} {it.target.name} {'-'.join(it.direction)}" for it in pairings
    )


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        ("train.de.gz train.en.xz", "de-en"),
        ("europarl.de-en.en europarl.de-en.de", "en-de"),
        ("train_en.txt train_ja.txt", "en-ja"),
        ("en.txt fr.txt", "en-fr"),
        ("en_train.txt fr_train.txt", "en-fr"),
        ("en/train.txt de/train.txt", "en-de"),
        ("train.de.shuf train.en.shuf", "de-en"),
        ("my_corpus_de_1.txt my_corpus_en_1.txt", "de-en"),
        ("a.de-en.en.bpe32k a.de-en.de.bpe32k", "en-de"),
        ("en/no_punct.txt de/no_punct.txt", "en-de"),
        ("a.pt-br a.zh-tw", "pt_BR-zh_TW"),
        ("a.en-de.src a.en-de.tgt", "-"),
        ("english.txt german.txt", "en-de"),
        ("a.eng a.deu", "en-de"),
        ("a.en a.pt-BR", "en-pt_BR"),
        ("dev.eng_Latn dev.ace_Arab", "en_Latn-ace_Arab"),
        ("test.en test.lc.norm.tok.de", "en-de"),
        ("wmt.en-de.src.en wmt.en-de.ref.A.de", "en-de"),
        ("source.en target.en", "en-en"),
        ("src-train.txt tgt-train.txt", "-"),
        ("mt/train.src mt/train.tgt", "-"),
        ("my_questions.txt my_answers.txt", "-"),
        ("train.from train.to", "-"),
        ("digits.txt digits.txt", "-"),
        ("/dev/fd/63 /dev/fd/62", "-"),
    ],
)
def test_names_give_the_direction(names, direction):
    assert pair(names) == f"{names} {direction}"


@pytest.mark.parametrize(
    ("names", "langs", "settled"),
    [
        ("a.en b.en a.de b.de", "en-de", "a.en a.de en-de, b.en b.de en-de"),
        ("a.en b.de b.en a.de", "en-de", "a.en a.de en-de, b.en b.de en-de"),
        ("x/a.en y/a.de y/a.en x/a.de", "de-en", "y/a.de y/a.en de-en, x/a.de x/a.en de-en"),
        ("a.src b.src a.tgt b.tgt", "en-de", "a.src a.tgt en-de, b.src b.tgt en-de"),
        ("a.x b.x a.y b.y", "x-y", "a.x a.y x-y, b.x b.y x-y"),
        ("a.old a.new b.new b.old", "old-new", "a.old a.new old-new, b.old b.new old-new"),
        ("a.tgt a.src", "en-de", "a.src a.tgt en-de"),
        ("train.de val.en", "en-de", "val.en train.de en-de"),
        ("noisy.en clean.en", "en-en", "noisy.en clean.en en-en"),
        ("a.de a.en a.fr", "en-de,en-fr", "a.en a.de en-de, a.en a.fr en-fr"),
        ("a.cs a.de a.en a.fr", "en-cs de-fr", "a.en a.cs en-cs, a.de a.fr de-fr"),
    ],
)
def test_doubt_is_refused_and_langs_settles_it(names, langs, settled):
    with pytest.raises(S2SError):
        pair(names)
    assert pair(names, langs) == settled


@pytest.mark.parametrize("form", ["train.{}.shuf", "train_{}_1.txt", "a.de-en.{}.atok"])
def test_langs_finds_a_language_inside_a_name(form):
    english, german = form.format("en"), form.format("de")
    assert pair(f"{german} {english}", "en-de") == f"{english} {german} en-de"


@pytest.mark.parametrize("form", ["a.en-{0}.src a.en-{0}.tgt", "a.en-{0}.in a.en-{0}.out"])
def test_a_direction_inside_a_name_is_not_its_language(form):
    german, french = form.format("de"), form.format("fr")
    assert pair(f"{german} {french}") == f"{german} -, {french} -"


def test_one_source_with_several_targets():
    assert pair("a.en a.de a.en a.fr") == "a.en a.de en-de, a.en a.fr en-fr"


@pytest.mark.parametrize(
    ("names", "langs", "message"),
    [
        ("a.en a.fr", "en-de", "named as en and fr"),
        ("a.de a.en a.fr", "en-de", "a.fr: has no partner"),
        ("a.en b.en c.de d.de", "en-de", "named as en and en"),
        ("one.txt two.txt", "en-de en-fr", "could be any"),
    ],
)
def test_what_langs_cannot_settle(names, langs, message):
    with pytest.raises(S2SError, match=message):
        pair(names, langs)
