import csv
import json
from pathlib import Path

import pytest

from s2s.errors import S2SError
from s2s.stages.prepare import prepare
from s2s.store.artifact import Artifact
from s2s.store.shards import read_table

PAIRS = [("Yes, sir", "Jawohl"), ("Twelve", "Zwölf")]


def read(name, text, **options):
    Path(name).write_bytes(text.encode(options.get("encoding", "utf-8")))
    return read_table(prepare("translate", test=name, **options), "test").to_pylist()


def pairs(rows, columns=("source", "target")):
    return [tuple(row[column] for column in columns) for row in rows]


def test_tsv_has_no_quoting_and_csv_has(s2s):
    Path("a.tsv").write_text('a.mp3\t"hi\nb.mp3\tyo\n')
    Path("b.csv").write_text('TARGET,Source\n"x\ny","say ""hi"""\n')
    Path("c.jsonl").write_text('{"source": "one\\ntwo", "target": "eins\\nzwei"}\n')
    done = s2s("prepare", "translate", "--test", "a.tsv", "b.csv", "c.jsonl")
    assert pairs(read_table(Artifact.open(done.stdout.strip()), "test").to_pylist()) == [
        ("a.mp3", '"hi'),
        ("b.mp3", "yo"),
        ('say "hi"', "x\ny"),
        ("one\ntwo", "eins\nzwei"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '"Yes, sir",Jawohl\nTwelve,Zwölf'),
        ("a.csv", "Yes, sir;Jawohl\nTwelve;Zwölf\n"),
        ("a.csv", '\ufeffSource,Target\r\n"Yes, sir",Jawohl\r\n\r\n,\r\nTwelve,Zwölf\r\n'),
        ("a.csv", "sep=;\nTarget text;Source text\nJawohl;Yes, sir\nZwölf;Twelve\n"),
        ("a.csv", "My corpus;;\n;;\nsrc;tgt;\nYes, sir;Jawohl;\nTwelve;Zwölf;\n"),
        ("a.csv", 'Saved,Monday\nsource,target\n"Yes, sir",Jawohl\nTwelve,Zwölf\n'),
        ("a.csv", 'source, target\n"Yes, sir", "Jawohl"\nTwelve, Zwölf\n'),
        ("a.csv", "source|target\nYes, sir|Jawohl\nsource|target\nTwelve|Zwölf\n"),
        ("a.csv", ',en,de\n0,"Yes, sir",Jawohl\n1,Twelve,Zwölf\n'),
        ("a.tsv", '"source"\t"target"\n"Yes, sir"\t"Jawohl"\n"Twelve"\t"Zwölf"\n'),
        ("a.tsv", "ID\tEnglish\tGerman\tNote\n1\tYes, sir\tJawohl\n2\tTwelve\tZwölf\tok\n"),
        ("a.tsv", "\nYes, sir\tJawohl\t\n\t\nTwelve\tZwölf\n"),
        ("a.jsonl", '{"SRC":"Yes, sir","tgt":"Jawohl"}\n\n{"tgt":"Zw\\u00f6lf","SRC":"Twelve"}'),
        (
            "a.jsonl",
            '{"translation": {"en": "Yes, sir", "de": "Jawohl"}}\n'
            '{"translation": {"de": "Zwölf", "en": "Twelve"}}\n',
        ),
    ],
)
def test_tables_as_people_save_them(name, text):
    assert pairs(read(name, text)) == PAIRS


def test_a_short_tsv_row_may_leave_a_quote_open(caplog):
    rows = read("a.tsv", 'source\ttarget\tnote\na\t"Hallo, sagte er.\n')
    assert pairs(rows) == [("a", '"Hallo, sagte er.')]
    assert "end inside a quote" in caplog.text and "--format csv" in caplog.text


def test_a_spreadsheets_unicode_text():
    text = 'source\ttarget\r\n"Yes, sir"\tJawohl\r\nTwelve\tZwölf\r\n'
    assert pairs(read("a.txt", text, format="csv", encoding="utf-16")) == PAIRS


def test_csv_agrees_with_the_writer_that_made_it():
    cells = [" lead", "trail ", 'a"b', "a\nb", "a\rb", "a,b;c\td", "NA", "007", "x" * 200_000]
    expected = list(zip(cells, reversed(cells), strict=True))
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("source", "target"), *expected])
    assert pairs(read_table(prepare("translate", test="a.csv"), "test").to_pylist()) == expected
    assert pairs(read("b.csv", "a\rb,c\n")) == [("a\rb", "c")]


def test_a_first_row_of_language_codes_is_announced_and_can_be_kept(caplog):
    caplog.set_level("INFO", "s2s")
    text = "it\tes\nhouse\tHaus\n"
    assert pairs(read("a.tsv", text)) == [("house", "Haus")]
    assert "line 1 ('it', 'es') is taken as a header" in caplog.text
    rows = read("a.tsv", text, columns=["source", "target"])
    assert pairs(rows) == [("it", "es"), ("house", "Haus")]
    assert pairs(rows, ("source_lang", "target_lang")) == [("", "")] * 2
    with pytest.raises(S2SError, match=r"no pairs found; line 1 .* --columns source target$"):
        read("b.tsv", "ab\tba\n")
    with pytest.raises(S2SError, match="found no columns"):
        read("c.tsv", "English\tGerman\nhouse\tHaus\n", columns=["source", "target"])


