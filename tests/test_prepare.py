import bz2
import gzip
import http.server
import json
import lzma
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

from s2s.errors import S2SError
from s2s.stages.prepare import prepare
from s2s.store.artifact import Artifact
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter, read_table, split_sizes


def write(name, lines):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return name


def corpus(stem, numbers, languages=("en", "de")):
    return [write(f"{stem}.{it}", [f"{it} {number}" for number in numbers]) for it in languages]


def opened(done):
    (path,) = done.stdout.splitlines()
    return Artifact.open(path)


def rows(dataset, split, *columns):
    table = read_table(dataset, split, columns or ("source", "target"))
    return [tuple(row.values()) for row in table.to_pylist()]


def test_only_lf_or_crlf_ends_a_line_and_a_bom_is_not_text(s2s):
    Path("a.en").write_bytes("\ufeffa\rb\nc\u2028d\x85e\ff\r\n".encode())
    Path("a.de").write_bytes(b"x\ny\rz")
    dataset = opened(s2s("prepare", "translate", "--test", "a.en", "a.de"))
    assert rows(dataset, "test") == [("a\rb", "x"), ("c\u2028d\x85e\ff", "y\rz")]
    assert split_sizes(dataset) == {"test": 2}


def test_text_is_utf8_unless_told_otherwise(s2s):
    Path("a.tsv").write_bytes("one\teins\ntwelve\tzwölf\n".encode("cp1252"))
    error = s2s("prepare", "translate", "--test", "a.tsv", code=2).stderr
    assert "a.tsv:2" in error and "--encoding" in error
    done = s2s("prepare", "translate", "--test", "a.tsv", "--encoding", "cp1252")
    assert rows(opened(done), "test")[1] == ("twelve", "zwölf")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = s2s(
        "prepare", "translate", "--test", "-", "--format", "tsv", stdin="é\t猫\n", env=locale
    )
    assert rows(opened(done), "test") == [("é", "猫")]


def test_splits_in_opposite_directions_are_refused_until_langs_settles_it(s2s):
    arguments = ["prepare", "translate", "--train", *corpus("train", range(9), ("de", "en"))]
    arguments += ["--valid", *corpus("val", [100])]
    error = s2s(*arguments, code=2).stderr
    assert "de-en" in error and "--langs en-de" in error
    for _ in range(2):  # It says the same when there is no work to do.
        done = s2s(*arguments, "--langs", "en-de")
        assert "train.en -> train.de (en -> de, 9 pairs)" in done.stderr
    assert opened(done).manifest.details["pairs"] == [["en", "de"]]
    assert all(source.startswith("en") for source, _ in rows(opened(done), "train"))


def test_globs_over_several_files_are_refused_or_paired_by_name(s2s):
    corpus("a", [1]), corpus("b", [2])
    arguments = ["prepare", "translate", "--test", "a.en", "b.en", "a.de", "b.de"]
    assert "--langs en-de" in s2s(*arguments, code=2).stderr
    dataset = opened(s2s(*arguments, "--langs", "en-de"))
    assert rows(dataset, "test") == [("en 1", "de 1"), ("en 2", "de 2")]


def test_unequal_files_are_refused_and_the_old_output_stays(s2s):
    arguments = ["prepare", "translate", "--test", *corpus("a", range(7)), "-o", "out"]
    before = opened(s2s(*arguments)).manifest
    write("a.de", "abc")
    done = s2s(*arguments, code=2)
    assert "a.en has 7 lines but a.de has 3" in done.stderr and not done.stdout
    assert Artifact.open("out").manifest == before
    assert sorted(path.name for path in Path().iterdir()) == ["a.de", "a.en", "out"]


def test_unfit_pairs_are_dropped_from_training_alone_and_counted(s2s):
    write("a.en", ["a", "", " ", "b", "word " * 5000, "Hi"])
    write("a.de", ["x", "y", "z", "w", "Wort " * 5000, "sehr " * 20])
    files = ["a.en", "a.de"]
    done = s2s("prepare", "translate", "--train", *files, "--valid", *files, "--test", *files)
    dataset = opened(done)
    assert rows(dataset, "train") == [("a", "x"), ("b", "w")]
    assert rows(dataset, "rejected", "id", "reason") == [
        ("a.en-de:2", "empty"),
        ("a.en-de:3", "empty"),
        ("a.en-de:5", "too long"),
        ("a.en-de:6", "length ratio"),
    ]
    assert split_sizes(dataset)["test"] == 6
    assert "2 empty, 1 too long" in done.stderr
    ids = [id_ for split in split_sizes(dataset) for id_ in rows(dataset, split, "id")]
    assert len(set(ids)) == 18
    lenient = prepare("translate", train=files, held_out=0, max_length=0, max_ratio=0)
    assert split_sizes(lenient) == {"train": 4, "rejected": 2}


