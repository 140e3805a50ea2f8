import gzip
import os
import random
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from s2s.stages.inspect import inspect, rows

RECIPE = Path(__file__).parents[1] / "pipelines/multi30k/Makefile"
STAGES = ["prepare", "tokenize", "train", "average", "decode", "score"]
BRIEF = ["MINUTES=", "TRAIN_OPTIONS=--max-steps 2 --set valid_metric=loss", "BEAM=1"]

# Stands in for s2s where only the rules are under test. Like s2s, it names by identity.
STAND_IN = """\
[[ "$*" == *fail* ]] && exit 2
folder=$S2S_WORK/$1-$({ echo "$@"; cat; } | cksum | tr -d ' ')
mkdir -p "$folder" && touch "$folder/manifest.json" && echo "$folder"
"""


def make(*settings, code=0):
    """The stages that ran, and stderr."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    done = subprocess.run(
        ["make", "-f", RECIPE, f"S2S={sys.executable} -m s2s", *settings],
        env=env | {"no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    lines = done.stdout.splitlines()
    return [line.split()[1] for line in lines if line.startswith("s2s ")], done.stderr


@pytest.fixture
def corpus():
    rng = random.Random(0)
    words = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
    Path("corpus").mkdir()
    for name, count in [("train", 200), ("val", 8), ("test_2016_flickr", 8)]:
        rows = [rng.choices(list(words), k=5) for _ in range(count)]
        for lang, spell in [("en", str), ("de", words.get)]:
            text = "".join(" ".join(map(spell, row)) + "\n" for row in rows)
            Path(f"corpus/{name}.{lang}.gz").write_bytes(gzip.compress(text.encode()))
    return "DATA=corpus"


@pytest.fixture
def mirror():
    """A server for the folder `corpus`."""
    handler = partial(SimpleHTTPRequestHandler, directory=Path("corpus").resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"URL=http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_recipe_reaches_a_score(corpus):
    settings = (corpus, "MODEL=transformer-tiny", "MINUTES=", "TRAIN_OPTIONS=--max-steps 4")
    assert make(*settings)[0] == STAGES
    assert "tok:13a" in Path("work/score.out").read_text()
    make(*settings, "--question")
    assert make(*settings, "SCORE_OPTIONS=--min bleu=101", code=2)[0] == ["score"]


def test_only_what_follows_a_change_is_redone(corpus):
    Path("stand-in").write_text(STAND_IN)
    settings = [corpus, "S2S=bash stand-in"]
    assert make(*settings, "tokenize")[0] == STAGES[:2]
    assert make(*settings)[0] == STAGES[2:]
    for change, first in [
        ("BEAM=2", "decode"),
        ("TRAIN_OPTIONS=--set 'name=a, (b) #c'", "train"),
        ("VOCAB_SIZE=100", "tokenize"),
    ]:
        settings.append(change)
        assert make(*settings)[0] == STAGES[STAGES.index(first) :]
        assert make(*settings)[0] == []

    for _ in range(2):
        assert make(*settings, "BEAM=fail", code=2)[0] == ["decode"]
    assert make(*settings)[0] == ["decode", "score"]
    shutil.rmtree(Path("work/average.out").read_text().strip())
    assert make(*settings)[0] == STAGES[3:]
    Path("corpus/val.de.gz").touch()
    assert make(*settings)[0] == STAGES


def printed(stage):
    return Path(f"work/{stage}.out").read_text().strip()


def pairs(stage, split, target="target"):
    return [(row["source"], row[target]) for row in rows(printed(stage), split)]


def test_a_student_learns_from_the_teachers_outputs_and_is_tested_on_references(digits, trained):
    Path("corpus").mkdir()
    for name, split in [("train", "valid"), ("val", "test"), ("test_2016_flickr", "test")]:
        for lang, spell in [
            ("nb", lambda row: row["source"]),
            ("en", lambda row: row["target"][1:]),
        ]:
            text = "".join(spell(row) + "\n" for row in rows(digits, split))
            Path(f"corpus/{name}.{lang}.gz").write_bytes(gzip.compress(text.encode()))
    settings = ["DATA=corpus", "SRC=nb", "TGT=en", f"TEACHER={trained}", *BRIEF]
    assert make(*settings, "distill")[0] == ["prepare", "decode", *STAGES]
    assert pairs("student-prepare", "train") == pairs("teacher-decode", "train", "output")
    assert pairs("student-prepare", "train") != pairs("prepare", "train")
    for split in ("valid", "test"):
        assert pairs("student-prepare", split) == pairs("prepare", split)
    assert (
        inspect(printed("student-tokenize")).details["tokenizer"]
        == digits.manifest.details["tokenizer"]
    )
    assert "tok:13a" in printed("student-score")
    make(*settings, "distill", "--question")


def test_back_translations_are_sources_beside_the_real_pairs(corpus):
    mono = ["eins eins zwei", "fünf vier", "drei"]
    Path("mono.de").write_text("\n".join(mono))
    settings = [corpus, "MODEL=transformer-tiny", "MONO=mono.de", *BRIEF]
    assert make(*settings, "mixed-prepare")[0] == ["prepare", *STAGES[:5], "prepare"]
    real = pairs("prepare", "train")
    assert pairs("reverse-prepare", "train") == [pair[::-1] for pair in real]
    made = [pair[::-1] for pair in pairs("reverse-decode", None, "output")]
    assert [target for _, target in made] == mono
    # A model this young may write what prepare rejects.
    rejected = "rejected" in inspect(printed("mixed-prepare")).splits
    found = pairs("mixed-prepare", "train") + (
        pairs("mixed-prepare", "rejected") if rejected else []
    )
    assert sorted(found) == sorted(real + made)
    assert inspect(printed("mixed-prepare")).details["pairs"] == [["en", "de"]]
    assert pairs("mixed-prepare", "test") == pairs("prepare", "test")


def test_the_branches_share_the_recipes_stages(corpus):
    Path("stand-in").write_text(STAND_IN)
    Path("mono.de").touch()
    settings = [corpus, "S2S=bash stand-in"]
    make(*settings)
    assert make(*settings, "distill")[0] == ["decode", *STAGES]
    assert make(*settings, "distill", "STUDENT_VOCAB_SIZE=90")[0] == STAGES[1:]
    assert "needs MONO=FILE" in make(*settings, "backtranslate", code=2)[1]
    settings += ["backtranslate", "MONO=mono.de"]
    assert make(*settings)[0] == [*STAGES[:5], *STAGES]
    assert make(*settings)[0] == []
    Path("mono.de").touch()
    assert make(*settings)[0] == make(*settings, "REVERSE=mine")[0] == ["decode", *STAGES]


def test_a_missing_file_is_named():
    assert "nowhere/train.en.gz: no such file" in make("DATA=nowhere", code=2)[1]


def test_a_download_with_the_wrong_checksum_is_not_kept(corpus, mirror):
    assert "train.en.gz: its checksum is not" in make(mirror, code=2)[1]
    assert list(Path("work/data").iterdir()) == []


def test_downloads_are_checked_after_decompression(data, mirror):
    Path("corpus").mkdir()
    for path in (data / "multi30k").glob("*.gz"):
        recompressed = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=1)
        Path("corpus", path.name).write_bytes(recompressed)
    make(mirror, "download")
    make(mirror, "download", "TGT=fr")
    assert len(list(Path("work/data").iterdir())) == 9
    make(mirror, "download", "--question")
