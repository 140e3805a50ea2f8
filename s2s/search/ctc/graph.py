"""A user's own Kaldi-style decoding graph, searched by the kaldi-decoder library."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.fst import inspect_fst
from s2s.search.ctc.kaldi import WordSymbols
from s2s.search.ctc.labels import Labels, Settled
from s2s.search.ctc.lattice import Arc, Lattice, result_of, with_alternatives
from s2s.search.ctc.options import GraphOptions
from s2s.search.ctc.raw_lattice import joined, word_lattice
from s2s.search.ctc.results import Result, Search, Stream
from s2s.store.artifact import PathLike

_FLOOR = -1e4  # The library's costs must be finite.
_MIN_ACTIVE = 20


class GraphSearch(Search):
    """`graph` is an OpenFst file from label ids plus 1 to the ids in the symbol table `words`."""

    def __init__(
        self,
        spellings: Sequence[bytes],
        blank: int,
        graph: PathLike,
        words: PathLike,
        options: GraphOptions | None = None,
    ) -> None:
        try:
            import kaldi_decoder
            import kaldifst
        except ImportError:
            raise S2SError("a decoding graph needs an extra: pip install 's2s[graph]'") from None
        self.library, self.options = kaldi_decoder, options or GraphOptions()
        self.labels = Labels(spellings, blank, split=False)
        self.symbols = WordSymbols.read(words)
        """The `WordSymbols` of `words`, for writing this search's lattices."""
        self.names = {id_: word for word, id_ in self.symbols.ids.items()}

        found = inspect_fst(Path(graph))
        if found.inputs[0] < 0 or found.inputs[-1] > len(spellings):
            raise S2SError(
                f"{graph}: its input labels run from {found.inputs[0]} to {found.inputs[-1]}, and "
                f"the model's ids plus 1 end at {len(spellings)}; make it for this model's labels, "
                "without disambiguation symbols"
            )
        if blank + 1 not in found.inputs:
            raise S2SError(
                f"{graph}: no arc takes the blank, whose input label is {blank + 1}; a graph for "
                "CTC takes the model's ids plus 1"
            )
        if missing := sorted(set(found.outputs.tolist()) - {0, *self.names}):
            raise S2SError(f"{words}: lacks the id {missing[0]} of {graph}; use that graph's table")
        reader = kaldifst.StdVectorFst if found.type == "vector" else kaldifst.StdConstFst
        self.graph = reader.read(str(graph))
        if self.graph is None:
            raise S2SError(f"{graph}: OpenFst cannot read it; copy or make the graph again")

    def start(self) -> Stream:
        return _GraphStream(self)


class _GraphStream:
    def __init__(self, search: GraphSearch) -> None:
        self.search, options, library = search, search.options, search.library
        limits = options.max_active, min(_MIN_ACTIVE, options.max_active - 1)
        settings = library.FasterDecoderOptions(options.beam_threshold, *limits)
        self.decoder = library.FasterDecoder(search.graph, settings)
        self.decoder.init_decoding()
        self.chunks: list[np.ndarray] = []
        """Kept only for the lattice decoder, which takes an utterance whole."""

    def feed(self, log_probs: np.ndarray) -> None:
        search = self.search
        scaled = (
            np.maximum(search.labels.checked(log_probs), _FLOOR) * search.options.acoustic_scale
        )
        if len(scaled):
            offset = self.decoder.num_frames_decoded()
            self.decoder.advance_decoding(search.library.DecodableCtc(scaled, offset))
            if search.options.alternatives:
                self.chunks.append(scaled)

    def best(self) -> Result:
        return self._result(next(self._lattice(*self.decoder.get_best_path(False)).paths()))

    def finish(self) -> Result:
        """If no path has reached a final state, the best of the others, as Kaldi gives."""
        search, options = self.search, self.search.options
        lattice = self._lattice(*self.decoder.get_best_path())
        if self.chunks:
            beams = options.beam_threshold, options.lattice_beam
            settings = search.library.LatticeSimpleDecoderConfig(*beams)
            decoder = search.library.LatticeSimpleDecoder(search.graph, settings)
            frames = np.concatenate(self.chunks)
            if decoder.decode(search.library.DecodableCtc(frames)):
                lattice = self._lattice(*decoder.get_raw_lattice())
        ranked = map(self._result, lattice.paths())
        return with_alternatives(next(ranked), lattice, options, ranked)

    def _lattice(self, found: bool, raw: Any) -> Lattice:
        if not found:
            frames = self.decoder.num_frames_decoded()
            raise S2SError(
                f"the graph has no path of {frames:,} frames; give its blanks self-loops"
            )
        search = self.search
        return word_lattice(raw, search.names, search.labels.blank, search.options.acoustic_scale)

    def _result(self, path: Sequence[Arc]) -> Result:
        """A graph may put a word's label anywhere, so the spelling's times are better."""
        result, runs = result_of(path), joined([run for arc in path for run in arc.runs])
        spelt = Settled(self.search.labels).result(runs, result.score, result.acoustic, result.lm)
        if len(spelt.words) != len(result.words):
            return replace(spelt, words=result.words)
        pairs = zip(spelt.words, result.words, strict=True)
        return replace(
            spelt, words=[word._replace(text=own.text, spaced=True) for word, own in pairs]
        )
