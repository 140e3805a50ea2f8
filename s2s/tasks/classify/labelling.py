"""What a classifier of any input does with its logits."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.schema import LABEL

PROBABILITIES = "probabilities"
PROBABILITIES_TYPE = pa.list_(pa.struct({LABEL: pa.string(), "probability": pa.float32()}))


def label_loss(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The smoothed and the plain loss, summed over rows. The id after the last adds nothing."""
    settings = dict[str, Any](ignore_index=logits.shape[1], reduction="sum")
    return (
        F.cross_entropy(logits, labels, label_smoothing=smoothing, **settings),
        F.cross_entropy(logits.detach(), labels, **settings),
    )


def ranked(
    logits: Tensor, names: Sequence[str], count: int
) -> list[tuple[str, float, dict[str, Any]]]:
    """For each row: the best label, its log-probability, and a column with the best `count`."""
    ordered = logits.float().log_softmax(1).sort(descending=True, stable=True)
    log_probs, found = ordered.values[:, :count], []
    parts = ordered.indices[:, :count], log_probs.exp(), log_probs[:, 0]
    for ids, probabilities, score in zip(*(part.tolist() for part in parts), strict=True):
        pairs = zip(ids, probabilities, strict=True)
        best = [{LABEL: names[id_], "probability": probability} for id_, probability in pairs]
        found.append((names[ids[0]], score, {PROBABILITIES: best}))
    return found


@torch.no_grad()
def relabelled(
    output: nn.Linear, names: Sequence[object], old: nn.Linear, old_names: Sequence[object]
) -> nn.Linear:
    """`output`, given the rows of `old` for the labels that they share."""
    ours, theirs = shared_rows(names, old_names)
    output.weight[ours], output.bias[ours] = old.weight[theirs], old.bias[theirs]
    return output


def shared_rows(names: Sequence[object], others: Sequence[object]) -> tuple[list[int], list[int]]:
    """The places in each of the names that both have."""
    rows = {name: row for row, name in enumerate(others)}
    ours = [row for row, name in enumerate(names) if name in rows]
    return ours, [rows[names[row]] for row in ours]
