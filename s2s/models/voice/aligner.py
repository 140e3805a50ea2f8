"""Finding how many frames each token lasts, with no labels but the text.

It is Viterbi training from a flat start, or monotonic alignment search (Kim et al. 2020): each
token predicts a frame, the best path gives it frames, and it learns to predict those.
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchaudio.functional import create_dct

from s2s import ops
from s2s.models.speech.frames import centred, windows
from s2s.ops import Packed

CEPSTRA = 16
CONTEXT = 3
"""The tokens that a prediction sees. With many more, any alignment could be learnt by heart."""
DIAGONAL = 10.0
"""Weighs the square of a path's distance from the diagonal, which decides the first alignments."""


class Aligner(nn.Module):
    def __init__(self, vocab_size: int, bands: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.hidden = nn.Linear(CONTEXT * width, 2 * width)
        self.output = nn.Linear(2 * width, min(CEPSTRA, bands))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def align(self, ids: Packed, mels: Packed) -> tuple[Tensor, Tensor]:
        """Each token's count of frames, and the loss, summed over frames."""
        operations = ops.active()
        x = windows(Packed(self.embedding(ids.values), ids.offsets), CONTEXT, 1, centred(CONTEXT))
        hidden = operations.project(x.values, self.hidden, activation="relu")
        means = operations.project(hidden, self.output)
        with torch.no_grad():
            cosines = _cosines(means.shape[1], mels.values.shape[1], means.device)
            heard = [_standardised(each) for each in mels.split(mels.values @ cosines)]
            durations = best_durations(_scores(ids.split(means), heard), ids.lengths, mels.lengths)
        predicted = means.repeat_interleave(durations, 0, output_size=len(mels.values))
        return durations, (predicted - torch.cat(heard)).square().mean(1).sum()


def best_durations(scores: Tensor, tokens: Tensor, frames: Tensor) -> Tensor:
    """Those of the best paths through [sequences, tokens, frames], for the real tokens, packed.

    A path takes the tokens in order, each for a frame or more. A token's score from frame s to
    frame t is a difference of running sums, so one running maximum finds its best s for every t.
    """
    tokens, sums = tokens.to(scores.device), nn.functional.pad(scores.double().cumsum(2), (1, 0))
    best = torch.full_like(sums[:, 0], -torch.inf)  # Of the tokens so far, over so many frames.
    best[:, 0], starts = 0, []
    for token in sums.unbind(1):
        most, start = (best - token)[:, :-1].cummax(1)
        best[:, 1:], best[:, 0] = most + token[:, 1:], -torch.inf
        starts.append(start)
    real = torch.arange(len(starts), device=scores.device) < tokens[:, None]
    ends = [frames.to(scores.device)[:, None]]
    for start, is_real in zip(reversed(starts), reversed(real.split(1, dim=1)), strict=True):
        ends.append(torch.where(is_real, start.gather(1, ends[-1] - 1), ends[-1]))
    return torch.cat(ends[::-1], dim=1).diff()[real]


def _scores(means: tuple[Tensor, ...], heard: list[Tensor]) -> Tensor:
    """Gaussian log-likelihoods, less what is the same for every token. Place is one more axis."""

    def placed(rows: Tensor) -> Tensor:
        places = (torch.arange(len(rows), device=rows.device) + 0.5) / len(rows)
        return torch.cat([rows, (2 * DIAGONAL) ** 0.5 * places[:, None]], dim=1)

    tokens, frames = (pad_sequence(list(map(placed, x)), batch_first=True) for x in (means, heard))
    return tokens @ frames.mT - tokens.square().sum(2, keepdim=True) / 2


def _standardised(cepstra: Tensor) -> Tensor:
    """This takes out much of the speaker and the microphone."""
    deviation, mean = torch.std_mean(cepstra, 0, correction=0)
    return (cepstra - mean) / (deviation + 0.1)


@functools.cache
def _cosines(cepstra: int, bands: int, device: torch.device) -> Tensor:
    return create_dct(cepstra, bands, "ortho").to(device)
