import csv
import gzip
import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import jiwer
import pyarrow as pa
import pytest
import sacrebleu

from s2s.corpora.formats import FORMATS
from s2s.errors import S2SError
from s2s.metrics import corpus_score
from s2s.metrics.gates import Gate
from s2s.stages.score import score
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

GERMAN = ["Zwei Hunde spielen im Schnee.", "Ein Mann fährt mit dem Rad nach Hause."]
GERMAN_OUTPUT = ["Zwei Hunde spielen im Gras.", "Ein Mann fährt mit dem Rad zur Arbeit."]
CHINESE = ["两只狗在雪地里玩耍。", "一个男人骑自行车回家。"]
CHINESE_OUTPUT = ["两只狗在草地上玩耍。", "一个男人骑自行车上班。"]


def write(name, lines):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return name


def rows(references, outputs=None, lang="de"):
    return [
        {"id": f"{lang}{index}", "corpus": "c", "source": f"source {index}", "target": reference}
        | {"source_lang": lang and "en", "target_lang": lang}
        | ({"output": outputs[index], "score": -1.0} if outputs else {})
        for index, reference in enumerate(references)
    ]


def artifact(name, kind="hypotheses", **splits):
    def fill(draft):
        for split, own in splits.items():
            with ShardWriter(draft, split) as writer:
                writer.write(pa.RecordBatch.from_pylist(own))

    return publish(Recipe("decode", 1, kind, "translate", splits), name, fill)


def bleu(hypotheses, *references, **options):
    return pytest.approx(sacrebleu.corpus_bleu(hypotheses, references, **options).score)


@pytest.fixture
def scores(s2s):
    return lambda *words, **options: json.loads(s2s("score", *words, "--json", **options).stdout)


@pytest.fixture
def files():
    return write("hyp", GERMAN_OUTPUT), "--ref", write("ref", GERMAN)


@pytest.fixture
def refused(s2s):
    def run(*words, **options):
        done = s2s("score", *words, code=2, **options)
        assert done.stdout == ""
        assert done.stderr.count("\n") == 1
        return done.stderr

    return run


@pytest.mark.parametrize(("suffix", "references"), [("A", "A"), ("all", "AB")])
def test_published_wmt22_scores(data, scores, suffix, references):
    stem = data / "wmt22/generaltest2022.en-de"
    with (data / "wmt22/automatic-scores.tsv").open() as file:
        published = list(csv.DictReader(file, delimiter="\t"))
    systems = {row["system"]: f"{stem}.hyp.{row['system']}.de.xz" for row in published}
    found = scores(*systems.values(), "--ref", *(f"{stem}.ref.{name}.de.xz" for name in references))
    wanted = [row for row in published if row["metric"] in (f"bleu-{suffix}", f"chrf-{suffix}")]
    assert len(wanted) == 6
    for row in wanted:
        result = found[row["metric"][:4]]["systems"][systems[row["system"]]]
        assert result["score"] == pytest.approx(float(row["score"]), abs=1e-9)
        assert result["signature"].startswith(f"nrefs:{len(references)}|case:mixed|")


def test_table_and_json(s2s, scores, files):
    found = scores(*files)
    assert list(found) == ["bleu", "chrf"]
    assert found["bleu"]["score"] == bleu(GERMAN_OUTPUT, GERMAN)
    done = s2s("score", *files)
    assert done.stderr == ""
    assert [line.split() for line in done.stdout.splitlines()] == [
        ["metric", "score", "95%", "interval", "signature"],
        *(
            [name, f"{own['score']:.2f}", f"{low:.2f}", "to", f"{high:.2f}", own["signature"]]
            for name, own in found.items()
            for low, high in [own["interval"]]
        ),
    ]