def test_the_ratio_is_fair_to_other_scripts_and_to_spelling():
    pairs = [
        "臨済宗の画僧\tHe was a priest of the Rinzai school and an ink painter.",
        "fyi\tEH1 F W AY2 AY1",
        "The library is closed today.\tஇன்று நூலகம் மூடப்பட்டிருக்கிறது என்பதைத் தெரிவித்துக்கொள்கிறோம்.",
    ]
    dataset = prepare("translate", train=write("a.tsv", pairs), held_out=0)
    assert split_sizes(dataset) == {"train": 3}


def test_duplicates_and_overlap_are_counted_and_dropped_on_request(s2s):
    numbers = [*range(9000), 1, 1, 8999]  # More than one batch.
    arguments = ["prepare", "translate", "--train", *corpus("train", numbers), "--held-out", 0]
    arguments += ["--test", *corpus("test", [5, 5, 8500, 9999])]
    done = s2s(*arguments)
    splits = opened(done).manifest.details["splits"]
    assert (splits["train"]["duplicates"], splits["test"]["in_train"]) == (3, 3)
    assert "3 duplicate pairs" in done.stderr and "3 of 4 test sources" in done.stderr
    splits = opened(s2s(*arguments, "--drop-duplicates", "--drop-overlap")).manifest.details[
        "splits"
    ]
    assert splits["rejected"]["reasons"] == {"duplicate": 3, "in valid or test": 2}
    assert (splits["train"]["rows"], splits["train"]["duplicates"]) == (8998, 0)
    assert (splits["test"]["rows"], splits["test"]["in_train"]) == (4, 0)


def test_held_out_splits_keep_a_source_together_whatever_the_order():
    lines = [f"word{number % 500}\tsense{number}" for number in range(1000)]
    found = []
    for order in (lines, lines[::-1]):
        dataset = prepare("translate", train=write("a.tsv", order))
        found.append([set(rows(dataset, split, "source")) for split in ("train", "valid", "test")])
    train, valid, test = found[0]
    assert found[0] == found[1]
    assert (len(train), len(valid), len(test), len(train | valid | test)) == (400, 50, 50, 500)


def test_only_a_missing_split_is_held_out():
    dataset = prepare("translate", train=corpus("a", range(10)), test=corpus("b", [20, 21]))
    assert split_sizes(dataset) == {"train": 9, "valid": 1, "test": 2}
    assert split_sizes(prepare("translate", train=corpus("a", range(2)))) == {"train": 2}


def test_every_direction_is_held_out_and_no_reverse_pair_leaks():
    files = [*corpus("big", range(2000)), *corpus("small", range(5000, 5040), ("en", "fr"))]
    dataset = prepare("translate", train=files, langs=["en-de", "de-en", "en-fr"])
    assert dataset.manifest.details["pairs"] == [["de", "en"], ["en", "de"], ["en", "fr"]]
    counts = dataset.manifest.details["splits"]["valid"]["pairs"]
    assert counts == {"de-en": 100, "en-de": 100, "en-fr": 2}
    assert not {pair[::-1] for pair in rows(dataset, "test")} & set(rows(dataset, "train"))


def test_a_corpus_without_languages_takes_the_only_direction_there_is():
    table = write("b.tsv", ["hello\thallo"])
    dataset = prepare("translate", train=corpus("a", range(5)), test=table)
    assert rows(dataset, "test", "source_lang", "target_lang") == [("en", "de")]
    with pytest.raises(S2SError, match=r"b\.tsv: its languages are unknown"):
        prepare("translate", train=[*corpus("a", [1]), *corpus("a", [1], ("en", "fr")), table])


def test_format_leaves_plain_files_beside_a_table_alone():
    table = write("b.txt", ["hello\thallo"])
    dataset = prepare("translate", train=table, test=corpus("a", [1]), format="tsv")
    assert rows(dataset, "train") + rows(dataset, "test") == [("hello", "hallo"), ("en 1", "de 1")]


def test_identity_follows_content_and_not_place():
    first = prepare("translate", train=corpus("a", range(50)))
    Path("moved").mkdir()
    again = prepare("translate", train=corpus("moved/a", range(50)), encoding="UTF8", output="b")
    assert again.manifest.identity == first.manifest.identity
    assert again.manifest.digest == first.manifest.digest
    assert prepare("translate", train=corpus("a", range(51))).path != first.path


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_compressed_files(suffix, module):
    packed = module.compress(b"a,b\n" * 50)
    Path(f"a.csv.{suffix}").write_bytes(packed)
    assert rows(prepare("translate", test=f"a.csv.{suffix}"), "test") == [("a", "b")] * 50
    Path(f"a.csv.{suffix}").write_bytes(packed[:-9])
    with pytest.raises(S2SError, match=rf"a\.csv\.{suffix}: "):
        prepare("translate", test=f"a.csv.{suffix}")


def test_pipes_even_when_one_writer_feeds_both():
    write("a.tsv", [f"source {number}\ttarget {number}" for number in range(30_000)])
    script = """
        mkfifo p.en p.de
        awk -F'\t' '{ print $1 > "p.en"; print $2 > "p.de" }' a.tsv &
        "$0" -m s2s prepare translate --langs en-de --held-out 0 -o out \
            --train p.en p.de --test <(cut -f1 a.tsv) <(cut -f2 a.tsv)
    """
    subprocess.run(["bash", "-c", script, sys.executable], check=True, timeout=120)
    dataset = Artifact.open("out")
    assert rows(dataset, "train") == rows(dataset, "test")
    assert rows(dataset, "test")[-1] == ("source 29999", "target 29999")


