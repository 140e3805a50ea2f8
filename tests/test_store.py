import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from s2s.errors import S2SError
from s2s.store import lock
from s2s.store.artifact import RUN_MANIFEST, Artifact
from s2s.store.publish import Recipe, publish

# Says when it is half way through writing "out", then waits for a line before it goes on.
WRITER = """
import logging, sys
from s2s.store.publish import Recipe, publish

def write(draft):
    (draft.folder / "first").write_text(sys.argv[1])
    print("writing", flush=True)
    input()
    (draft.folder / "second").write_text(sys.argv[1])

logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
publish(Recipe("average", 1, "model", "translate", {"text": sys.argv[1]}), "out", write)
"""

# Dies, with no chance to tidy up, just before its Nth step that changes or opens a file.
DYING_WRITER = """
import os, sys
from s2s.store.publish import Recipe, publish

steps = 0

def die_in_time(event, arguments):
    global steps
    if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        steps += 1
        if steps == fatal_step:
            os.kill(os.getpid(), 9)

def write(draft):
    for name in ("first", "second"):
        (draft.folder / name).write_text("new")

for fatal_step in range(1, 1000):
    print("ready", flush=True)
    input()
    if not os.fork():
        sys.addaudithook(die_in_time)
        publish(Recipe("average", 1, "model", "translate", {"text": "new"}), "out", write)
        os._exit(0)
    if os.wait()[1] != 9:
        break
"""


def recipe(text="old", **inputs):
    return Recipe("average", 1, "model", "translate", {"text": text}, inputs)


def model(output, text="old", **inputs):
    def write(draft):
        for name in ("first", "second"):
            (draft.folder / name).write_text(text)

    return publish(recipe(text, **inputs), output, write)


def texts(folder):
    found = Artifact.open(folder)
    return [(found.path / name).read_text() for name in found.manifest.files]


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def no_work(draft):
    pytest.fail("the artifact was written again")