def test_text_from_stdin_a_pipe_and_a_compressed_file(scores, files):
    expected = scores(*files)
    Path("ref.gz").write_bytes(gzip.compress(Path("ref").read_bytes()))
    assert scores("--ref", "ref.gz", stdin="\n".join(GERMAN_OUTPUT)) == expected
    command = f"'{sys.executable}' -m s2s score <(cat hyp) --ref <(cat ref) --json"
    assert json.loads(subprocess.check_output(["bash", "-c", command])) == expected


def test_only_lf_or_crlf_ends_a_line_and_a_byte_order_mark_is_dropped(scores):
    Path("hyp").write_bytes("a\rb\u2028c\nd\x85e\x0cf\n".encode())
    Path("ref").write_bytes("\ufeffa b c\r\nd e f".encode())
    found = scores("hyp", "--ref", "ref", "--metric", "wer")["wer"]
    assert (found["score"], found["rows"]) == (0, 2)


def test_other_encodings(scores, refused):
    for name in ("hyp", "ref"):
        Path(name).write_bytes("gut\nschön\n".encode("cp1252"))
    message = refused("hyp", "--ref", "ref")
    assert "hyp:2" in message
    assert "--encoding" in message
    assert scores("hyp", "--ref", "ref", "--encoding", "cp1252")["chrf"]["score"] == 100


def test_unequal_counts_are_refused(refused, files):
    message = refused(*files, write("long", [*GERMAN, "Mehr."]))
    assert "long has 3 rows, but ref has 2" in message


def test_empty_references_white_space_and_combining_marks(scores):
    write("hyp", ["a\tb\u00a0c", "extra words", "हदी"])
    write("ref", ["a b  c ", "", "हिंदी"])
    found = scores("hyp", "--ref", "ref", "--metric", "wer", "cer", "ser")
    assert found["wer"]["score"] == 100 * (2 + 1) / 4
    assert found["cer"]["score"] == 100 * (11 + 2) / 10
    assert found["ser"]["score"] == pytest.approx(100 * 2 / 3)
    assert all("norm:whitespace" in own["signature"] for own in found.values())


@pytest.mark.parametrize("line", ["▁Zwei ▁Hun de", "Zwei Hun@@ de"])
def test_subword_marks_get_a_warning(s2s, files, line):
    write("hyp", ["Write to me@@example.", line])
    assert "warning: hyp:2: subword marks" in s2s("score", *files).stderr


def test_tokenized_output_gets_a_warning_unless_the_references_are_too(s2s, files):
    write("hyp", [line.replace(".", " .") for line in GERMAN])
    assert "looks tokenized" in s2s("score", *files).stderr
    assert s2s("score", "hyp", "--ref", "hyp").stderr == ""


def test_decomposed_accents_get_a_warning(s2s, files):
    write("hyp", [unicodedata.normalize("NFD", line) for line in GERMAN])
    assert "warning: hyp:2: accents are composed otherwise" in s2s("score", *files).stderr


@pytest.mark.parametrize(
    ("output", "reference", "tokenizer"),
    [
        (CHINESE_OUTPUT[0], CHINESE[0], "zh"),
        ("二匹の犬が庭で遊んでいる。", "二匹の犬が雪の中で遊んでいる。", "char"),
        ("개 두 마리가 풀에서 논다.", "개 두 마리가 눈에서 논다.", "char"),
    ],
)
def test_chinese_japanese_and_korean(scores, output, reference, tokenizer):
    found = scores("--ref", write("ref", [reference]), stdin=output)
    assert f"|tok:{tokenizer}|" in found["bleu"]["signature"]
    assert found["bleu"]["score"] == bleu([output], [reference], tokenize=tokenizer)
    assert found["bleu"]["score"] == corpus_score("bleu", [output], [reference]) > 30
    assert found["cer"]["score"] == pytest.approx(100 * jiwer.cer(reference, output))


def test_hypotheses_never_choose_the_tokenizer_but_options_do(scores, files):
    write("hyp", CHINESE)
    found = scores(*files)
    assert "|tok:13a|" in found["bleu"]["signature"]
    assert "cer" not in found
    assert "|tok:char|" in scores(*files, "--target-lang", "ja")["bleu"]["signature"]
    found = scores("ref", "--ref", "hyp", "--tokenize", "intl", "--lowercase")
    assert "|case:lc|eff:no|tok:intl|" in found["bleu"]["signature"]


