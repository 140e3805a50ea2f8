"""The CTC loss (Graves et al. 2006) of packed sequences."""

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.ops import Packed


def frames_needed(labels: pa.ListArray) -> np.ndarray:
    """One for each label, and one for the blank between two that are alike."""
    values, lengths = labels.flatten().to_numpy(), labels.value_lengths().to_numpy()
    rows = np.arange(len(labels)).repeat(lengths)
    repeats = rows[1:][(values[1:] == values[:-1]) & (rows[1:] == rows[:-1])]
    return lengths + np.bincount(repeats, minlength=len(labels))


def ctc_loss(log_probs: Packed, labels: Packed, blank: int) -> Tensor:
    """Summed over the sequences. One that augmentation has made too short counts for nothing.

    torch wants padded sequences, so it is given only the columns that the labels use. Its gradient
    is right only after a softmax, so those are normalised again, and their share is added back.
    """
    values, lengths = log_probs.values, log_probs.lengths
    used, targets = F.pad(labels.values, (1, 0), value=blank).unique(return_inverse=True)
    columns = values.index_select(1, used)
    among_used = columns.log_softmax(1)
    rows = log_probs.offsets[:-1] + torch.arange(int(lengths.max()))[:, None] % lengths
    padded = among_used.index_select(0, rows.flatten().to(values.device)).unflatten(0, rows.shape)
    loss = F.ctc_loss(
        padded, targets[1:], lengths, labels.lengths, int(targets[0]), "sum", zero_infinity=True
    )
    texts = pa.LargeListArray.from_arrays(labels.offsets.numpy(), labels.values.cpu().numpy())
    counted = (lengths >= torch.from_numpy(frames_needed(texts))).repeat_interleave(lengths)
    return loss + ((among_used[:, 0] - columns[:, 0]) * counted.to(values.device)).sum()


def disagreement(first: Tensor, second: Tensor) -> Tensor:
    """The divergence of each one's frames from the other's, which stand still as its teacher."""
    pairs = (first, second.detach()), (second, first.detach())
    return torch.stack([F.kl_div(*pair, reduction="sum", log_target=True) for pair in pairs]).sum()
