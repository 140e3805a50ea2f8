import random
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from s2s.errors import S2SError
from s2s.text.tokenizer import Tokenizer
from s2s.text.vocabulary import train_tokenizer

TYPES = ["bpe", "unigram", "char", "word"]
LITERALS = [
    "<pad>",
    "</s>",
    "<s>",
    "<unk>",
    "<2de>",
    "<0x41>",
    "\u2581",
    "\ufdd0",
    "\ufdd1",
    "\u2585",
]
FRAGMENTS = [*LITERALS, "the", "dog", "a,b", '"', " ", " ", "  ", "\t", "\n", "\r", "\0", "猫", "é"]
TEXTS = ["".join(random.Random(seed).choices(FRAGMENTS, k=12)) for seed in range(300)]


@pytest.fixture(scope="module", params=TYPES)
def tokenizer(request):
    """Trained on the very text that could be mistaken for its reserved pieces."""
    return train_tokenizer(TEXTS, request.param, 600, ["de", "fr"])


@settings(deadline=None, database=None, max_examples=150)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join))
@example("")
@example(" ")
@example("\ufeff …，² 👩‍💻 \ufffd हिंदी ")
def test_any_text_survives_and_none_becomes_a_reserved_id(tokenizer, text):
    (ids,) = tokenizer.encode_target([text])
    assert tokenizer.decode([ids]) == [text]
    assert ids[-1] == tokenizer.eos_id
    assert not {*tokenizer.never_output, tokenizer.eos_id} & set(ids[:-1])
    assert max(ids) < tokenizer.vocab_size <= 600


def test_whatever_a_model_emits_decodes(tokenizer):
    every = list(range(tokenizer.vocab_size))
    for text in tokenizer.decode([every, [], *([id_] for id_ in every)]):
        text.encode()
    assert tokenizer.decode([]) == tokenizer.encode_target([]) == tokenizer.encode_source([]) == []


def test_tags(tokenizer):
    german, french = tokenizer.encode_source(["the dog"] * 2, ["de", "fr"])
    assert german[1:] == french[1:] == tokenizer.encode_target(["the dog"])[0]
    assert len({german[0], french[0], tokenizer.bos_id} & set(tokenizer.never_output)) == 3
    assert tokenizer.decode([german]) == ["the dog"]
    with pytest.raises(S2SError, match=r"\(de, fr\); name one with --target-lang"):
        tokenizer.encode_source(["the dog"])
    with pytest.raises(S2SError, match="unknown target language 'es'"):
        tokenizer.encode_source(["the dog"], ["es"])


def test_saving_keeps_everything(tokenizer):
    tokenizer.save(Path("model"))
    loaded = Tokenizer.load(Path("model"))
    assert (loaded.digest, loaded.languages) == (tokenizer.digest, ["de", "fr"])
    assert loaded.encode_target(TEXTS) == tokenizer.encode_target(TEXTS)
    for damage in (b"not a model", b""):
        Path("model/tokenizer/sentencepiece.model").write_bytes(damage)
        with pytest.raises(S2SError, match="damaged"):
            Tokenizer.load(Path("model"))


def test_tokenizers_of_one_size_have_different_digests():
    first, second = (train_tokenizer([text], "char") for text in ("abc", "xyz"))
    assert first.vocab_size == second.vocab_size and first.digest != second.digest
    assert first.encode_source(["a"], ["ignored"]) == first.encode_target(["a"])


def test_words_are_whole_or_spelt_out():
    tokenizer = train_tokenizer(["he", "HH AH0 L OW1"] * 5 + ["hello"], "word")
    lengths = [len(ids) - 1 for ids in tokenizer.encode_target(["HH AH0 L OW1", "he", "hello"])]
    assert lengths == [4, 1, len(" hello")]


def test_a_word_that_opens_the_alphabet_leaves_its_characters_their_pieces():
    tokenizer = train_tokenizer(["a cat", "a hat"] * 9 + ["at", "ha", "aha"], "word")
    [ids] = tokenizer.encode_target(["a tac hac"])
    assert tokenizer.decode([ids]) == ["a tac hac"] and len(ids) - 1 == 1 + len(" tac hac")


def test_a_very_long_word_is_learnt_from():
    text = "".join(random.Random(0).choices("ACGT", k=100_000))
    assert len(train_tokenizer([text], "bpe", 400).encode_target([text])[0]) < len(text) / 2


@pytest.mark.parametrize("type", ["char", "word", "bpe"])
def test_only_a_vocabulary_without_bytes_loses_characters(type):
    for with_bytes in (True, False):
        tokenizer = train_tokenizer(["the cat", "the hat"] * 9, type, with_bytes=with_bytes)
        assert tokenizer.unknown_characters("a 7", source=False) == ["7"] * (not with_bytes)