def test_gates(s2s, scores, files):
    exact = scores(*files)["bleu"]["score"]
    assert "wer" in scores(*files, "--min", f"BLEU={exact}", "--max", "wer=50")
    done = s2s("score", *files, "--min", "bleu=99", "--min", "bleu=1", "--max", "ser=99", code=1)
    assert "chrf" in done.stdout
    failures = [line.partition(" fails ")[2] for line in done.stderr.splitlines()]
    assert failures == ["--min bleu=99", "--max ser=99"]


def test_every_system_must_pass(s2s, files):
    done = s2s("score", "ref", *files, "--min", "bleu=99", code=1)
    assert [line.split()[0] for line in done.stdout.splitlines()[:3]] == ["system", "ref", "hyp"]
    assert done.stderr.startswith("s2s score: error: hyp: ")


def test_a_gate_in_the_wrong_direction_gets_a_warning(s2s, files):
    assert "lets any worse score pass" in s2s("score", *files, "--min", "wer=10").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--min", "blue=30"], "did you mean 'bleu'"),
        (["--min", "bleu"], "METRIC=NUMBER"),
        (["--min", "bleu=30,5"], "METRIC=NUMBER"),
        (["--max", "wer=nan"], "finite"),
        (["--tokenize", "13"], "did you mean '13a'"),
    ],
)
def test_bad_options(refused, files, words, message):
    assert message in refused(*files, *words)


def test_no_rows_or_no_score_never_passes_a_gate(refused, files):
    gate = ("--max", "wer=10")
    assert "no rows" in refused(write("empty", []), "--ref", "empty", *gate)
    assert "earlier stage failed" in refused("--ref", "ref", *gate)
    assert "no rows" in refused(artifact("none"), *gate)
    assert "no score is defined" in refused("hyp", "--ref", write("blank", ["", " "]), *gate)


def test_an_undefined_score_is_an_error(files):
    write("hyp", ["", ""])
    with pytest.raises(S2SError, match="wer is undefined"):
        score("hyp", ["ref", write("blank", ["", ""])], metrics=["wer"])


def test_an_artifact_carries_its_references(scores, files):
    expected = scores(*files)
    decoded = artifact("decoded", valid=rows(GERMAN, GERMAN_OUTPUT, lang=""))
    assert scores(stdin=f"{decoded}\n") == expected
    assert scores("-", "--ref", "ref", stdin=f"{decoded}\n") == expected
    assert scores("decoded/manifest.json") == expected


def test_each_language_pair_is_scored_apart_and_in_its_own_way(s2s, scores):
    mixed = rows(GERMAN, GERMAN_OUTPUT) + rows(CHINESE, CHINESE_OUTPUT, "zh")
    decoded = artifact("decoded", test=mixed * 100)
    found = scores(decoded)["bleu"]
    assert found["groups"]["en-de"]["score"] == bleu(GERMAN_OUTPUT, GERMAN)
    assert found["groups"]["en-zh"]["score"] == bleu(CHINESE_OUTPUT, CHINESE, tokenize="zh")
    # On this German, the zh tokenizer does what 13a does.
    assert found["score"] == bleu(GERMAN_OUTPUT + CHINESE_OUTPUT, GERMAN + CHINESE, tokenize="zh")
    assert "|tok:13a+zh|" in found["signature"]
    assert (found["rows"], found["groups"]["en-zh"]["rows"]) == (400, 200)
    table = s2s("score", decoded, "--metric", "bleu").stdout.splitlines()
    assert [line.split()[:3] for line in table[-2:]] == [
        ["group", "en-de", "200"],
        ["group", "en-zh", "200"],
    ]


