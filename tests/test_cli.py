import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from s2s.cli.main import COMMANDS
from s2s.cli.options import Command, Many

S2S = [sys.executable, "-m", "s2s"]
PREPARE = ("prepare", "translate", "--train", "train.en", "train.de")
HEAVY = {"torch", "deepspeed", "numpy", "numba", "pyarrow", "pydantic", "rich", "sacrebleu"}

# The real frame, around a score command that does what the test says.
FRAME = """
import ctypes, os, sys
import s2s.cli.score
from s2s.cli.main import main
from s2s.cli.pipe import emit

s2s.cli.score.score.callback = lambda **options: exec(os.environ["BODY"])
main()
"""


@pytest.fixture
def corpus():
    Path("train.en").write_text("".join(f"Dog number {n} runs.\n" for n in range(300)))
    Path("train.de").write_bytes("".join(f"Hund Nummer {n} läuft.\n" for n in range(300)).encode())


def framed(body, *words):
    command = [sys.executable, "-c", FRAME, *words]
    return subprocess.run(command, env=os.environ | {"BODY": body}, capture_output=True, text=True)


def imports(s2s, *words, **options):
    """What a command printed, and the packages that it imported."""
    done = s2s(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}, **options)
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "click" in packages
    return done.stdout, packages


def test_help_lists_every_command_and_imports_nothing_heavy(s2s):
    printed, packages = imports(s2s, "--help")
    assert all(f"\n  {name} " in printed for name in COMMANDS)
    assert not packages & HEAVY


def test_stages_print_one_path_and_those_without_a_model_never_import_torch(s2s, corpus):
    path = ""
    for words in [PREPARE, ["tokenize"]]:
        path, packages = imports(s2s, *words, stdin=path)
        assert path.count("\n") == 1
        assert Path(path.strip(), "manifest.json").is_file()
        assert "torch" not in packages
    assert "torch" not in imports(s2s, "inspect", stdin=path)[1]
    assert not {"torch", "pyarrow"} & imports(s2s, "score", "train.de", "--ref", "train.de")[1]


def test_when_a_stage_fails_each_later_one_says_so_in_one_line():
    later = ["tokenize", "train", "average", "decode", "score", "inspect"]
    pipe = " | ".join(f'"$@" {words}' for words in [" ".join(PREPARE), *later])
    script = pipe + '; echo "${PIPESTATUS[@]}"'
    done = subprocess.run(["bash", "-c", script, "-", *S2S], capture_output=True, text=True)
    assert done.stdout.split() == ["2"] * 7
    first, *rest = done.stderr.splitlines()
    assert first.startswith("s2s prepare: error: train.en")
    assert [line.partition(":")[0] for line in rest] == [f"s2s {name}" for name in later]
    assert all("an earlier stage failed" in line for line in rest)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["scor"], "did you mean 'score'"),
        (["score", "--refs", "a"], "s2s score --help"),
        (["score", "a", "--ref", "--json"], "--ref"),
        (["score", "missing.de", "--ref", "missing.de"], "missing.de: no such file"),
        (["inspect", "."], "not an s2s artifact"),
        (["inspect", ""], "an earlier stage failed"),
        (["inspect", "a\x1b[2J"], "a\\u001b[2J: no such artifact"),
    ],
)
def test_an_error_is_one_line_and_exit_2(s2s, words, message):
    done = s2s(*words, code=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr


def test_a_traceback_needs_debug():
    done = framed("1 / 0", "score")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "ZeroDivisionError" in done.stderr
    for words in [("--debug", "score"), ("score", "--debug")]:
        assert "Traceback" in framed("1 / 0", *words).stderr


def test_nothing_that_a_library_prints_reaches_stdout():
    body = "print('py'); ctypes.CDLL(None).puts(b'c'); os.system('echo child'); emit('result')"
    done = framed(body, "score")
    assert (done.stdout, sorted(done.stderr.split())) == ("result\n", ["c", "child", "py"])


@pytest.mark.parametrize("words", ["tokenize", "train", "score", "score --ref a", "inspect"])
def test_on_a_terminal_a_missing_input_prints_the_usage(words):
    keyboard, terminal = pty.openpty()
    done = subprocess.run([*S2S, *words.split()], stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.startswith(b"Usage: s2s ")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_exits_quietly_with_128_plus_its_number(number):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*S2S, "score", "--ref", "a"], **pipes) as process:
        process.stdin.write(b"line\n" * 400_000)  # More than a pipe holds, so it is being read.
        process.stdin.flush()
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")


def test_utf8_in_a_c_locale(s2s, corpus):
    assert s2s(*PREPARE, "-o", "größe", env={"LC_ALL": "C"}).stdout == "größe\n"
    # These turn off Python's own remedies, so that its default encoding is truly ASCII.
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    path = s2s(*PREPARE, env=env).stdout
    assert "läuft" in s2s("inspect", "--rows", stdin=path, env=env).stdout
    assert "größer: no such" in s2s("inspect", "größer", env=env, code=2).stderr
    piped = Path("train.de").read_bytes()
    assert "100.00" in s2s("score", "--ref", "train.de", stdin=piped, env=env).stdout


@pytest.mark.parametrize(
    ("line", "paths", "refs"),
    [
        ("a b --ref c d", ("a", "b"), ("c", "d")),
        ("--ref c --ref=d - --beam 2 a", ("a",), ("c", "d", "-")),
        ("--ref c -- --ref d e", ("--ref", "d", "e"), ("c",)),
    ],
)
def test_an_option_takes_several_values(line, paths, refs):
    params = [click.Argument(["paths"], nargs=-1), Many(["--ref"]), click.Option(["--beam"])]
    found = Command("test", params=params).make_context("test", line.split()).params
    assert (found["paths"], found["ref"]) == (paths, refs)
