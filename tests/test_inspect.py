import json
import math
import os
import pty
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from s2s.errors import S2SError
from s2s.stages.inspect import inspect, rows
from s2s.stages.inspect_hashes import verify
from s2s.store.artifact import RUN_MANIFEST
from s2s.store.lock import writer_lock
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

AWKWARD = '[bold]a[/x] :smile: \x1b[31m \x9b2J \u2028 \u202e "雪"\nb'
COMMAND = [sys.executable, "-m", "s2s", "inspect"]


def dataset(name, text="Hello.", train_rows=3, **inputs):
    def fill(draft):
        for split, count in [("test", 1), ("train", train_rows), ("rejected", 2)]:
            with ShardWriter(draft, split) as writer:
                ids = [f"{split}{index}" for index in range(count)]
                writer.write(pa.record_batch({"id": ids, "source": [text] * count}))
        draft.details = {
            "dropped": {"empty": 12345},
            "corpora": [{"name": text, "length": {"mean": 11.256}}],
            "loss": math.nan,
        }

    return publish(Recipe("prepare", 1, "dataset", "translate", {"text": text}, inputs), name, fill)


def model(name, **inputs):
    recipe = Recipe("average", 1, "model", "translate", inputs=inputs)
    return publish(recipe, name, lambda draft: (draft.folder / "weights").write_bytes(bytes(2500)))


def on_terminal(*words):
    reader, writer = pty.openpty()
    subprocess.run([*COMMAND, *words], stdout=writer, stderr=writer, check=True)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(writer)
    return shown


def test_summary(s2s):
    lines = s2s("inspect", stdin=f"{dataset('data')}\n").stdout.splitlines()
    assert lines[0].startswith("data: dataset for translate, made by s2s prepare")
    words = [line.split() for line in lines]
    for line in ["empty 12,345", "name length.mean", "Hello. 11.26", "train 3", "source string"]:
        assert line.split() in words
    assert "weights  2.5 kB" in s2s("inspect", model("model")).stdout


def test_json(s2s):
    found = json.loads(s2s("inspect", dataset("data"), "--json").stdout)
    assert (found["kind"], found["task"], found["finished"]) == ("dataset", "translate", True)
    assert list(found["splits"].items()) == [("train", 3), ("test", 1), ("rejected", 2)]
    assert found["details"]["loss"] is None
    shard = "test/00000.arrow"
    assert found["files"][shard]["bytes"] == Path("data", shard).stat().st_size
    assert list(inspect("data", "test").files) == [shard]


def test_inputs_are_followed_until_one_is_gone_or_replaced(s2s):
    model("model", dataset=dataset("tokens", "Other.", dataset=dataset("raw")))
    [tokens] = inspect("model").inputs
    assert (tokens.status, tokens.kind, tokens.inputs[0].status) == ("ok", "dataset", "ok")
    dataset("raw", "Changed.")
    assert f"    dataset: {Path.cwd() / 'raw'} (replaced)" in s2s("inspect", "model").stdout
    shutil.rmtree("tokens")
    assert f"  dataset: {Path.cwd() / 'tokens'} (gone)" in s2s("inspect", "model").stdout


def test_a_loop_of_inputs_ends():
    second = model("second", model=model("first"))
    model("first", model=second)
    assert inspect("first").inputs[0].inputs[0].status == "replaced"


def test_a_damaged_artifact_is_described_but_not_read(s2s):
    (dataset("data").path / "train/00000.arrow").write_bytes(b"")
    assert "Damaged: train/00000.arrow" in s2s("inspect", "data").stdout
    assert "missing or changed" in s2s("inspect", "data", "--rows", code=2).stderr


def test_rows_are_json_lines_that_keep_their_text(s2s):
    printed = s2s("inspect", dataset("data", AWKWARD), "--rows").stdout
    found = [json.loads(line) for line in printed.splitlines()]
    assert [row["id"] for row in found] == ["train0", "train1", "train2", "test0"]
    assert found[-1] == {"split": "test", "id": "test0", "source": AWKWARD}
    assert "雪" in printed
    assert [row["id"] for row in rows("data", "rejected")] == ["rejected0", "rejected1"]


