"""What a classifier of any input does with its logits, of which the last is for "any other"."""

from typing import Any

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.schema import LABEL
from s2s.text.labels import LabelMap
from s2s.text.tokenizer import Tokenizer

PROBABILITIES = "probabilities"
PROBABILITIES_TYPE = pa.list_(pa.struct({LABEL: pa.string(), "probability": pa.float32()}))


def label_loss(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The smoothed and the plain loss, summed over rows. One with an unseen label adds nothing."""
    other = logits.shape[1] - 1
    known, settings = logits[:, :other], dict[str, Any](ignore_index=other, reduction="sum")
    return (
        F.cross_entropy(known, labels, label_smoothing=smoothing, **settings),
        F.cross_entropy(known.detach(), labels, **settings),
    )


def ranked(logits: Tensor, labels: LabelMap, count: int) -> tuple[str, float, dict[str, Any]]:
    """The best label, its log-probability, and a column with the best `count`."""
    log_probs, ids = logits[:-1].float().log_softmax(0).sort(descending=True, stable=True)
    best = [
        {LABEL: labels.names[id_], "probability": probability}
        for id_, probability in zip(ids[:count].tolist(), log_probs.exp().tolist(), strict=False)
    ]
    return labels.names[int(ids[0])], float(log_probs[0]), {PROBABILITIES: best}


@torch.no_grad()
def relabelled(output: nn.Linear, old: Tokenizer, new: LabelMap) -> nn.Linear:
    """An output layer for `new`, which keeps what `output` knows of the labels that they share."""
    layer = nn.Linear(output.in_features, new.vocab_size)
    if isinstance(old, LabelMap):
        pairs = [(new.unknown_id, old.unknown_id)]
        pairs += [(n, id_) for n, [id_] in enumerate(old.encode(new.names)) if not old.loses([id_])]
        ours, theirs = map(list, zip(*pairs, strict=True))
        layer.weight[ours], layer.bias[ours] = output.weight[theirs], output.bias[theirs]
    return layer
