"""Preparing texts with a label each, and sentences with a tag for each word."""

import json
import logging
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

from s2s import merge, prepare
from s2s.errors import S2SError
from s2s.stages.inspect import rows
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

REVIEWS = [("fine, really", "1"), ('a "film"; no', "0"), ("quite good", "1"), ("dull stuff", "0")]
TAGGED = [("Ann Lee # 1", "B-PER I-PER O O"), ("#rome", "B-LOC")]


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("s2s"), "propagate", True)
    caplog.set_level(logging.INFO, "s2s")
    return caplog


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, newline="")
    return name


def found(dataset, split="train", *columns):
    columns = columns or ("text", "tags" if dataset.manifest.task == "tag" else "label")
    return [tuple(row[name] for name in columns) for row in rows(dataset, split)]


def read(task, name, text, **options):
    return prepare(task, train=write(name, text), held_out=0, **options)


def lines(pattern, header=""):
    quoted = ((text, '"' + text.replace('"', '""') + '"', label) for text, label in REVIEWS)
    return header + "".join(pattern.format(text=t, quoted=q, label=n) for t, q, n in quoted)


TEXT_FORMS = {
    "clean.csv": lines("{quoted},{label}\n", "text,label\n"),
    "saved.csv": lines(
        "{label};{quoted};\r\n;;\r\n", "\ufeffReview;;\r\n\r\nSentiment;REVIEW ;\r\n"
    ),
    "dated.csv": lines("{quoted},{label}\n", "Reviews,May\ntext,label\n"),
    "headerless.csv": lines("{label},{quoted}\n"),
    "titled.csv": lines("{label};{quoted}\n", "Export;\n"),
    "foreign.csv": lines("{quoted};{label}\n", "Kommentar;Note\n"),
    "glue.tsv": lines("{text} \t{label}\n", "sentence\tlabel\n"),
    "table.txt": lines("{text}\t{label}\n"),
    "lines": lines("{label} {text}\n"),
    "fasttext.txt": lines("__label__{label} {text}\n"),
    "numbers.jsonl": "".join(json.dumps({"text": t, "label": int(n)}) + "\n" for t, n in REVIEWS),
}


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_every_form_gives_the_same_texts_and_labels(name):
    dataset = read("classify", name, TEXT_FORMS[name])
    assert found(dataset) == REVIEWS
    assert dataset.manifest.details["splits"]["train"]["labels"] == {"0": 2, "1": 2}


def test_a_pipe_is_opened_once(s2s):
    done = s2s("prepare", "classify", "--test", "-", stdin=TEXT_FORMS["clean.csv"])
    assert found(prepare("classify", test=done.stdout.strip()), "test") == REVIEWS


def test_a_long_text_keeps_its_line_breaks_and_all_its_words():
    long = "one\n\ntwo " * 2000 + "end"
    text = f'Text;Label\n"{long}";a\nshort;b\n'.replace("\n", "\r\n")
    assert found(read("classify", "a.csv", text)) == [(long, "a"), ("short", "b")]


def test_pairs(said):
    table = "label\tgold_label\tsentence1\tsentence2\nx\tyes\ta\tb\nx\tno\ta\tc\nx\t-\ta\td\n"
    dataset = read("classify", "nli.tsv", table)
    pairs = [("a", "b", "yes"), ("a", "c", "no")]
    assert found(dataset, "train", "text", "text_pair", "label") == pairs
    assert "1 with no label" in said.text
    assert "there again" not in said.text
    turned = prepare("classify", test="nli.tsv", columns=["4", "3", "2"])
    assert found(turned, "test", "text", "text_pair") == [("b", "a"), ("c", "a")]
    with pytest.raises(S2SError, match=r"nli\.tsv has pairs of texts, but a\.csv has single"):
        prepare("classify", train="nli.tsv", test=write("a.csv", "text,label\na,no\n"))


