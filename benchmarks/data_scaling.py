"""Time and peak memory of `s2s prepare` and `s2s tokenize` as the corpus grows.

    python benchmarks/data_scaling.py path/to/multi30k --pairs 300000 3000000

The folder holds `train.SRC` and `train.TGT`, compressed or not. Each generated pair joins the start
of one real pair to the end of another round a made-up name, so that few pairs repeat and the
number of distinct words keeps growing, as it does in real text.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from s2s.cli.options import Command, Many
from s2s.cli.pipe import emit
from s2s.store.lines import read_lines

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def generate(texts: list[list[str]], paths: list[Path], pairs: int) -> None:
    for lines, path in zip(texts, paths, strict=True):
        draw = random.Random(0)  # The same choices on both sides.
        with path.open("w", encoding="utf-8") as file:
            for _ in range(pairs):
                first, second = draw.choices(lines, k=2)
                name = "".join(draw.choices(SYLLABLES, k=draw.randint(1, 4))).title()
                file.write(f"{halves(first)[0]} {name} {halves(second)[1]}\n")


def halves(line: str) -> tuple[str, str]:
    middle = len(line) // 2
    space = line.find(" ", middle)
    return (line[:middle], line[middle:]) if space < 0 else (line[:space], line[space + 1 :])


def measure(*arguments: str | Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of one command."""
    start = time.perf_counter()
    command = subprocess.Popen([sys.executable, "-m", "s2s", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    command.returncode = os.waitstatus_to_exitcode(status)
    if command.returncode:
        raise click.ClickException(f"s2s {arguments[0]} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


@click.command(cls=Command, help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--langs", default="en-de", show_default=True, metavar="SRC-TGT")
@click.option("--pairs", cls=Many, type=int, default=[300_000, 3_000_000], show_default=True)
def main(folder: Path, langs: str, pairs: tuple[int, ...]) -> None:
    languages = langs.split("-")
    texts = []
    for language in languages:
        if not (found := sorted(folder.glob(f"train.{language}*"))):
            raise click.ClickException(f"{folder} has no train.{language}; see --langs")
        texts.append(list(read_lines(found[0])))
    table = [f"{'stage':<9}{'pairs':>11}{'text MB':>9}{'seconds':>9}{'x first':>9}{'peak MB':>9}"]
    first: dict[str, float] = {}
    for count in pairs:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"train.{language}") for language in languages]
            generate(texts, paths, count)
            size = sum(path.stat().st_size for path in paths) / 1e6
            prepared, tokenized = Path(scratch, "prepared"), Path(scratch, "tokenized")
            for stage, (seconds, peak) in {
                "prepare": measure("prepare", "translate", "--train", *paths, "-o", prepared),
                "tokenize": measure("tokenize", prepared, "-o", tokenized),
            }.items():
                growth = seconds / first.setdefault(stage, seconds)
                table.append(
                    f"{stage:<9}{count:>11,}{size:>9.0f}{seconds:>9.1f}{growth:>9.1f}{peak:>9.0f}"
                )
    emit(*table)


if __name__ == "__main__":
    main()