def test_text_stays_text_on_a_terminal():
    dataset("data", AWKWARD, train_rows=12)
    summary, listing = on_terminal("data"), on_terminal("data", "--rows")
    for shown in (summary, listing):
        assert "[bold]a[/x] :smile: \\u001b[31m" in shown
        assert not set(shown) & set("\x1b\x9b\u2028\u202e")
    assert "train9" in listing
    assert "first 10 rows" in listing


def test_a_reader_may_leave_early():
    dataset("data", train_rows=20_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "data", "--rows"], **pipes) as process:
        assert json.loads(process.stdout.readline())["id"] == "train0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_missing_rows():
    with pytest.raises(S2SError, match="has no valid split, only"):
        inspect(dataset("data"), "valid")
    with pytest.raises(S2SError, match="this model has no rows"):
        next(rows(model("model")))


def test_a_run_is_unfinished_until_it_has_a_manifest(s2s):
    run = Path("run")
    for step in (10, 9):
        model(run / f"checkpoints/step-{step}")
    manifest = Recipe("train", 1, "run", "translate").manifest(run)
    replace(manifest, details={"step": 10}).write(run, RUN_MANIFEST)
    (run / "log.jsonl").write_text('{"step": 9, "loss": 3.5}\n{"step": 10, "loss": 3.25}\n{"st')
    assert "Unfinished" in s2s("inspect", run).stdout
    found = inspect(run)
    assert found.checkpoints == ["step-9", "step-10"]
    assert found.last_log == {"step": 10, "loss": 3.25}
    assert [entry["step"] for entry in rows(run)] == [9, 10]
    replace(manifest, details={"step": 20}).write(run)
    assert "Unfinished" not in s2s("inspect", run).stdout
    assert inspect(run).details == {"step": 20}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_verify_finds_a_flipped_bit_in_any_input(s2s):
    model("model", dataset=dataset("tokens", "Other.", dataset=dataset("raw")))
    assert [(it.role, it.status, it.files) for it in verify("model")] == [
        ("", "ok", 1),
        ("dataset", "ok", 3),
        ("dataset", "ok", 3),
    ]
    flip_a_bit(Path("raw/test/00000.arrow"))
    assert "test/00000.arrow: content changed" in s2s("inspect", "model", "--verify", code=1).stdout
    dataset("raw", "Changed.")
    assert [it.status for it in verify("model") if it.failed] == ["replaced"]
    shutil.rmtree("tokens")
    report = json.loads(s2s("inspect", "--verify", "--json", stdin="model\n").stdout)
    assert (report["ok"], [it["status"] for it in report["checks"]]) == (True, ["ok", "gone"])


def test_verify_checks_every_piped_path(s2s):
    model("good"), flip_a_bit(model("bad").path / "weights")
    assert "bad" in s2s("inspect", "-", "--verify", stdin="good\nbad\n", code=1).stdout


def test_only_a_run_that_is_training_may_lack_a_listed_checkpoint():
    run = Path("run")
    run.mkdir()
    manifest = Recipe("train", 1, "run", "translate").manifest(run)
    replace(manifest, details={"checkpoints": [{"step": 8}]}).write(run, RUN_MANIFEST)
    with writer_lock(run):
        assert [it.status for it in verify(run)] == ["ok", "gone"]
    assert [it.status for it in verify(run)] == ["ok", "damaged"]


def test_verify_covers_a_runs_checkpoints_and_says_what_has_no_hash():
    run = Path("run")
    for step in (9, 10, 11):
        model(run / f"checkpoints/step-{step}")
    listed = {"checkpoints": [{"step": step} for step in (8, 9, 10)]}
    replace(Recipe("train", 1, "run", "translate").manifest(run), details=listed).write(run)
    (run / "resume.safetensors").touch()
    flip_a_bit(run / "checkpoints/step-9/weights")
    (run / "checkpoints/step-11/weights").write_bytes(b"")
    checks = verify(run)
    assert checks[0].unhashed == ["resume.safetensors"]
    assert [it.faults for it in checks[1:]] == [
        {"manifest.json": "missing"},
        {"weights": "content changed"},
        {},
        {"weights": "0 bytes, not 2,500"},
    ]
