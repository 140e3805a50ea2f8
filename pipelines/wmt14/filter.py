"""Usage: filter.py IN OUT

Copies IN.en and IN.de to OUT.en and OUT.de, without the pairs that are plainly no translations.
OUT.dropped.tsv has those, each with its line number and the reason.
"""

import re
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

# Frequent words that are not also words of the other language, as "in", "was" and "die" are.
ENGLISH = frozenset(re.findall(r"\w+", """
    the of and to is that for it with as are be this on by have has not from at you we or which
    our your they their can
"""))  # fmt: skip
GERMAN = frozenset(re.findall(r"\w+", """
    der und zu das von ist für mit den dem nicht ein eine einer auf sich sie wir im auch werden
    wird sind dass oder bei aus nach zum zur
"""))  # fmt: skip
MARGIN = 2
"""How many times the other language's frequent words must outnumber a side's own, plus one."""
COPY_WORDS, COPY_SHARE = 5, 0.8
"""Names and headings rightly stay the same, so only a pair with this many words can be a copy."""

WORD = re.compile(r"[^\W\d_]+")


def fault(english: str, german: str) -> str | None:
    first, second = (set(WORD.findall(side.lower())) for side in (english, german))
    if len(first) >= COPY_WORDS and len(first & second) >= COPY_SHARE * len(first | second):
        return "copy"
    for words, own, other in [(first, ENGLISH, GERMAN), (second, GERMAN, ENGLISH)]:
        if len(words & other) >= MARGIN * (1 + len(words & own)):
            return "wrong language"
    return None


def filter_pairs(source: str, target: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    outputs = {end: Path(f"{target}.{end}.partial") for end in ("dropped.tsv", "en", "de")}
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # As bytes, since in text mode a carriage return ends a line and shifts all later pairs.
        files = [stack.enter_context(Path(f"{source}.{end}").open("rb")) for end in ("en", "de")]
        dropped, *kept = (stack.enter_context(path.open("wb")) for path in outputs.values())
        for number, lines in enumerate(zip_longest(*files), 1):
            if None in lines:
                short = files[lines.index(None)].name
                raise ValueError(f"{short}: ends at line {number - 1}, before its other side does")
            sides = [b" ".join(line.split()) for line in lines]
            try:
                reason = fault(*(side.decode() for side in sides))
            except UnicodeDecodeError:
                reason = "not UTF-8"
            counts[reason or "kept"] += 1
            if reason:
                dropped.write(b"\t".join([b"%d" % number, reason.encode(), *sides]) + b"\n")
            else:
                for file, side in zip(kept, sides, strict=True):
                    file.write(side + b"\n")
    for path in outputs.values():
        path.replace(path.with_suffix(""))
    return counts


if __name__ == "__main__":
    try:
        source, target = sys.argv[1:]
        found = filter_pairs(source, target).most_common()
    except (OSError, ValueError) as error:
        print(error if len(sys.argv) == 3 else __doc__, file=sys.stderr)
        sys.exit(2)
    print(f"{source}: {', '.join(f'{count:,} {why}' for why, count in found)}", file=sys.stderr)
