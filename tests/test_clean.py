import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

import s2s as api
from s2s import S2SError
from s2s.stages import clean as stage
from s2s.store.artifact import RUN_MANIFEST, Artifact
from s2s.store.lock import writer_lock
from s2s.store.publish import Recipe, publish

WORK = Path("s2s-work")


def make(label, kind="dataset", output=None, **inputs):
    recipe = Recipe("stage", 1, kind, "translate", {"label": label}, inputs)
    return publish(recipe, output, lambda draft: (draft.folder / "part").write_text(label))


def start_run(folder, dataset):
    recipe = Recipe("train", 1, "run", "translate", inputs={"dataset": dataset})
    folder = recipe.folder(folder)
    folder.mkdir(parents=True)
    recipe.manifest(folder).write(folder, RUN_MANIFEST)
    return publish(replace(recipe, kind="model"), folder / "checkpoints/step-1", lambda draft: None)


def age(days=30):
    for path in WORK.iterdir():
        os.utime(path, (time.time() - days * 86400,) * 2)


def survivors(*artifacts, **options):
    api.clean(delete=True, **options)
    return [artifact.path.exists() for artifact in artifacts]


def test_the_command_lists_and_deletes_only_when_told(s2s):
    raw = make("raw")
    old, needed = make("old", dataset=raw), make("needed")
    age()
    new = make("new", dataset=needed)
    done = s2s("clean")
    fates = {line.split()[0]: line.rpartition("  ")[2] for line in done.stdout.splitlines()}
    assert [fates[it.path.name] for it in (raw, old, needed, new)] == [
        "unused",
        "unused",
        f"kept: needed by {new.path.name}",
        "kept: used lately",
    ]
    assert "--delete deletes them" in done.stderr
    assert raw.path.exists()
    report = json.loads(s2s("clean", WORK, "--delete", "--json").stdout)
    assert sum(not entry["kept"] for entry in report["entries"]) == 2
    assert set(WORK.iterdir()) == {needed.path, new.path}


def test_runs_stay_with_all_that_they_were_made_from():
    raw = make("raw")
    tokens = make("tokens", dataset=raw)
    checkpoint = start_run(None, tokens)
    mean = make("mean", "model", model=checkpoint)
    outputs = make("outputs", "hypotheses", model=mean)
    found = survivors(raw, tokens, checkpoint, mean, outputs, older_than=0)
    assert found == [True, True, True, False, False]


def test_what_cannot_be_made_again_stays():
    checkpoint = start_run(None, make("tokens"))
    mean = make("mean", "model", model=checkpoint)
    shutil.rmtree(checkpoint.path)
    assert survivors(mean, make("imported", "model"), older_than=0) == [True, True]


def test_a_dataset_whose_input_is_gone_is_the_only_copy():
    raw = make("raw")
    tokens = make("tokens", dataset=raw)
    shutil.rmtree(raw.path)
    assert survivors(tokens, older_than=0) == [True]


@pytest.mark.parametrize("run", ["my-run", "runs/first"])
@pytest.mark.parametrize("work", [WORK, "../big/disk/s2s-work"])
def test_the_work_folder_may_move_behind_a_link(run, work, monkeypatch):
    Path("project").mkdir(), Path("big/disk").mkdir(parents=True)
    monkeypatch.chdir("project")
    tokens, other = make("tokens"), make("other")
    start_run(run, tokens)
    WORK.symlink_to(WORK.rename("../big/disk/s2s-work"))
    if work == WORK:  # Then the run is found from the link, even if that has moved since.
        monkeypatch.chdir(Path.cwd().rename("../renamed").resolve())
    assert survivors(tokens, other, work=work, older_than=0) == [True, False]


@pytest.mark.parametrize("closed", ["far", "far/model", "far/model/manifest.json"])
def test_a_user_that_cannot_be_read_is_not_taken_for_absent(closed, monkeypatch, caplog):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users.
        Path(folder).chmod(0o777)
        monkeypatch.chdir(folder)
        os.seteuid(user or 65534)  # Nothing is closed to root.
        try:
            tokens = make("tokens")
            make("model", "model", "far/model", dataset=tokens)
            Path("beside").mkdir(0)
            assert survivors(tokens, older_than=0) == [True]
            Path(closed).chmod(0)
            with pytest.raises(S2SError, match="permission denied"):
                stage.clean(older_than=0, delete=True)
            assert [entry.path.exists() for entry in stage.clean()] == [True]
            assert "permission denied" in caplog.text
        finally:
            os.seteuid(user)


