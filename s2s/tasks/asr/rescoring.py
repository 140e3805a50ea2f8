"""Second opinions on the search's n-best: a neural language model's, and an attention decoder's."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.search.ctc import Result
from s2s.search.given import log_probs_in
from s2s.tasks.asr.ctc_options import RecognitionOptions
from s2s.tasks.lm.decodable import DecodableLm
from s2s.text.tokenizer import Tokenizer

RESCORED = 16
"""How many texts get a second opinion, unless more are asked for."""

_CASES = (str, str.lower, str.capitalize, str.upper)


def spelling_log_probs(
    speller: Seq2Seq, tokenizer: Tokenizer, encoded: Tensor, results: Sequence[Result]
) -> np.ndarray:
    """Of each result's tokens and the end token, given the encoded frames."""
    totals = []
    for start in range(0, len(results), RESCORED):
        rows = [[*result.tokens, tokenizer.eos_id] for result in results[start : start + RESCORED]]
        targets, sources = Packed.of(rows).to(encoded.device), Packed.joining([encoded] * len(rows))
        prediction = speller.predict(sources, targets.shifted(tokenizer.bos_id))
        totals += [
            float(it.sum()) for it in targets.split(log_probs_in(prediction, targets.values))
        ]
    return np.array(totals)


def text_log_probs(lm: DecodableLm, results: Sequence[Result]) -> np.ndarray:
    """Of each result's text, in the case in which the model finds the first one likeliest."""

    def totals(texts: Sequence[str]) -> np.ndarray:
        return np.array([line.sum(dtype=np.float64) for line in lm.scorer(False)(lm.lines(texts))])

    cases = {case(results[0].text): case for case in reversed(_CASES)}
    case = list(cases.values())[int(totals(list(cases)).argmax())]
    return totals([case(result.text) for result in results])


def neural_gains(
    options: RecognitionOptions, results: Sequence[Result], log_probs: np.ndarray
) -> np.ndarray:
    """What each result's score gains by these `text_log_probs`."""
    if options.ngram:  # The search has counted the words, and the n-gram model's whole weight.
        ahead = log_probs - [result.lm for result in results]
        return options.lm_weight * options.rescore_share * ahead
    counts = np.array([len(result.words) for result in results])
    return options.lm_weight * log_probs + options.word_bonus * counts
