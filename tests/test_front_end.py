"""A voice's tokenizer: English as it is said, phonemes, and what cannot be said."""

from pathlib import Path

import pytest

from s2s.errors import S2SError
from s2s.text.english import is_english, spell_out
from s2s.text.front_end import learn_front_end
from s2s.text.tokenizer import Tokenizer

ENGLISH = [
    "The quick brown fox jumps over the lazy dog, and she thinks that it is nine.",
    "Which of you had the pleasure of showing them how to join a good church?",
]
GERMAN = ["Der Hund und die Katze spielen im Schnee.", "Was will er mit zwölf Äpfeln?"]


@pytest.fixture(scope="module")
def phonemes():
    return learn_front_end(ENGLISH)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("9", "nine"),
        ("the 21st", "the twenty first"),
        ("$3.50 or $0.05", "three dollars fifty cents or five cents"),
        ("of £1200", "of one thousand two hundred pounds"),
        ("1000 men", "one thousand men"),
        ("45% of 5 kg", "forty five percent of five kilograms"),
        ("in 1905", "in nineteen oh five"),
        ("the 1960s", "the nineteen sixties"),
        ("the May 7 issue", "the may seventh issue"),
        ("at 12:30 p.m.", "at twelve thirty pm."),
        ("Dr. Li of St. John St.", "doctor li of saint john street."),
        ("Mrs. Li, No. 5, etc.", "missus li, number five, et cetera."),
        ("Henry VIII in World War II", "henry the eighth in world war two"),
        ("No. I had 2.", "no. i had two."),
    ],
)
def test_english_is_spelt_out(written, said):
    assert spell_out(written).lower() == said


def test_english_is_told_from_its_neighbours():
    assert is_english(ENGLISH)
    assert is_english(["ONE", "SEVEN", "ZERO", "NINE"])
    assert not is_english(GERMAN)
    assert not is_english(["Of hij het had of niet, dat was de vraag."])
    assert not is_english(["To jest to, co to było."])


def test_phonemes_keep_gaps_and_punctuation_and_travel(phonemes):
    phonemes.save(Path())
    loaded = Tokenizer.load(Path())
    assert loaded.digest == phonemes.digest
    assert loaded.decode(loaded.encode(["9, dog?"])) == ["nˈaɪn, dˈɑːɡ?"]
    assert loaded.encode(["IT IS NINE"]) == loaded.encode(["it is nine"])


def test_any_word_gets_sounds_that_the_voice_has(phonemes):
    assert phonemes.decode(phonemes.encode(["Blick; snog!"])) == ["blˈɪk, snˈɑːɡ."]
    assert phonemes.unknown_characters("Zyxqul's blorfing café") == []


def test_what_cannot_be_said_is_reported_and_left_out(phonemes):
    assert phonemes.unknown_characters("dog 雨 😀 \0 да") == ["雨", "😀", "\0", "д", "а"]
    assert phonemes.encode(["dog 雨", "雨", "...", ""]) == [phonemes.encode(["dog"])[0], [], [], []]
    assert "f" in learn_front_end(["nine"], language="en").unknown_characters("five")


def test_no_text_is_too_long_for_the_phonemiser(phonemes):
    one = len(phonemes.encode(["dog"])[0])
    assert len(phonemes.encode(["dog " * 1000])[0]) == 1000 * (one + 1) - 1
    assert min(map(len, phonemes.encode(["a." * 2000, "A. " * 2000, "x" * 2000]))) >= 2000


def test_another_language_is_never_read_as_english():
    characters = learn_front_end(GERMAN)
    assert characters.decode(characters.encode(["Dr. Äpfel 9"])) == ["dr. äpfel "]
    assert characters.unknown_characters("Dr. Äpfel 9") == ["9"]
    german = learn_front_end(GERMAN, "phoneme", "de")
    assert german.encode(["12"]) == german.encode(["zwölf"]) != [[]]
    with pytest.raises(S2SError, match="name its --language"):
        learn_front_end(GERMAN, "phoneme")
    with pytest.raises(S2SError, match="no phonemes are known for 'zzz'"):
        learn_front_end(GERMAN, "phoneme", "zzz")


def test_english_characters_are_normalised_too():
    characters = learn_front_end(ENGLISH, "char")
    assert characters.decode(characters.encode(["Café no. 9"])) == ["cafe number nine"]
