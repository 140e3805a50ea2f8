"""`s2s decode` and `s2s.load`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import s2s as api
from s2s.ops.cpu.operations import CpuOperations
from s2s.stages import load as load_module
from s2s.store.shards import read_table
from s2s.text.sentences import join_sentences, split_sentences, split_to_fit


@pytest.fixture(scope="module")
def model(trained):
    return api.load(trained)


def test_a_filter_gives_one_line_for_each_line(s2s, trained):
    text = "\ufeff1 2.\r\n\n \n3\r4\u2028 5\x85\f.\n<pad> </s>\n6 7."
    lines = s2s("decode", trained, stdin=text, env={"LC_ALL": "C"}).stdout.split("\n")
    assert lines[:3] == ["one two.", "", ""]
    assert lines[5:] == ["six seven.", ""]


def test_a_filter_answers_at_once_and_leaves_quietly(trained):
    command = [sys.executable, "-m", "s2s", "decode", trained]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        process.stdin.write(b"4 2.\n")
        assert process.stdout.readline() == b"four two.\n"
        process.stdout.close()
        process.stdin.write(b"5 5.\n")
        assert (process.wait(), process.stderr.read()) == (141, b"")


def test_files_and_process_substitutions_as_json_lines(trained):
    Path("a.txt").write_text("1 9.\n")
    command = f"{sys.executable} -m s2s decode {trained} a.txt <(echo 2 8.) --to jsonl"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=True)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["source"], row["output"]) for row in rows] == [
        ("1 9.", "one nine."),
        ("2 8.", "two eight."),
    ]
    assert all(-1 < row["score"] < 0 for row in rows)


def test_bytes_that_are_not_utf8_are_named(s2s, trained):
    done = s2s("decode", trained, stdin=b"1 2.\n\xe9\n", code=2)
    assert "stdin:2" in done.stderr
    assert "--encoding" in done.stderr


def test_a_long_line_is_split_at_sentence_ends_and_nothing_is_lost(model):
    sentences = ["1 2 3.", "4 5 6 7.", "8 9 0."] * 10
    text = " ".join(sentence.replace(".", "!") for sentence in sentences)
    assert model.decode(text) == " ".join(model.decode([s.replace(".", "!") for s in sentences]))


def test_a_line_of_5000_tokens_with_no_sentence_end_is_translated_in_parts(model):
    assert len(model.decode("1 2 " * 2500, beam=1).split()) > 2500


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Li met J. Smith.", '"Why?"', "It cost 3.5 euros!"],
        ["Er kam am 3. Mai an.", "„Geh.“", "Gut.", "»Ja«, sagte sie."],
        ["« Va. »", "Elle part."],
        ["雨だ。", "「本当？」", "はい"],
    ],
)
def test_sentences_split_and_join(sentences):
    assert list(split_sentences(join_sentences(sentences))) == sentences


def test_a_long_sentence_is_cut_between_clauses_then_words_then_anywhere():
    def parts(text):
        return list(split_to_fit(text, lambda part: len(part) <= 12))

    assert parts("one two, three four") == ["one two,", "three four"]
    assert parts("one two three four") == ["one two", "three four"]
    assert parts("x" * 20) == ["x" * 10] * 2


def test_any_batch_size_gives_the_same_text_in_order(trained, digits, monkeypatch):
    model = api.load(trained, precision="fp32")
    sources = [*read_table(digits, "test")["source"].to_pylist(), "", "x y z?"]
    together = model.decode(sources)
    assert [model.decode(source) for source in sources] == together
    monkeypatch.setattr(CpuOperations, "batch_rows", lambda *_: 17)
    monkeypatch.setattr(load_module, "BLOCK_ROWS", 9)
    assert model.decode(sources) == together


def test_a_piped_model_decodes_its_test_split_once(s2s, trained, digits, model):
    path = s2s("decode", stdin=f"{trained}\n").stdout.strip()
    hypotheses = api.decode(trained, split="test")
    assert str(hypotheses) == path
    table, test = read_table(hypotheses, "test"), read_table(digits, "test")
    assert table.select(["id", "source", "target"]) == test.select(["id", "source", "target"])
    assert table["output"].to_pylist() == model.decode(test["source"].to_pylist())


def test_text_decoded_to_an_artifact_can_be_prepared_again(trained):
    Path("mono.txt").write_text("1 2.\n3 4.\n")
    data = api.prepare("translate", test=api.decode(trained, ["mono.txt"]), langs="en-nb")
    assert read_table(data, "test").select(["source", "target"]).to_pylist() == [
        {"source": "one two.", "target": "1 2."},
        {"source": "three four.", "target": "3 4."},
    ]


def test_a_model_outlives_its_data_and_never_uses_a_replacement(digits, toy):
    shutil.copytree(digits, "data")
    api.average(api.train("data", settings=toy, max_steps=2, output="run"), output="model")
    Path("other.tsv").write_text("1.\tone.\n")
    api.tokenize(api.prepare("translate", test="other.tsv"), like="model", output="data")
    with pytest.raises(api.S2SError, match=r"has been replaced.*--data"):
        api.decode("model", split="test")
    expected = api.load("model").decode("1 2.")
    for folder in ("data", "run"):
        shutil.rmtree(folder)
    assert api.load(Path("model").rename("moved")).decode("1 2.") == expected


def test_shards_from_another_tokenizer_of_the_same_size_are_refused(toy):
    datasets = []
    for name, text in [("a", "qx\txq\n"), ("b", "wz\tzw\n")]:
        Path(f"{name}.tsv").write_text(text)
        splits = dict.fromkeys(("train", "valid", "test"), f"{name}.tsv")
        datasets.append(api.tokenize(api.prepare("translate", **splits), type="char"))
    assert len({d.manifest.details["tokenizer"]["vocab_size"] for d in datasets}) == 1
    run = api.train(datasets[0], settings=toy, max_steps=1)
    with pytest.raises(api.S2SError, match="not the model's"):
        api.decode(run, data=datasets[1])


def test_a_multilingual_model_follows_the_target_language(toy):
    words = {"de": ["null", "eins", "zwei", "drei"], "fr": ["zéro", "un", "deux", "trois"]}
    files = []
    for language, names in words.items():
        Path(f"{language}.en").write_text("".join(f"{a} {b}\n" for a in range(4) for b in range(4)))
        Path(f"{language}.{language}").write_text(
            "".join(f"{a} {b}\n" for a in names for b in names)
        )
        files += [f"{language}.en", f"{language}.{language}"]
    data = api.tokenize(api.prepare("translate", train=files, valid=files, test=files))
    run = api.train(data, settings=toy | {"valid_metric": "chrf", "dropout": 0}, max_steps=150)
    last = json.loads((run.path / "log.jsonl").read_text().splitlines()[-1])
    assert (last["valid_chrf/en-de"], last["valid_chrf/en-fr"]) == (100, 100)
    model = api.load(run)
    assert [model.decode("1 3", target_lang=name) for name in words] == ["eins drei", "un trois"]
    french = read_table(api.decode(run, target_lang="fr"), "test")
    assert (len(french), french["output"]) == (16, french["target"])
    for language, message in [(None, "--target-lang"), ("es", "unknown target language")]:
        with pytest.raises(api.S2SError, match=message):
            model.decode("1 3", target_lang=language)
    german = api.tokenize(
        api.prepare("translate", train=files[:2], valid=files[:2], held_out=0), like=run
    )
    assert api.load(api.train(german, model=run, max_steps=1)).decode("1 3", target_lang="fr")
    with pytest.raises(api.S2SError, match="into de only, not fr"):
        api.load(api.train(german, settings=toy, max_steps=1)).decode("1 3", target_lang="fr")


def test_a_language_that_the_model_would_ignore_is_refused(model):
    with pytest.raises(api.S2SError, match="into en only, not fr"):
        model.decode("1 2.", target_lang="fr")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "has no dev split"),
        ({"beam": 0}, "beam=0"),
        ({"files": ["missing.txt"]}, "no such file"),
        ({"files": ["a.txt"], "split": "test"}, "not both"),
    ],
)
def test_bad_options_leave_nothing(trained, options, message):
    with pytest.raises(api.S2SError, match=message):
        api.decode(trained, **options, output="out")
    assert not list(Path().iterdir())


def test_a_damaged_model_is_refused(trained):
    model = api.average(trained, output="model")
    weights = model.path / "model.safetensors"
    weights.write_bytes(b"\xff" * weights.stat().st_size)
    with pytest.raises(api.S2SError, match="damaged"):
        api.load(model)