def edit_manifest(folder, **fields):
    path = Path(folder, "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def start():
    processes = []

    def run(script, *words):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        processes.append(subprocess.Popen([sys.executable, "-c", script, *words], **pipes))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def test_the_manifest_lists_files_and_inputs():
    model("deep/out", parent=model("in"))
    stored = json.loads(Path("deep/out/manifest.json").read_text())
    assert (stored["kind"], stored["task"], stored["format_version"]) == ("model", "translate", 1)
    assert stored["files"]["first"]["sha256"] == hashlib.sha256(b"old").hexdigest()
    assert stored["inputs"]["parent"]["path"] == "../../in"
    assert names("deep") == ["out"]


def test_identity_is_content_options_and_revision_but_not_place(monkeypatch):
    base = recipe(parent=model("a"))
    assert recipe(parent=model("b")).identity == base.identity
    others = [
        recipe(parent=model("c", "other")),
        replace(base, options={"text": "other"}),
        replace(base, revision=2),
        replace(base, file_hashes=["0"]),
    ]
    assert len({other.identity for other in [base, *others]}) == 5
    assert model(None).path == Path("s2s-work", f"average-{recipe().identity[:12]}")
    monkeypatch.setenv("S2S_WORK", "elsewhere")
    assert model(None).path.parent == Path("elsewhere")


def test_a_rerun_touches_the_manifest_and_does_no_work():
    first = model("out")
    os.utime("out/manifest.json", (0, 0))
    assert publish(recipe(), "out", no_work) == first
    assert Path("out/manifest.json").stat().st_mtime > 0


def test_a_damaged_artifact_is_refused_then_mended_by_a_rerun():
    (model("out").path / "second").write_text("")
    with pytest.raises(S2SError, match=r"out/second: missing or changed.*s2s average"):
        Artifact.open("out")
    assert texts(model("out")) == ["old", "old"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_other_inputs_replace_an_artifact_even_through_a_link(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(lock, "_exchange", lambda *folders: False)
    Path("link").symlink_to(model("out"))
    model("link", "new")
    assert texts("out") == ["new", "new"]
    assert names() == ["link", "out"]


def test_a_failure_leaves_the_old_artifact_and_no_litter():
    def fail(draft):
        (draft.folder / "first").write_text("new")
        raise OSError("the disk is full")

    model("out")
    with pytest.raises(OSError, match="full"):
        publish(recipe("new"), "out", fail)
    assert (texts("out"), names()) == (["old", "old"], ["out"])


@pytest.mark.parametrize("replacing", [False, True])
def test_whole_or_absent_when_killed_at_any_step(start, replacing):
    writer = start(DYING_WRITER)
    seen = []
    writer.stdout.readline()
    while True:
        # The dead writer's lock and scratch folder must not stand in the next one's way.
        assert texts(model("out")) == ["old", "old"]
        assert names() == ["out"]
        if not replacing:
            shutil.rmtree("out")
        writer.stdin.write("\n")
        more = writer.stdout.readline()
        seen.append(tuple(texts("out")) if Path("out").exists() else None)
        if not more:
            break
    assert len(seen) > 10
    assert set(seen) == {("old", "old") if replacing else None, ("new", "new")}


def test_a_second_writer_waits_and_reuses_the_result(start):
    first = start(WRITER, "new")
    assert first.stdout.readline() == "writing\n"
    second = start(WRITER, "new")
    assert second.stdout.readline().startswith("waiting for another process")
    assert not Path("out").exists()
    first.stdin.write("\n")
    assert second.stdout.read() == "out is up to date\n"
    assert (first.wait(), second.wait(), texts("out")) == (0, 0, ["new", "new"])


def test_a_waiting_writer_takes_over_from_a_dead_one(start):
    first = start(WRITER, "old")
    first.stdout.readline()
    second = start(WRITER, "new")
    assert second.stdout.readline().startswith("waiting")
    first.kill()
    second.stdin.write("\n")
    assert (second.wait(), texts("out"), names()) == (0, ["new", "new"], ["out"])


@pytest.mark.parametrize("name", ["out", "out/notes.txt", "out/manifest.json", "out/run.json"])
def test_what_s2s_did_not_make_is_never_overwritten(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text('{"name": "mine"}')
    with pytest.raises(S2SError, match=r"not made by s2s|not an s2s manifest"):
        publish(recipe(), "out", no_work)
    assert (Path(name).read_text(), names()) == ('{"name": "mine"}', ["out"])


def test_a_folder_that_appears_during_writing_is_not_overwritten():
    def write(draft):
        Path("out").mkdir()
        Path("out/notes.txt").write_text("mine")

    with pytest.raises(S2SError, match="not made by s2s"):
        publish(recipe(), "out", write)
    assert names("out") == ["notes.txt"]


def test_an_empty_folder_is_used_unless_it_is_the_current_one():
    with pytest.raises(S2SError, match="current folder"):
        model(".")
    Path("out").mkdir()
    assert texts(model("out")) == ["old", "old"]


def test_replacing_never_loses_an_input_training_or_a_users_file():
    old = model("out")
    with pytest.raises(S2SError, match="is an input"):
        model("out", "new", parent=old)
    with pytest.raises(S2SError, match="its kind is model, not dataset"):
        publish(replace(recipe("new"), kind="dataset"), "out", no_work)
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(S2SError, match=r"would delete notes\.txt"):
        model("out", "new")
    assert texts("out") == ["old", "old"]

    run = Path("run")
    run.mkdir()
    Recipe("train", 1, "run", "translate").manifest(run).write(run, RUN_MANIFEST)
    with pytest.raises(S2SError, match="holds training"):
        model(run)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2, "files": "laid out anew"}, "newer than this s2s reads.*upgrade"),
        ({"files": []}, "damaged"),
        ({"files": {"../notes.txt": {"bytes": 0, "sha256": ""}}}, "outside its folder"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused_and_kept(fields, message):
    edit_manifest(model("out"), **fields)
    with pytest.raises(S2SError, match=message):
        Artifact.open("out")
    with pytest.raises(S2SError, match=message):
        model("out", "new")


def test_inputs_are_found_when_moved_together_and_refused_when_gone_or_replaced():
    model("project/out", parent=model("project/in"))
    Path("project").rename("moved")
    child = Artifact.open("moved/out/manifest.json", "model")
    assert child.follow("parent", "give --data").path == Path("moved/in").resolve()

    Path("moved/in").rename("apart")
    with pytest.raises(S2SError, match=r"no longer at .*; give --data"):
        child.follow("parent", "give --data")
    child = publish(recipe(parent=Artifact.open("apart")), "moved/out", no_work)
    assert texts(child.follow("parent", "give --data")) == ["old", "old"]

    model("apart", "new")
    with pytest.raises(S2SError, match="has been replaced; give --data"):
        child.follow("parent", "give --data")
