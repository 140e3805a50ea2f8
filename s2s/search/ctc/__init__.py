"""The CTC search: frames of log-probabilities in, words out. Free of torch.

>>> search = CtcSearch(tokenizer.spellings(), blank, CtcOptions(n_best=5), lm=read_lm("4gram.arpa"))
>>> stream = search.start()
>>> stream.feed(log_probs)  # [frames, vocabulary], in chunks of any size
>>> stream.finish().text
"""

from s2s.search.ctc.alignment import align
from s2s.search.ctc.graph import GraphSearch
from s2s.search.ctc.kaldi import WordSymbols, kaldi_entry, kaldi_lattice
from s2s.search.ctc.lattice import Lattice
from s2s.search.ctc.lists import Hotwords, Lexicon, read_hotwords, read_lexicon
from s2s.search.ctc.options import CtcOptions, GraphOptions
from s2s.search.ctc.results import Result, Search, Stream, Word, rescored
from s2s.search.ctc.search import CtcSearch
from s2s.search.ctc.tuning import Trial, Tuning, tune
from s2s.search.ngram.artifact import read_lm

__all__ = [
    "CtcOptions",
    "CtcSearch",
    "GraphOptions",
    "GraphSearch",
    "Hotwords",
    "Lattice",
    "Lexicon",
    "Result",
    "Search",
    "Stream",
    "Trial",
    "Tuning",
    "Word",
    "WordSymbols",
    "align",
    "kaldi_entry",
    "kaldi_lattice",
    "read_hotwords",
    "read_lexicon",
    "read_lm",
    "rescored",
    "tune",
]
