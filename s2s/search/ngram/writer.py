"""Writing ARPA files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.search.ngram.arpa import Arpa

_BLOCK_LINES = 1 << 16


def write_arpa(path: Path, arpa: Arpa) -> None:
    """Each weight has the fewest digits that read back as the same float32."""
    vocabulary = pa.array(arpa.words, pa.large_string())
    tab, space, newline, nothing = (pa.scalar(s, vocabulary.type) for s in ("\t", " ", "\n", ""))
    with path.open("wb") as file:
        file.write(b"\\data\\\n")
        file.writelines(b"ngram %d=%d\n" % (n, len(g)) for n, g in enumerate(arpa.orders, 1))
        for n, grams in enumerate(arpa.orders, 1):
            file.write(b"\n\\%d-grams:\n" % n)
            for start in range(0, len(grams), _BLOCK_LINES):
                places = block = np.arange(start, min(start + _BLOCK_LINES, len(grams)))
                columns: list[pa.Array] = []
                for lower in reversed(arpa.orders[:n]):
                    columns.insert(0, vocabulary.take(lower.words[places]))
                    places = lower.contexts[places]
                fields = [
                    _spell(grams.log_probs[block]),
                    pc.binary_join_element_wise(*columns, space),
                    *([_spell(grams.backoffs[block])] if n < len(arpa.orders) else []),
                ]
                fields[-1] = pc.binary_join_element_wise(fields[-1], nothing, newline)
                lines = pc.binary_join_element_wise(*fields, tab)
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
        file.write(b"\n\\end\\\n")


def _spell(weights: np.ndarray) -> pa.Array:
    """Weights repeat, back-offs above all, so each distinct one is spelt once."""
    coded = pa.array(weights).dictionary_encode()
    return coded.dictionary.cast(pa.large_string()).take(coded.indices)
