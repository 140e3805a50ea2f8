"""Published models against transformers. They are downloaded once, about 1.5 GB in all."""

import shutil

import pytest
import transformers

import s2s
from s2s.convert.hub import HubSource, Unreachable
from s2s.text.tokenizer import Tokenizer

INPUTS = {
    "google-t5/t5-small": [
        "translate English to German: Two dogs play in the snow, don't they?",
        "translate English to French: " + "The committee met again on Monday. " * 24,
        "The <extra_id_0> walks in <extra_id_1> park",
    ],
    "google/flan-t5-small": ["What is the capital of France?", "Write a sentence about a dog."],
    "facebook/bart-base": ["UN Chief Says There Is No <mask> in Syria", "Zwei Hunde spielen."],
    "distilbert/distilgpt2": ["The history of the city began", "Hello"],
}
AWKWARD = [
    "„Größer“, sagte sie – ½ kg für 3,50 € … l'été ; n'est-ce pas ?",
    "  It 's two   spaces ,\ta tab\nand a\u00a0no-break space . ",
    "雪の中で遊ぶ犬 🐕‍🦺 हिंदी Привет ｆｕｌｌ ﬁ e\u0301 \u200b▁ {x} <b>~</b>",
    "<extra_id_99>a<extra_id_7> b <mask>c",
    "x",
]


@pytest.fixture(scope="module", params=INPUTS)
def name(request):
    try:
        HubSource(f"hf:{request.param}")
    except Unreachable as error:
        pytest.skip(str(error))
    return request.param


def test_a_published_model_matches_transformers(name, compare, record_property, tmp_path):
    record_property("largest logit difference", compare(f"hf:{name}", INPUTS[name]))

    model = s2s.convert(f"hf:{name}")
    assert model.manifest.details["source"]["licence"] == "apache-2.0"
    ours, theirs = Tokenizer.load(model.path), transformers.AutoTokenizer.from_pretrained(name)
    ids = theirs(AWKWARD).input_ids
    assert ours.encode_source(AWKWARD) == ids
    assert ours.decode(ids) == theirs.batch_decode(ids, skip_special_tokens=True)
    assert ours.never_output == list(range(len(theirs), ours.vocab_size))
    assert ours.eos_id not in ours.encode_target(["</s> <|endoftext|>"])[0][:-1]
    shutil.rmtree(tmp_path / "cache")
