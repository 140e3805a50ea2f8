"""Imported models in the other stages, and keeping them."""

import json
import os
import shutil

import pytest

import s2s as api
from s2s import S2SError
from s2s.convert import pretrained
from s2s.stages.convert import resolve
from s2s.stages.inspect import rows


@pytest.fixture
def corpus(texts, tmp_path):
    """Each split has one row that is longer than a tiny model's positions."""
    pairs = [(text, text.title()) for text in texts] + [("a dog " * 40, "Two " * 50)]
    for split in ("train", "valid"):
        (tmp_path / f"{split}.tsv").write_text("".join(f"{a} {split[0]}\t{b}\n" for a, b in pairs))
    return api.prepare(
        "translate", train="train.tsv", valid="valid.tsv", test="valid.tsv", langs="en-de"
    )


def test_a_pipe_needs_neither_transformers_nor_torch(s2s, tiny, corpus, tmp_path):
    for package in ("transformers", "torch", "huggingface_hub"):
        (tmp_path / "absent" / package).mkdir(parents=True)
        (tmp_path / "absent" / package / "__init__.py").write_text("raise ImportError")
    env = {"PYTHONPATH": str(tmp_path / "absent")}
    folder = tiny("t5")
    assert s2s("convert", folder, "-o", "model", env=env).stdout == "model\n"
    tokenized = s2s("tokenize", corpus, "--like", "-", stdin=f"{folder}\n", env=env)
    assert "sources will begin with 'translate English to German: '" in tokenized.stderr
    described = json.loads(s2s("inspect", "--json", stdin=f"{folder}\n", env=env).stdout)
    assert described["identity"] == api.inspect("model").identity
    shutil.rmtree(tmp_path / "absent" / "torch")
    shutil.rmtree(folder)
    done = s2s("decode", "model", "--precision", "fp32", "--max-length", 4, stdin="a\n\n", env=env)
    assert done.stdout.count("\n") == 2


def test_a_folder_is_converted_again_only_when_it_changes(tiny, monkeypatch):
    folder, hashed = tiny("bart"), []
    hash_file = pretrained.hash_file
    monkeypatch.setattr(
        pretrained, "hash_file", lambda path: hashed.append(path) or hash_file(path)
    )
    first = api.inspect(folder)
    hashed.clear()
    assert str(resolve(folder)) == first.path
    assert not hashed
    assert api.inspect(shutil.copytree(folder, "copy")).identity == first.identity

    weights = folder / "model.safetensors"
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert api.inspect(folder).identity != first.identity

    (resolve(folder) / "model.safetensors").unlink()
    assert not api.inspect(folder).damaged_files


def test_a_hugging_face_folder_is_never_overwritten(tiny):
    folder = tiny("gpt2")
    with pytest.raises(S2SError, match="was not made by s2s"):
        api.convert(folder, output=folder)


@pytest.mark.parametrize("name", ["t5_untied", "bart", "marian"])
def test_fine_tuning(name, tiny, corpus, texts, caplog):
    folder = tiny(name)
    run = api.train(api.tokenize(corpus, like=folder), model=folder, max_steps=12, device="cpu")
    assert run.manifest.options["optimizer"] == "adamw"
    dropped = int(name == "bart")
    assert run.manifest.details["rows_unfit"] == dropped
    assert caplog.text.count("longer than the model has positions for") == 2 * dropped

    def likelihood(model):
        scores = api.load(model, precision="fp32").score(
            [f"{text} t" for text in texts], [text.title() for text in texts], target_lang="de"
        )
        return sum(output.log_prob for output in scores)

    mean = api.average(folder, api.convert(run, output="best"))
    assert likelihood(folder) < likelihood(mean) < likelihood(run)
    assert "different random weights" not in caplog.text


def test_several_target_languages_need_the_models_own_names(tiny, tmp_path):
    t5, marian = tiny("t5"), tiny("marian_tagged")

    def dataset(*languages):
        rows = [
            {"source": "a dog", "target": n, "source_lang": "en", "target_lang": n}
            for n in languages
        ]
        (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return api.prepare("translate", test="test.jsonl")

    for model, languages in ((t5, ["de", "fr"]), (marian, ["deu", "nld"])):
        first, second = rows(api.tokenize(dataset(*languages), like=model))
        assert first["source_ids"] != second["source_ids"]
    with pytest.raises(S2SError, match=r"no tag for es.*instruction"):
        api.tokenize(dataset("de", "es"), like=t5)
    with pytest.raises(S2SError, match=r"no tag for da.*such as de"):
        api.tokenize(dataset("da"), like=marian)
