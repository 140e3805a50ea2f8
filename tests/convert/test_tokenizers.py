"""Imported tokenizers, on tiny vocabularies."""

import logging

import pytest
import transformers

import s2s
from s2s import S2SError
from s2s.text.tokenizer import Tokenizer


def imported(folder):
    return Tokenizer.load(s2s.convert(folder).path)


@pytest.mark.parametrize("name", ["t5", "bart", "marian", "gpt2"])
def test_ids_and_text_equal_those_of_transformers(name, tiny, texts):
    folder = tiny(name)
    ours, theirs = imported(folder), transformers.AutoTokenizer.from_pretrained(folder)
    texts = [*texts, "  two  dogs\tplay . ", "ｄｏｇ 雪 🙂", "a<mask> and <extra_id_3> dog"]
    assert ours.encode_source(texts) == theirs(texts).input_ids
    targets = theirs(text_target=texts).input_ids
    assert ours.encode_target(texts) == [ids + [ours.eos_id] * (name == "gpt2") for ids in targets]
    assert ours.decode(targets) == theirs.batch_decode(targets, skip_special_tokens=True)
    assert len(set(ours.vocabulary())) == ours.vocab_size


@pytest.mark.parametrize("keep_json", [True, False])
@pytest.mark.parametrize("name", ["t5", "bart"])
def test_tokens_added_for_fine_tuning(name, keep_json, tiny, edit):
    folder = tiny(name)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    theirs.add_tokens(["<sep>"], special_tokens=True)
    theirs.add_tokens(["snowdog"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.resize_token_embeddings(320, mean_resizing=False)
    model.save_pretrained(folder)
    if keep_json:
        theirs.save_pretrained(folder)
    else:
        added = {t: theirs.convert_tokens_to_ids(t) for t in ("<sep>", "snowdog")}
        edit(folder / "added_tokens.json", **added)
        edit(folder / "tokenizer_config.json", additional_special_tokens=["<sep>"])
    ours, text = imported(folder), "a dog <sep> the snowdog runs"
    [ids] = ours.encode_source([text])
    assert ids == theirs(text).input_ids
    assert ours.decode([ids]) == [theirs.decode(ids, skip_special_tokens=True)]
    assert ours.never_output == list(range(len(theirs), 320))


@pytest.mark.parametrize("name", ["t5", "bart", "marian", "gpt2"])
def test_text_never_becomes_a_control_id(name, tiny):
    folder = tiny(name)
    ours, theirs = imported(folder), transformers.AutoTokenizer.from_pretrained(folder)
    controls = {theirs.bos_token_id, theirs.eos_token_id, theirs.pad_token_id}
    [ids] = ours.encode_target(["<s> a </s> dog</s><pad> <|endoftext|>"])
    assert not controls & set(ids[len(ours.opening) : -1])
    if name != "marian":  # Its tiny target side lacks these letters.
        assert ours.decode(ours.encode_target(["a </s> <pad> <unk>"])) == ["a </s> <pad> <unk>"]


def test_a_prompt_asks_for_a_language_once(tiny):
    tokenizer, prompt = imported(tiny("t5")), "translate English to German: "
    bare, prompted = tokenizer.encode_source(["a dog", prompt + "a dog"])
    assert tokenizer.encode_source(["a dog"] * 3, ["de", "de-CH", "es"]) == [prompted] * 2 + [bare]
    assert tokenizer.encode_source([prompt + "a dog"], ["de"]) == [prompted]


def test_a_tag_is_typed_or_chosen(tiny, texts):
    model = s2s.load(tiny("marian_tagged"), precision="fp32")
    encode = model.task.tokenizer.encode_source
    assert encode(["a dog"], ["nl"]) == encode([">>nld<< a dog"]) != encode(["a dog"], ["deu"])
    with pytest.raises(S2SError, match="--target-lang"):
        model.decode("a dog")
    with pytest.raises(S2SError, match="unknown target language 'fra'"):
        model.decode(">>fra<< a dog")
    long = " ".join(texts[:6])
    whole = model.search(f">>nld<< {long}", max_length=4)
    assert whole.split
    assert whole.text == model.decode(long, target_lang="nl", max_length=4)


def test_characters_with_no_piece_are_reported(tiny, tmp_path, caplog):
    folder = tiny("t5")
    (tmp_path / "test.tsv").write_text("a 雪 dog\tthe 雪\na dog\ttwo Ω\na cat\ta man\n")
    dataset = s2s.prepare("translate", test="test.tsv", langs="fr-de")
    counts = s2s.tokenize(dataset, like=folder).manifest.details["splits"]["test"]
    assert (counts["rows_with_unk"], counts["unknown_characters"]) == (2, ["雪", "Ω"])
    assert "2 rows hold characters" in caplog.text
    assert "needs fine-tuning to translate from fr" in caplog.text

    caplog.clear()
    model = s2s.load(folder, precision="fp32")
    with caplog.at_level(logging.WARNING):
        model.decode(["a 雪", "a Ω"], max_length=2)
        model.decode("a 雨", max_length=2)
    assert caplog.text.count("cannot read") == caplog.text.count("cannot read '雪'") == 1
