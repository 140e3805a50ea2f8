"""The recipes for audio on real corpora, with the real commands and a few steps of training."""

import hashlib
import subprocess
import sys
import tarfile
from pathlib import Path

from s2s.stages.inspect import inspect, rows

PIPELINES = Path(__file__).parents[2] / "pipelines"
BRIEF = ["MINUTES=", "TRAIN_OPTIONS=--max-steps 2 --precision fp32 --threads 1"]


def make(recipe, *settings, code=0):
    command = ["make", "-f", PIPELINES / recipe / "Makefile", f"S2S={sys.executable} -m s2s"]
    done = subprocess.run([*command, *settings], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stderr


def printed(stage):
    return Path(f"work/{stage}.out").read_text().strip()


def sample(source, name, keep):
    """A smaller tar, with the members whose names pass `keep`."""
    Path("small").mkdir(exist_ok=True)
    with tarfile.open(source) as whole, tarfile.open(f"small/{name}", "w:gz") as part:
        for member in whole:
            if keep(member.name):
                part.addfile(member, whole.extractfile(member))
    return "DATA=small"


def test_an4_is_scored_with_and_without_its_ngram_model(data):
    settings = [f"DATA={data / 'an4'}", *BRIEF, "LM_OPTIONS=--beam 2"]
    make("an4", *settings, "all", "tuned")
    assert inspect(printed("prepare")).splits == {"train": 901, "valid": 47, "test": 130}
    assert inspect(printed("ngram-prepare")).splits == {"train": 901}
    for stage in ("score", "lm-score", "tuned-score"):
        assert "wer" in printed(stage)
    make("an4", *settings, "--question")


def test_librispeech_from_a_download_to_a_dataset(data):
    sums = []
    for part, speaker in [("train-clean-100", 1737), ("dev-clean", 32), ("test-clean", 669)]:
        sample(
            data / "librispeech/dev_flac.tar",
            f"{part}.tar.gz",
            lambda it, n=speaker: f"/{n}/" in it,
        )
        digest = hashlib.sha256(Path(f"small/{part}.tar.gz").read_bytes()).hexdigest()
        sums.append(f"{digest}  {part}.tar.gz\n")
    Path("sums").write_text("".join(sums))
    mirror = f"URL={Path('small').resolve().as_uri()}"
    assert "checksum is not the one" in make("librispeech", mirror, "download", code=2)
    make("librispeech", mirror, "CHECKSUMS=sums", "tokenize")
    found = {(row["split"], row["speaker"]) for row in rows(printed("tokenize"))}
    assert found == {("train", "1737"), ("valid", "32"), ("test", "669")}


def test_fsdd_in_both_of_its_splits(data):
    few = sample(data / "fsdd/fsdd.tar", "v1.0.9.tar.gz", lambda it: it[-7] == "_")
    make("fsdd", few, *BRIEF)
    assert "accuracy" in printed("score")
    takes = {(row["split"] == "test", row["file"][-6] < "5") for row in rows(printed("prepare"))}
    assert takes == {(True, True), (False, False)}
    make("fsdd", few, "LEAVE_OUT=george", "prepare")
    voices = {
        (row["split"] == "test", row["speaker"] == "george") for row in rows(printed("prepare"))
    }
    assert voices == {(True, True), (False, False)}
    assert "no such speaker" in make("fsdd", few, "LEAVE_OUT=goerge", "prepare", code=2)
