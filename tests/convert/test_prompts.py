"""T5's prompts in decoding, wherever they come from."""

import pytest

import s2s

GERMAN = "translate English to German: "


@pytest.fixture
def model(tiny, edit):
    folder = tiny("t5")
    tasks = {
        "translation_en_to_de": GERMAN,
        "translation_en_to_fr": "in French: ",
        "gist": "gist: ",
    }
    edit(folder / "config.json", task_specific_params={k: {"prefix": v} for k, v in tasks.items()})
    return s2s.load(folder, precision="fp32")


def parts(model, line, language="", **options):
    [found] = model.decoder(options)._reader.read([line], [language], [""])
    return found


@pytest.mark.parametrize(
    ("line", "language", "prefix", "seen"),
    [
        ("a dog", "de", None, GERMAN + "a dog"),
        ("a dog", "fr", GERMAN, GERMAN + "a dog"),
        (GERMAN + "a dog", "", GERMAN, GERMAN + "a dog"),
        (GERMAN + "a dog", "fr", None, GERMAN + "a dog"),
        ("Gist: a dog", "de", None, "Gist: a dog"),
        ("gist: a dog", "", GERMAN, GERMAN + "gist: a dog"),
        ("a dog", "", None, "a dog"),
    ],
)
def test_a_line_gets_one_prompt(model, line, language, prefix, seen):
    [part] = parts(model, line, language, prefix=prefix)
    assert [part.source] == model.task.tokenizer.encode_source([seen])


def test_a_paragraph_is_split_to_translate_and_not_to_summarise(model):
    sentences = ["The dog runs in the park."] * 30
    paragraph, [each] = " ".join(sentences), parts(model, sentences[0], "de")
    for asked in ([paragraph, "de"], [GERMAN + paragraph]):
        assert [part.source for part in parts(model, *asked)] == [each.source] * 30
    assert len(parts(model, paragraph, prefix=GERMAN)) == 30
    assert len(parts(model, paragraph, prefix=GERMAN, whole=True)) == 1
    assert len(parts(model, "gist: " + paragraph, "de")) == 1


def test_the_prompt_chooses_the_glossarys_language_and_holds_no_terms(model, tmp_path):
    (tmp_path / "terms.tsv").write_text(
        "en\tde\tfr\ndog\tKöter\tclebs\nGerman\tdeutsch\tallemand\n"
    )
    [part] = parts(model, GERMAN + "a dog", glossary="terms.tsv")
    assert [term.target for term in part.terms] == ["Köter"]
    with pytest.raises(s2s.S2SError, match="--target-lang"):
        model.decode("a dog", glossary="terms.tsv")