class Files(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/cut.tsv":
            super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(b"a\tb\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(Files, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls(s2s, site):
    corpus("a", range(3))
    Path("a.de.gz").write_bytes(gzip.compress(Path("a.de").read_bytes()))
    done = s2s("prepare", "translate", "--test", f"{site}/a.en", f"{site}/a.de.gz?token=hush")
    assert "hush" not in done.stderr + (opened(done).path / "manifest.json").read_text()
    local = prepare("translate", test=["a.en", "a.de"], output="local")
    assert opened(done).manifest.digest == local.manifest.digest
    with pytest.raises(S2SError, match=r"none\.tsv: the server answered 404"):
        prepare("translate", test=f"{site}/none.tsv")
    with pytest.raises(S2SError, match="cut short"):
        prepare("translate", test=f"{site}/cut.tsv")


def hypotheses(**columns):
    row = {"id": "1", "corpus": "news", "source": "Hallo", "output": "Hello", "score": -0.5}
    row |= {"source_lang": "de", "target_lang": "en"} | columns

    def fill(draft):
        with ShardWriter(draft, "test") as writer:
            writer.write(pa.RecordBatch.from_pylist([row]))

    return publish(Recipe("decode", 1, "hypotheses", "translate", row), None, fill)


def test_hypotheses_pipe_in_for_distillation(s2s):
    decoded = hypotheses(target="Hi", source_ids=[5, 3], target_ids=[6, 3], genre="talk")
    for arguments in ([], ["--train", "-"]):
        dataset = opened(s2s("prepare", "translate", *arguments, stdin=f"{decoded}\n"))
        assert read_table(dataset, "train").drop_columns(["id", "corpus"]).to_pylist() == [
            {
                "source": "Hallo",
                "target": "Hello",
                "source_lang": "de",
                "target_lang": "en",
                "genre": "talk",
            }
        ]
    assert "earlier stage" in s2s("prepare", "translate", "--train", "-", code=2).stderr


@pytest.mark.parametrize("source_lang", ["de", ""])
def test_back_translation_joins_real_data(source_lang):
    real = prepare("translate", train=corpus("a", [1]), test=corpus("b", [2]))
    train = [real, hypotheses(source_lang=source_lang)]
    dataset = prepare("translate", train=train, test=real, langs="en-de", held_out=0)
    assert rows(dataset, "train") == [("en 1", "de 1"), ("Hello", "Hallo")]
    assert rows(dataset, "test") == [("en 2", "de 2")]
    assert dataset.manifest.details["pairs"] == [["en", "de"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to read"),
        ({"train": "a.en"}, "a.en: has no partner"),
        ({"train": ["a.en", "b.de"]}, "b.de: no such file"),
        ({"train": "."}, "is a folder"),
        ({"train": "a.zip"}, "unpack it"),
        ({"train": "empty.tsv"}, "no pairs found"),
        ({"train": ["a.en", "a.de"], "max_length": 1}, "no training pair is left: 1 too long"),
        ({"train": ["a.en", "a.de"], "max_ratio": float("nan")}, "--max-ratio"),
        ({"train": ["a.en", "a.de"], "langs": "en"}, "SRC-TGT"),
        ({"train": ["a.en", "a.de"], "format": "tvs"}, "did you mean 'tsv'"),
        ({"train": ["a.en", "a.de"], "encoding": "utf-9"}, "unknown encoding"),
        ({"train": ["a.en", "a.de"], "columns": ["x", "y"]}, "--columns is for tables"),
    ],
)
def test_bad_usage(options, message):
    corpus("a", [1]), write("a.zip", []), write("empty.tsv", [])
    with pytest.raises(S2SError, match=message):
        prepare("translate", **options)


def test_real_japanese_is_hardly_filtered(data):
    files = [data / "kyoto_ja_en" / f"dev.{language}.xz" for language in ("ja", "en")]
    assert split_sizes(prepare("translate", train=files, held_out=0))["train"] > 0.995 * 1719


def test_names_beyond_ascii_in_a_c_locale(s2s):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    Path("maß.tsv").write_text("size\tGröße\n", encoding="utf-8")
    done = s2s("prepare", "translate", "--test", "maß.tsv", "-o", "größe", env=env)
    assert done.stdout.strip().endswith("größe")
    row = json.loads(s2s("inspect", "--rows", stdin=done.stdout, env=env).stdout)
    assert (row["id"], row["target"]) == ("maß:1", "Größe")


def test_unequal_lengths_name_trailing_blank_lines():
    Path("a.en").write_text("a\nb\n")
    Path("a.de").write_text("x\ny\n\n")
    with pytest.raises(S2SError, match=r"has 3; a\.de has only blank lines after line 2"):
        prepare("translate", train=["a.en", "a.de"])
