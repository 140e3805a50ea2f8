"""Word lattices."""

from collections.abc import Sequence


class Lattice:
    def oracle_errors(self, reference: Sequence[str]) -> int:
        """The fewest word errors of any path."""
        raise NotImplementedError
