"""A stream's transcript as the tensors that a client asks for."""

from collections.abc import Mapping
from typing import Any

from s2s.search.ctc import Lattice, Result, Word, WordSymbols, kaldi_lattice
from s2s.stages.decode_files import key_of
from s2s.tasks.asr.subtitles import ctm
from s2s.tasks.asr.transcript import Transcript


class _OwnSymbols(WordSymbols):
    """Words that the table lacks get ids for one lattice alone, so every instance has one table."""

    def __init__(self, table: Mapping[str, int], last: int) -> None:
        super().__init__()
        self._table, self._last = table, last

    def id(self, word: str) -> int:
        return self._table.get(word) or super().id(word)


class Outputs:
    def __init__(self, recognizer: Any) -> None:
        search, self._frame_seconds = recognizer.search, recognizer.network.frame_seconds
        self.symbols = search.symbols if recognizer.options.graph else WordSymbols(search.words)
        self._last, self._blank = max(self.symbols.ids.values()), search.labels.blank

    def final(self, found: Transcript, names: tuple[str, ...], sequence: Any) -> dict[str, bytes]:
        tensors = {"TEXT": found.text.encode()}
        if "CTM" in names:
            lines = ctm(key_of(str(sequence)), 0, found)
            tensors["CTM"] = "".join(f"{line}\n" for line in lines).encode()
        if "RAW_LATTICE" in names or "LATTICE_WORDS" in names:
            own = _OwnSymbols(self.symbols.ids, self._last)
            tensors["RAW_LATTICE"] = kaldi_lattice(found.lattice or self._one_path(found), own)
            tensors["LATTICE_WORDS"] = own.text().partition("\n")[2].encode()
        return {name: tensors[name] for name in names}

    def _one_path(self, found: Transcript) -> Lattice:
        """All that a greedy search has seen."""
        step = self._frame_seconds
        words = [
            Word(it.text, round(it.start / step), round(it.end / step), it.confidence)
            for it in found.words or ()
        ]
        path = Result(words, [], found.score, found.log_prob)
        return Lattice.of_path(path, round(found.duration / step), self._blank)
