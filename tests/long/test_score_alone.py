"""Scoring as a CI job installs it, and at a million lines."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_scoring_installs_and_runs_without_the_other_dependencies():
    shutil.copytree(ROOT / "s2s", "source/s2s", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, "source")
    subprocess.check_call([sys.executable, "-m", "venv", "env"])
    subprocess.check_call(["env/bin/pip", "install", "-r", ROOT / "requirements-score.txt"])
    subprocess.check_call(["env/bin/pip", "install", "--no-deps", "./source"])
    installed = subprocess.check_output(["env/bin/pip", "freeze"], text=True)
    assert not {"torch", "pyarrow"} & {line.split("=")[0] for line in installed.splitlines()}

    for name, word in [("ref", "dog"), ("new", "cat")]:
        Path(name).write_text("".join(f"utt-{n} the {word} runs off\n" for n in range(30)))
    env = os.environ | {"PATH": f"{Path('env/bin').resolve()}:/usr/bin:/bin"}

    def gate(output, **more):
        metrics = ["bleu", "chrf", "chrf++", "ter", "wer", "cer", "ser"]
        command = [ROOT / "examples/ci/gate.sh", output, "ref", "saved", "--metric", *metrics]
        return subprocess.run(command, env=env | more).returncode

    assert [gate("ref", ACCEPT="1"), gate("ref"), gate("new")] == [0, 0, 1]
    assert "Failed: 7 of 7" in Path("reports/score.html").read_text()


def test_memory_does_not_grow_from_a_hundred_thousand_lines_to_a_million():
    def peak_megabytes(count):
        for name, word, step in [("ref", "dog", 1), ("new", "cat", -1)]:
            with Path(name).open("w") as file:
                file.writelines(f"utt-{n} the {word} has n{n} legs\n" for n in range(count)[::step])
        command = ["-m", "s2s", "score", "new", "--ref", "ref", "--metric", "bleu"]
        options = ["--save-baseline", "saved", "--examples", "3"]
        process = subprocess.Popen([sys.executable, *command, *options])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024

    small, large = peak_megabytes(100_000), peak_megabytes(1_000_000)
    print(f"peak memory: {small:.0f} MB, then {large:.0f} MB")
    assert large < small + 20
