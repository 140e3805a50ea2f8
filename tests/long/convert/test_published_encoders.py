"""Published encoders against transformers. They are downloaded once, about 5 GB in all."""

import shutil

import pytest
from convert.encoders import compare_encoder

import s2s
from s2s.convert.hub import HubSource, Unreachable
from s2s.store.lines import read_lines

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NAMES = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "distilbert/distilbert-base-uncased",
    SENTIMENT,
    "dslim/bert-base-NER",
    "facebook/bart-large-mnli",
]
TEXTS = [
    "Angela Merkel met the board of Siemens in Munich, didn't she?",
    "„Größer“, sagte sie – ½ kg für 3,50 € … ``l'été'' ; n'est-ce pas ?",
    "  It 's two   spaces ,\ta tab\nand a\u00a0no-break space . ",
    "雪の中で遊ぶ犬 🐕‍🦺 हिंदी Привет ｆｕｌｌ ﬁ e\u0301 \u200b {x} <b>~</b>",
    "The committee met again on Monday. " * 20,
    "x",
]


def reachable(name):
    try:
        HubSource(f"hf:{name}")
    except Unreachable as error:
        pytest.skip(str(error))
    return f"hf:{name}"


@pytest.mark.parametrize("name", NAMES)
def test_a_published_encoder_matches_transformers(name, record_property, tmp_path):
    record_property("largest difference", compare_encoder(reachable(name), TEXTS))
    shutil.rmtree(tmp_path / "cache")


@pytest.mark.parametrize(("precision", "most_lost"), [("fp32", 0), ("auto", 0.5), ("int8", 0.5)])
def test_the_sentiment_model_keeps_its_accuracy(precision, most_lost, data):
    lines = list(read_lines(data / "sst2/glue/dev.tsv.xz"))[1:]
    texts, ids = zip(*(line.split("\t") for line in lines), strict=True)
    found = s2s.load(reachable(SENTIMENT), precision=precision).decode(list(texts))
    right = sum(
        label == ("NEGATIVE", "POSITIVE")[int(id_)] for label, id_ in zip(found, ids, strict=True)
    )
    assert right >= 794 - most_lost / 100 * len(texts)  # transformers gets 794 of the 872 right.