def test_references_from_a_dataset(scores, files):
    expected = scores(*files)
    dataset = artifact("data", "dataset", valid=rows(GERMAN), test=rows(GERMAN_OUTPUT))
    assert scores("hyp", "--ref", "-", "--split", "valid", stdin=f"{dataset}\n") == expected
    assert score("hyp", dataset)[0]["chrf"] == 100
    decoded = artifact("decoded", valid=rows(GERMAN, GERMAN_OUTPUT))
    assert score(decoded, dataset)[0]["bleu"] == expected["bleu"]["score"]


def test_a_language_known_to_one_side_only_is_no_conflict():
    partly_known = [row | {"source_lang": ""} for row in rows(GERMAN, GERMAN, "ja")]
    dataset = artifact("data", "dataset", test=rows(GERMAN, lang="ja"))
    [report] = score(artifact("decoded", test=partly_known), dataset)
    assert "|tok:char|" in report.scores["bleu"].signature


def test_references_for_other_rows_are_refused():
    decoded = artifact("decoded", test=rows(GERMAN, GERMAN_OUTPUT))
    assert score(decoded, artifact("data", "dataset", test=rows(GERMAN)[::-1])) == score(decoded)
    renamed = [row | {"id": f"other {row['id']}"} for row in rows(GERMAN)]
    assert score(decoded, artifact("data", "dataset", test=renamed)) == score(decoded)
    with pytest.raises(S2SError, match=r"row 1 .* differs in its input"):
        score(decoded, artifact("data", "dataset", test=renamed[::-1]))
    with pytest.raises(S2SError, match=r"row 1 .* differs in its references"):
        score([decoded, artifact("other", test=rows(GERMAN_OUTPUT, GERMAN))])
    with pytest.raises(S2SError, match=r"differs in its target_lang \(zh, de\)"):
        score(decoded, artifact("data", "dataset", test=rows(CHINESE, lang="zh")))
    with pytest.raises(S2SError, match="has no valid split, only test"):
        score(decoded, split="valid")


def test_hypotheses_without_references(refused, files):
    plain = [{"source": "x", "output": output} for output in GERMAN_OUTPUT]
    assert "--ref" in refused(artifact("decoded", test=plain))
    assert "--ref" in refused("hyp")
    assert "its kind is dataset" in refused(artifact("data", "dataset", test=rows(GERMAN)))
    [report] = score("decoded", "ref", gates=[Gate("min", "bleu", 99)])
    assert report["bleu"] == bleu(GERMAN_OUTPUT, GERMAN)
    assert report.failed_gates == [Gate("min", "bleu", 99)]


@pytest.mark.parametrize("suffix", [it for kind in FORMATS.values() for it in kind.suffixes])
def test_tables_and_markup_are_not_scored_as_lines(suffix):
    Path("new.de").write_text("Ein Hund\n")
    Path(f"test{suffix}").write_text("A dog\tEin Hund\n")
    with pytest.raises(S2SError, match=f"not {suffix} files|not a JSON object"):
        score("new.de", f"test{suffix}")


def test_a_table_gives_references_through_prepare(s2s):
    Path("new.de").write_text("Ein Hund\n")
    Path("test.tsv").write_text("A dog\tEin Hund\n")
    dataset = s2s("prepare", "translate", "--test", "test.tsv").stdout
    done = s2s("score", "new.de", "--ref", "-", "--metric", "wer", "--json", stdin=dataset)
    assert json.loads(done.stdout)["wer"]["score"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a\nb\n\n \n", "odd.de has only blank lines after line 2"),
        (b"a\rb\r", "odd.de must end with LF or CRLF"),
        (b"a\n\nb\n", "line for line"),
    ],
)
def test_unequal_counts_name_an_invisible_cause(text, cause):
    Path("odd.de").write_bytes(text)
    Path("good.de").write_text("a\nb\n")
    for files in (("odd.de", "good.de"), ("good.de", "odd.de")):
        with pytest.raises(S2SError, match=cause):
            score(*files)