def test_keep_takes_every_piped_path(s2s):
    first, second, other = make("first"), make("second"), make("other")
    s2s("clean", "--delete", "--older-than", 0, "--keep", "-", stdin=f"{first}\n{second}\n")
    assert [it.path.exists() for it in (first, second, other)] == [True, True, False]


@pytest.mark.parametrize("renamed", ["far", "far/away", "far/away/run"])
def test_a_run_elsewhere_keeps_its_data_until_it_is_deleted(renamed):
    tokens = make("tokens")
    start_run("far/away/run", tokens)
    assert survivors(tokens, older_than=0) == [True]
    Path(renamed).rename(f"{renamed}2")
    assert survivors(tokens, older_than=0) == [True]
    shutil.rmtree(f"{renamed}2")
    assert survivors(tokens, older_than=0) == [False]


def test_links_and_keep_protect_artifacts_and_their_inputs():
    raw, named, other = make("raw"), make("named"), make("other")
    linked = make("linked", dataset=raw)
    Path("mine").symlink_to(linked.path)
    found = survivors(raw, linked, named, other, keep=named, older_than=0)
    assert found == [True, True, True, False]
    with pytest.raises(S2SError, match="misspelt: no such"):
        api.clean(keep="misspelt", delete=True)


def test_nothing_that_s2s_did_not_make_or_name_is_deleted():
    noted, filed = make("noted"), make("filed")
    (noted.path / "notes.txt").touch()
    (filed.path / "later").mkdir()
    named, outside = make("named", output=WORK / "mine"), make("outside", output="outside")
    (WORK / f"stage-{outside.manifest.identity[:12]}").symlink_to("../outside")
    for name in ["stage-0123456789ab/a", "site/manifest.json", ".stage-0123456789ab.partial/a"]:
        (WORK / name).parent.mkdir()
        (WORK / name).write_text("{}")
    before = set(Path().rglob("*"))
    assert all(survivors(named, older_than=0))
    assert set(Path().rglob("*")) == before


def test_reading_or_asking_again_counts_as_use_and_inspecting_does_not():
    read, asked, inspected = make("read"), make("asked"), make("inspected")
    age()
    Artifact.open(read)
    make("asked")
    api.inspect(inspected)
    assert survivors(read, asked, inspected) == [True, True, False]


def test_readers_and_writers_keep_what_they_use():
    raw, written = make("raw"), make("written")
    tokens = make("tokens", dataset=raw)
    reader = Artifact.open(tokens)
    with writer_lock(written.path) as scratch:
        age()
        assert survivors(raw, tokens, written) == [True] * 3
        assert scratch.exists()
    del reader
    assert survivors(raw, tokens, written) == [False] * 3


def test_a_reader_who_comes_after_the_first_look_is_not_robbed(monkeypatch):
    raw = make("raw")
    tokens, delete = make("tokens", dataset=raw), stage._delete

    def late(*arguments):
        Artifact.open(tokens)
        return delete(*arguments)

    age()
    monkeypatch.setattr(stage, "_delete", late)
    assert survivors(raw, tokens) == [True, True]


def test_what_a_killed_writer_left_is_cleared():
    script = (
        "import os; from s2s.store.publish import Recipe, publish\n"
        "publish(Recipe('stage', 1, 'dataset', 'translate'), None, lambda draft: os._exit(0))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [entry.kind for entry in api.clean()] == ["leftover"]
    api.clean(delete=True)
    assert list(WORK.iterdir()) == []


def test_in_doubt_nothing_is_deleted():
    with pytest.raises(S2SError, match="no such work folder"):
        api.clean()
    tokens = make("tokens")
    with pytest.raises(S2SError, match="is an artifact"):
        api.clean(tokens)
    with pytest.raises(S2SError, match="--older-than nan"):
        api.clean(older_than=float("nan"))
    (start_run("run", tokens).path.parents[1] / RUN_MANIFEST).write_text('{"format": "s2s", "fo')
    with pytest.raises(S2SError, match="cannot tell what"):
        api.clean(older_than=0, delete=True)
    assert tokens.path.exists()
