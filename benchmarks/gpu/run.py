"""The GPU tests and every GPU benchmark, with the results as JSON.

    python benchmarks/gpu/run.py [PART...] --data FOLDER --output results.json

FOLDER holds multi30k, kyoto_ja_en and ptb. Whatever is timed has the GPU to itself. What fails
is recorded under "errors", the rest goes on, and the exit status is then 1.
"""

import argparse
import contextlib
import os
import signal
import sys
from pathlib import Path

from decoding import Decode
from learning import Precisions, Ptb, Quality
from serving import Serve, add_options
from speed import Big, Ceiling, Train
from suite import Part, Suite

PEERS = ["transformers", "eole", "ctranslate2"]
ERROR_CHARACTERS = 6000


class Tests(Part):
    def shared(self) -> None:
        command = ["-m", "pytest", "tests/gpu", "-q", "--tb=short", "-p", "no:cacheprovider"]
        command += self.suite.options.pytest.split()
        self.suite.record(("tests",), self.suite.processes.run(command, 240, lines=400))

    def table(self) -> list[str]:
        return self.suite.results["tests"].splitlines()[-1:]


PARTS = {
    "ceiling": Ceiling, "quality": Quality, "tests": Tests, "precisions": Precisions, "ptb": Ptb,
    "train": Train, "big": Big, "decode": Decode, "serve": Serve,
}  # fmt: skip


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    add("--data", default=os.environ.get("S2S_DATA"), help="by default, $S2S_DATA")
    add("--output", type=Path, default=Path("gpu.json"), help="rewritten after each measurement")
    add("--limit", type=float, default=9.5, help="minutes after which everything is stopped")
    add("--minutes", type=float, default=0.75, help="of training in the part quality")
    add("--no-test", action="store_true", help="leave the test splits alone, as when tuning")
    add("--set", action="append", default=[], metavar="[PART:]KEY=VALUE", help="for s2s train")
    add("--model", type=os.path.abspath, help="to decode with, in place of quality's")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with none, s2s runs alone")
    add("--compile-seconds", type=float, default=150, help="for torch.compile in a peer; 0: none")
    add("--pytest", default="", metavar="WORDS", help="more arguments, as in --pytest='-n 4'")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--toy", action="store_true", help="tiny sizes, to try this script")
    add_options(add)
    options = parser.parse_args()
    speaks = options.speech_model and options.speech_data
    named = {*options.parts} or {name for name in PARTS if speaks or name != "serve"}
    aimed = {word.partition(":")[0] for word in options.set if ":" in word.partition("=")[0]}
    if unknown := (named | aimed) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if not options.data:
        parser.error("name the folder of the corpora with --data or $S2S_DATA")
    if "decode" in named and "quality" not in named and not options.model:
        parser.error("decode needs a model: add the part quality, or --model")
    if "serve" in named and not speaks:
        parser.error("serve needs --speech-model and --speech-data")
    if "big" in named:
        named.add("ceiling")
    options.parts = [name for name in PARTS if name in named]
    return options


def run(suite: Suite, parts: dict[str, Part]) -> None:
    def phase(name: str, step: str) -> None:
        if getattr(type(parts[name]), step) is not getattr(Part, step):
            suite.attempt(("phases", name, step), getattr(parts[name], step))

    suite.attempt(("machine",), suite.worker().call, "jobs:machine", 90, device=suite.device)
    if "machine" not in suite.results:
        return
    for name in parts:
        phase(name, "first")
    list(suite.threads.map(phase, parts, ["shared"] * len(parts)))
    for name in parts:
        phase(name, "alone")


def show(suite: Suite, parts: dict[str, Part]) -> None:
    distinct = {text: name for name, text in reversed(suite.errors.items())}
    for text, name in reversed(distinct.items()):
        cause, _, rest = text.partition("\n")
        print(f"\nFAILED {name}: {cause}\n{rest[-ERROR_CHARACTERS // len(distinct) :]}")
    print("\n" + ", ".join(f"{k} {v}" for k, v in suite.results.get("machine", {}).items()))
    for name, part in parts.items():
        lines = ["no result"]
        with contextlib.suppress(KeyError):
            lines = part.table()
        print(f"{name}:", *lines, sep="\n  ")


def main() -> None:
    options = parse()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    suite = Suite(options)
    os.environ["S2S_WORK"] = str(suite.folder.parent)
    os.environ.setdefault("TRITON_CACHE_DIR", str(suite.folder.parent / "triton"))
    try:
        parts = {name: PARTS[name](suite) for name in options.parts}
        run(suite, parts)
    finally:
        suite.processes.close()
    show(suite, parts)
    sys.exit(bool(suite.errors))


if __name__ == "__main__":
    main()