@pytest.mark.parametrize(
    ("task", "name", "text", "message"),
    [
        ("classify", "a.csv", "review,class,sentiment\na,b,c\n", "could be sentiment or class"),
        ("classify", "a.csv", "text,stars\na,1\n", ":1: found no text and label among 'text', 'st"),
        ("classify", "a.csv", "text,label\na, b,1\n", ":2: 3 cells, not 2"),
        ("classify", "a.tsv", 'text\tlabel\n"a\nb"\t1\n', "give --format csv"),
        ("classify", "a.txt", "A dog runs\nThe cat sits\nWe go\n", "--format lines"),
        ("classify", "a.txt", "__label__a __label__b x\n", ":1: has 2 labels"),
        ("classify", "a.jsonl", '{"text": "a", "labels": [1, 2]}', "'labels' must be a string"),
        ("tag", "a", "a B-X\nb I-X\nc 0\n", ":3: '0' is not a tag"),
        ("tag", "a", "a B-X\nb\nc O\n", ":2: 1 column"),
        ("tag", "a", '"a"\t"B-X"\n', "its tags are in quotes"),
        ("tag", "a", "a\nb\n", "has no tags, which only --test may lack"),
        ("tag", "a.jsonl", '{"tokens": ["a"], "ner_tags": [3]}', "names such as B-PER"),
        ("tag", "a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', ":1: 2 words and 1 tags"),
    ],
)
def test_a_refusal_names_the_cause(task, name, text, message):
    with pytest.raises(S2SError, match=message):
        read(task, name, text)


def test_odd_labels_are_reported(said):
    train = write("a.csv", "text,label\na,Pos\nb,pos\nc,neg\nc,pos\nd, neg\n")
    prepare("classify", train=train, test=write("b.csv", "text,label\ne,meh\nf,\n"), held_out=0)
    for message in [
        "labels in train (3): 'neg' 2, 'pos' 2, 'Pos' 1",
        "test has labels that train lacks: 'meh' 1",
        "'pos' and 'Pos'",
        "other labels: 1, such as a:3 and a:4",
        "rows skipped for having no label: 1",
    ]:
        assert message in said.text


@pytest.mark.parametrize("text", ["id,text\n7,A dog\n8,A cat\n", "A dog\nA cat\n"])
def test_only_a_test_file_may_lack_labels(text):
    train, bare = write("train", TEXT_FORMS["lines"]), write("bare", text)
    dataset = prepare("classify", train=train, test=bare, held_out=0)
    assert found(dataset, "test") == [("A dog", ""), ("A cat", "")]
    with pytest.raises(S2SError, match="bare"):
        prepare("classify", train=train, valid=bare)


def test_a_sentence_is_no_header():
    text = "1 it has a big heart , body , and soul\n0 dull\n"
    assert found(read("classify", "a", text), "train", "label") == [("1",), ("0",)]


def test_duplicates_are_held_out_together():
    table = "".join(f"text {n % 40}\t{n % 3}\n" for n in range(120))
    dataset = prepare("classify", train=write("a.tsv", f"text\tlabel\n{table}"), held_out=5)
    texts = [set(found(dataset, split, "text")) for split in ("train", "valid", "test")]
    assert (list(map(len, texts)), len(set.union(*texts))) == ([30, 5, 5], 40)


def test_a_folder_for_each_class():
    for name in ["train/pos/1.txt", "train/neg/2", "train/unsup/3", "train/urls", "test/neg/4"]:
        write(f"imdb/{name}", f"review\r\n{Path(name).stem}\n")
    with tarfile.open("imdb.tar.gz", "w:gz") as tar:
        tar.add("imdb")
    wanted = [("review\n2", "neg"), ("review\n1", "pos")]
    for path in ("imdb", "imdb.tar.gz"):
        dataset = prepare("classify", train=path, held_out=0)
        assert (found(dataset), found(dataset, "test")) == (wanted, [("review\n4", "neg")])
    named = prepare("classify", train=["imdb/train/neg", "imdb/train/pos"], held_out=0)
    assert found(named) == wanted


TAG_FORMS = {
    "two": "Ann B-PER\nLee I-PER\n# O\n1 O\n\n#rome B-LOC\n",
    "tabs.tsv": "word\ttag\nAnn\tB-PER\nLee\tI-PER\n#\tO\n1\tO\n\t\n#rome\tB-LOC\n\t\n",
    "turned": "B-PER\tAnn\nI-PER\tLee\nO\t#\nO\t1\n\nB-LOC\t#rome\n",
    "conll2003": "-DOCSTART- -X- -X- O\n\n# sent_id = 1\nAnn N B-NP B-PER\nLee N I-NP I-PER\n"
    "# # O O\n1 CD B-NP O\n\n\n#rome N B-NP B-LOC",
    "germeval": "#\turl\t[2010]\n1\tAnn\tB-PER\tO\n2\tLee\tI-PER\tB-X\n3\t#\tO\tO\n4\t1\tO\tO\n\n"
    "1\t#rome\tB-LOC\tO\n",
    "lists.jsonl": "".join(
        json.dumps({"tokens": text.split(), "ner_tags": tags.split()}) + "\n"
        for text, tags in TAGGED
    ),
}


@pytest.mark.parametrize("name", TAG_FORMS)
def test_every_form_gives_the_same_words_and_tags(name):
    assert found(read("tag", name, TAG_FORMS[name])) == TAGGED


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("科0 技1 全0 10 01 人0", "科 技 全 1 0 人"),
        ("10 21 30", "10 21 30"),
        ("A1 B5 C0 D1", "A1 B5 C0 D1"),
        ("A0 B0", "A0 B0"),
        ("A0 B1 C", "A0 B1 C"),
        ("a \u3000 b\xa0c", "a _ b_c"),
    ],
)
def test_positions_are_removed_only_where_every_token_has_one(tokens, text):
    conll = "".join(f"{token}\tO\n" for token in tokens.split(" "))
    assert found(read("tag", "a", conll), "train", "text") == [(text,)]


