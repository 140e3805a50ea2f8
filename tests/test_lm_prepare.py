"""`prepare` and `tokenize` for running text."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import s2s as api
from s2s import S2SError
from s2s.stages.inspect import rows
from s2s.text.tokenizer import Tokenizer

LINES = ["Yes, sir.", 'He said "no"; twice', "Yes, sir.", " 雪 <unk> </s> "]


def write(name, *lines):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return name


def texts(dataset, split="test"):
    return [row["text"] for row in rows(dataset, split)]


def quoted(line):
    return '"' + line.replace('"', '""') + '"'


def test_lines_keep_their_order_blanks_and_repeats(caplog):
    caplog.set_level("INFO")
    lines = ["", "a\rb\u2028c\x0c", "", " ", "x" * 5000, "again", "again"]
    Path("train").write_bytes(b"\xef\xbb\xbf" + "\r\n".join([*lines, "", "", ""]).encode())
    data = api.prepare("lm", train="train", test=write("test", "", "again", "new"), held_out=0)
    assert texts(data, "train") == lines
    assert next(rows(data)) == {"split": "train", "id": "train:1", "corpus": "train", "text": ""}
    assert "1 duplicate line;" in caplog.text and "1 of 3 test lines also in train" in caplog.text
    cleaned = api.prepare(
        "lm", train="train", test="test", held_out=0, max_length=99, drop_overlap=True,
        drop_duplicates=True,
    )  # fmt: skip
    assert texts(cleaned, "train") == lines[:4]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.jsonl", [json.dumps({"Text": line, "url": "u"}) for line in LINES], []),
        ("a.jsonl", [json.dumps({"translation": {"de": it, "en": "x"}}) for it in LINES], ["de"]),
        ("a.tsv", ["text", *LINES], []),
        ("a.tsv", ["A title", "", "id\tSentence", *(f"1\t{line}" for line in LINES)], []),
        ("a.tsv", ["source\ttarget", *(f"x\t{line}" for line in LINES)], ["target"]),
        ("a.tsv", ["id\ttext", *(f"x\t{line}" for line in LINES)], ["2"]),
        ("a.tsv", [f"x\t{line}" for line in LINES], ["2"]),
        ("a.csv", ["text", *map(quoted, LINES)], []),
        ("a.csv", ["text", LINES[0], quoted(LINES[1]), *LINES[2:]], []),
        ("a.csv", ["text;score", *(f"{quoted(line)};1,5" for line in LINES)], []),
    ],
)
def test_tables_give_their_text_column(name, content, columns):
    assert texts(api.prepare("lm", test=write(name, *content), columns=columns)) == LINES


def test_a_row_that_looks_like_a_header_further_down_is_data():
    words = ["head", "body", "foot"]
    table = write("a.tsv", *(f"{n}\t{word}" for n, word in enumerate(words)))
    assert texts(api.prepare("lm", test=table, columns=["2"])) == words


def test_a_side_of_a_translation_dataset():
    pairs = api.prepare("translate", test=write("a.tsv", "en\tde\tnote", "a dog\tein Hund\tn"))
    for columns, text in [([], "ein Hund"), (["source"], "a dog"), (["English"], "a dog")]:
        [row] = rows(api.prepare("lm", test=pairs, columns=columns))
        assert list(row.items())[3:] == [("text", text), ("note", "n")]
    with pytest.raises(S2SError, match="no side in fr"):
        api.prepare("lm", test=pairs, columns=["fr"])


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", ["", " "], {}, "no text found"),
        ("a.csv", ["review,stars", "good,5"], {}, "a.csv:1: found no text among 'review'"),
        ("a.tsv", ["text\ttext", "a\tb"], {}, "more than one column"),
        ("a.tsv", ["text\tid", "a\t1\tb"], {}, "a.tsv:2: 3 cells, not 2"),
        ("a.jsonl", ['{"text": "a"}', '{"text": ["b"]}'], {}, "a.jsonl:2: 'text' must be a string"),
        ("a.csv", ["id,type,message", "1,text,Hello"], {}, "a.csv:1: found no text among 'id'"),
        ("a.csv", ["text,id\ra,1"], {}, "not CR alone"),
        ("a.tmx", ["<tmx/>"], {}, "prepare translate"),
        ("a.txt", ["a"], {"langs": "en-de"}, "--langs is for pairs"),
        ("a.txt", ["a"], {"max_ratio": 2}, "--max-ratio is for pairs"),
        ("a.txt", ["a"], {"columns": ["text"]}, "--columns is for tables"),
        ("a.tsv", ["a\tb"], {"columns": ["1", "2"]}, "reads one column"),
    ],
)
def test_bad_input_is_refused(name, content, options, message):
    with pytest.raises(S2SError, match=message):
        api.prepare("lm", train=write(name, *content), **options)


def test_runs_of_lines_are_held_out():
    lines = [f"line {n}" if n % 10 else "Amen." for n in range(10_000)]
    data, numbers = api.prepare("lm", train=write("a", *lines)), defaultdict(list)
    for row in rows(data):
        numbers[row["split"]].append(int(row["id"].removeprefix("a:")))
    assert sorted(n for own in numbers.values() for n in own) == list(range(1, 10_001))
    for split in ("valid", "test"):
        starts = [n for n in numbers[split] if n - 1 not in numbers[split]]
        assert numbers[split] == [start + n for start in starts for n in range(100)]
        assert [start // 2000 for start in starts] == list(range(5))
        assert data.manifest.details["splits"][split]["in_train"] == 50
    assert api.inspect(api.prepare("lm", train=write("b", *"xyz"))).splits == {
        "train": 1, "valid": 1, "test": 1,
    }  # fmt: skip


def test_training_loses_its_copies_of_held_out_lines_unless_they_are_short(caplog):
    brace = " " * 20 + "}"
    book = [f"This is line number {n}." if n % 10 else brace for n in range(500)]
    data = api.prepare("lm", train=write("a", *book * 3))
    held = {*texts(data, "valid"), *texts(data)}
    assert held.intersection(texts(data, "train")) == {brace}
    assert "copy of a held-out line" in caplog.text and "also in train" not in caplog.text

    bare = api.prepare("lm", train="a", drop_duplicates=True, drop_overlap=True)
    assert all(texts(bare, split) == texts(data, split) for split in ("valid", "test"))
    assert texts(bare, "train") == list(dict.fromkeys(texts(data, "train")))

    api.prepare("lm", train=write("c", *"xyz" * 100))
    assert "15 of 15 test lines also in train, which keeps lines of under 20 bytes" in caplog.text


@pytest.mark.parametrize("type", ["bpe", "unigram", "char", "word"])
def test_each_row_is_its_text_and_the_end_token(type):
    unseen = ["…，² 🐕\tb  c", "", "<pad>"]
    raw = api.prepare("lm", train=write("a", *LINES * 5), test=write("b", *unseen), held_out=0)
    data = api.tokenize(raw, type=type)
    tokenizer, ids = Tokenizer.load(data.path), [row["text_ids"] for row in rows(data)]
    assert all(row.index(tokenizer.eos_id) == len(row) - 1 for row in ids)
    expected = [" ".join(it.split()) if type == "word" else it for it in LINES * 5 + unseen]
    assert tokenizer.decode(ids) == expected

    more = api.tokenize(api.prepare("lm", train="b", test="b", held_out=0), like=data)
    whole = api.merge(data, more)
    assert [row["text_ids"] for row in rows(whole)] == ids + ids[-3:]
    assert whole.manifest.details["splits"]["train"]["text_tokens"] == sum(map(len, ids))


def test_the_penn_treebank_has_one_token_for_each_word(data, s2s):
    files = [(f"--{it}", data / f"ptb/ptb.{it}.txt.xz") for it in ("train", "valid", "test")]
    prepared = s2s("prepare", "lm", *(word for pair in files for word in pair))
    details = api.tokenize(prepared.stdout.strip(), type="word").manifest.details
    counts = {split: own["text_tokens"] for split, own in details["splits"].items()}
    assert counts == {"train": 929_589, "valid": 73_760, "test": 82_430}
    assert details["tokenizer"]["vocab_size"] == 9_999 + 4 + 256 + 1
