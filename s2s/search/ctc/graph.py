"""A user's own decoding graph."""

from collections.abc import Sequence

from s2s.search.ctc.options import GraphOptions
from s2s.search.ctc.results import Stream
from s2s.store.artifact import PathLike


class GraphSearch:
    """`graph` is an OpenFst file from label ids plus 1 to the ids in the symbol table `words`."""

    def __init__(
        self,
        spellings: Sequence[bytes],
        blank: int,
        graph: PathLike,
        words: PathLike,
        options: GraphOptions | None = None,
    ) -> None:
        self.symbols = None
        """The `WordSymbols` of `words`, for writing this search's lattices."""
        raise NotImplementedError

    def start(self) -> Stream:
        raise NotImplementedError
