"""An example as lines of text, with each word of the output under the one that it stands for.

>>> print(*aligned_lines(example), sep="\\n")
  reference  the dog runs off ***
  output     a   dog runs off now
             S                I
"""

from collections.abc import Iterator, Sequence

from s2s.messages import printable
from s2s.metrics.alignment import Edit
from s2s.metrics.results import Example
from s2s.report.summary import unit_pairs

WIDTH = 88
_MAX_CHARACTERS = 2000


def aligned_lines(example: Example) -> Iterator[str]:
    """No line starts with users' text, which a CI system could take for a command."""
    if example.input is not None:
        yield _labelled("input", excerpt(example.input))
    if example.output is None:
        yield _labelled("text", excerpt(example.references[0]))
    if example.baseline_output is not None:
        yield _labelled("baseline", excerpt(example.baseline_output))
    yield from _columns(example.edits, example.gap)


def excerpt(text: str) -> str:
    shown = printable(" ".join(text[:_MAX_CHARACTERS].split()))
    return shown + "…" * (len(text) > _MAX_CHARACTERS)


def _columns(edits: Sequence[Edit], gap: str) -> Iterator[str]:
    from rich.cells import cell_len

    blocks: list[list[list[str]]] = []
    used = WIDTH
    for kind, *sides in unit_pairs(edits):
        sides = [printable(side[:_MAX_CHARACTERS]) for side in sides]
        size = max(*map(cell_len, sides), 1)
        cells = [*(side or "*" * size for side in sides), kind[0].upper() * (kind != "equal")]
        if used + size > WIDTH:
            blocks.append([])
            used = 0
        blocks[-1].append([cell + " " * (size - cell_len(cell)) for cell in cells])
        used += size + len(gap)
    for block in blocks:
        for label, row in zip(("reference", "output", ""), zip(*block, strict=True), strict=True):
            if line := _labelled(label, gap.join(row)):
                yield line


def _labelled(label: str, text: str) -> str:
    return f"  {label:<9}  {text}".rstrip()
