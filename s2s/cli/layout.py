"""Text for people to read, in which users' text stays text."""

from collections.abc import Collection, Sequence

from s2s.messages import loggable


def columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lines of aligned cells, never wrapped or cut. The columns in `right` align to the right."""
    from rich.cells import cell_len

    cells = [[loggable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if index in right else cell + gap

    return [loggable("  ".join(padded(*cell) for cell in enumerate(row)).rstrip()) for row in cells]