def test_an_unknown_header_taken_as_a_pair_is_announced(caplog):
    caplog.set_level("INFO", "s2s")
    assert len(read("a.tsv", "q\tn\ta\nWhy?\t1\tSo.\n", columns=["1", "3"])) == 2
    assert "line 1 is a pair: 'q', 'n', 'a'" in caplog.text


@pytest.mark.parametrize("separator", ";\t|")
def test_a_comma_in_every_row_is_not_the_separator(separator):
    expected = [("Yes, sir", "Jawohl"), ("Well then", "Na, dann")]
    text = "".join(separator.join(pair) + "\n" for pair in expected)
    assert pairs(read("a.csv", text)) == expected


def test_a_column_named_split_does_not_hide_the_real_one():
    [row] = read("a.csv", "source,target,split\na,b,dev\n")
    assert row["original_split"] == "dev"
    assert "split" not in row


def test_words_that_look_like_a_header_further_down_are_data():
    assert len(read("a.tsv", "house\tcasa\nhe\tel\n")) == 2


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("n\tAnswer\tQuestion\n1\tb\ta\n", ["question", "answer"]),
        ("source\ttarget\nb\ta\n", ["target", "source"]),
        ("source\ttarget\nb\ta\n", ["2", "1"]),
        ("a\tCC-BY\tb\n", ["1", "3"]),
        ("7\tb\ta\n", ["id", "target", "source"]),
    ],
)
def test_columns_option(text, columns):
    assert pairs(read("a.tsv", text, columns=columns)) == [("a", "b")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "de\tfr\ten\nJa\tOui\tYes\n"),
        ("news.de-en.tsv", "Ja\tYes\n"),
        ("a.tsv", "Yes\tJa\n"),
        ("a.csv", "src,tgt,src_lang,tgt_lang\nJa,Yes,DE,en-US\nOui,Yes,fr,en\n"),
        ("a.jsonl", '{"translation": {"de": "Ja", "en": "Yes"}}'),
    ],
)
def test_langs_chooses_and_turns_columns(name, text):
    columns = ("source", "target", "source_lang", "target_lang")
    assert pairs(read(name, text, langs="en-de"), columns) == [("Yes", "Ja", "en", "de")]


def test_metadata_is_kept_even_when_it_comes_late():
    records = [{"source": "a", "target": "b"}] * 9000
    records.append({"id": 7, "source": 12, "target": None, "Score": 0.5, "tags": ["é"]})
    rows = read("a.jsonl", "\n".join(map(json.dumps, records)))
    columns = ("id", "source", "target", "original_id", "original_score", "tags")
    assert pairs([rows[0], rows[-1]], columns) == [
        ("a:1", "a", "b", "", "", ""),
        ("a:9001", "12", "", "7", "0.5", '["é"]'),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "a\tb\nc\td\te\n", "a.tsv:2: 3 cells, not 2"),
        ("a.tsv", "a\tb\nc\n", "a.tsv:2: 1 cell, not 2"),
        ("a.tsv", "a\tb\tc\n", "a.tsv:1: .*--columns"),
        ("a.tsv", "a,b\nc,d\n", "only one column"),
        ("a.tsv", "id\ttarget\n1\tb\n", "a.tsv:1: found no source and target"),
        ("a.tsv", "en\tde\tfr\na\tb\tc\n", "--langs en-de"),
        ("a.tsv", "source\ttarget\ttarget\na\tb\tc\n", "more than one column is 'target'"),
        ("a.tsv", "en\tde\ra\tb\r", "CR alone"),
        ("a.csv", 'source,target\n"a\nb",c\nYes, sir,Jawohl\n', "a.csv:4: .* must be in quotes"),
        ("a.csv", 'source,target\na,"b\nc,d\n', "a.csv:2: a quoted cell"),
        ("a.csv", '"a,b\nc,d\n', "a.csv:1: a quoted cell"),
        ("a.csv", "source,target\n", "no pairs found"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "c"}', "a.jsonl:2: found no"),
        ("a.jsonl", '{"source": "a", "target": ["b"]}', "'target' must be a string"),
        ("a.jsonl", '{"source": "\\ud83d", "target": "b"}', "a.jsonl:1: .*surrogate"),
        ("a.json", '[{"source": "a", "target": "b"}]', "from an array"),
        pytest.param("a.jsonl", "[" * 100_000, "too deep", id="deep"),
    ],
)
def test_bad_tables_name_their_fault(name, text, message):
    with pytest.raises(S2SError, match=message):
        read(name, text)


@pytest.mark.parametrize("columns", [["en", "de"], ["source", "text"], ["1", "3"], ["source"]])
def test_columns_that_are_not_there(columns):
    with pytest.raises(S2SError, match="found no columns"):
        read("a.tsv", "source\ttarget\na\tb\n", columns=columns)