def test_parts_of_speech_in_conllu():
    words = [("1-2", "zum", "_"), ("1", "zu", "ADP"), ("2", "dem", "DET"), ("3", "#", "SYM")]
    text = "".join("\t".join([n, word, "_", tag, *"______"]) + "\n" for n, word, tag in words)
    dataset = read("tag", "a.conllu", f"# text = zum #\n{text}")
    assert found(dataset) == [("zu dem #", "ADP DET SYM")]
    assert dataset.manifest.details["splits"]["train"]["scheme"] == "plain"


def test_a_models_outputs_become_labels_and_datasets_merge():
    def fill(draft):
        columns = {"id": "a", "text": "new", "text_pair": "", "label": "", "output": "1"}
        with ShardWriter(draft, "test") as writer:
            writer.write(pa.record_batch({name: [it] for name, it in columns.items()}))

    decoded = publish(Recipe("decode", 1, "hypotheses", "classify", input="text"), "out", fill)
    real = read("classify", "a.csv", TEXT_FORMS["clean.csv"])
    whole = merge(real, prepare("classify", train=decoded, held_out=0))
    assert found(whole) == [*REVIEWS, ("new", "1")]
    assert whole.manifest.details["splits"]["train"]["labels"] == {"1": 3, "0": 2}


@pytest.mark.parametrize(
    ("task", "path", "size", "start"),
    [
        ("classify", "sst2/stsa.binary.dev.xz", 872, "one long"),
        ("classify", "sst2/glue", 872, "it 's a"),
        ("tag", "resume_ner/test.char.bmes.xz", 477, "常 建 良"),
        ("tag", "weibo_ner/weiboNER_2nd_conll.train.xz", 1350, "科 技 全"),
        ("tag", "wnut17", 1287, "& gt ;"),
    ],
)
def test_real_corpora(data, task, path, size, start):
    split = "valid" if path.endswith("glue") else "test"
    texts = found(prepare(task, **{split: data / path}), split, "text")
    assert (len(texts), texts[0][0][: len(start)]) == (size, start)
