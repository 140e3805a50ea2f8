"""A plain install has the newest `tokenizers`, while transformers holds these tests to an older."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_speech
import tokenizers

import s2s

TEXTS = [
    "a dog runs in the snow.",
    "  two  dogs\tplay .\n",
    "ｄｏｇ 雪 🙂 e\u0301 ▁",
    "a <mask> and<extra_id_3> dog",
    "<s> a </s> dog</s><pad> <unk> <|endoftext|>",
    "",
]
# Many texts at once take another path. Each id alone may be part of a character.
REPORT = """
import json, sys, s2s
from s2s.text.tokenizer import Tokenizer

texts = json.loads(sys.argv[1])
for folder in sys.argv[2:]:
    model = s2s.convert(folder)
    it = Tokenizer.load(model.path)
    ids = it.encode_source(texts) + it.encode_target(texts * 500)[: len(texts)]
    decoded = it.decode([*ids, *([id_] for id_ in range(it.vocab_size))])
    print(json.dumps([repr(model.manifest.files), it.vocabulary(), ids, decoded]))
"""


def test_it_converts_to_the_same_files_ids_and_text(tiny):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--retries=0", "--target=newest"]
    if subprocess.run([*pip, "tokenizers"]).returncode:
        pytest.skip("pip cannot download tokenizers")
    if Path(f"newest/tokenizers-{tokenizers.__version__}.dist-info").exists():
        pytest.skip("the other tests have the newest")
    tiny_speech.whisper(Path("whisper"))
    folders = [*map(tiny, ["t5", "bart", "gpt2"]), "whisper"]

    def report(cache, *paths):
        path = os.pathsep.join([*paths, str(Path(s2s.__file__).parents[1])])
        env = os.environ | {"PYTHONPATH": path, "S2S_CACHE": cache}
        command = [sys.executable, "-c", REPORT, json.dumps(TEXTS), *folders]
        return list(map(json.loads, subprocess.check_output(command, env=env).splitlines()))

    expected = report("old")
    assert len(expected) == len(folders)
    assert report("new", "newest") == expected
