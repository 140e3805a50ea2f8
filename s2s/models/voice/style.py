"""Global style tokens (Wang et al. 2018): how a clip is spoken, as a mixture of a few vectors."""

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.models.rnn.cells import Cell
from s2s.models.rnn.steps import Steps
from s2s.models.speech.convolutional import Convolution
from s2s.ops import Packed

HEADS, HALVINGS = 4, 4
UNHEARD = 0.2
"""The share of training's clips that get the even mixture, so that it is the usual style."""


class StyleTokens(nn.Module):
    def __init__(self, bands: int, width: int, count: int) -> None:
        super().__init__()
        size = min(width, 128)
        self.convolutions = nn.ModuleList(
            Convolution(inputs, size, 3, stride=2) for inputs in [bands] + [size] * (HALVINGS - 1)
        )
        self.summary = Cell("gru", size)
        # The tokens' keys are the same for every clip, so they are this layer's weights.
        self.scores = nn.Linear(size, HEADS * count)
        self.tokens = nn.Embedding(HEADS * count, width)
        nn.init.normal_(self.tokens.weight, std=0.5)

    def forward(self, references: Packed | None) -> Tensor:
        """[clips, width] from their frames. With none, one row of the usual style."""
        tokens = self.tokens.weight.tanh()
        if references is None:
            return tokens.mean(0, keepdim=True)
        for layer in self.convolutions:
            references = layer(references, 0.0)
        steps, cell = Steps.of(references), self.summary
        state = cell.first_state(tokens.new_zeros(len(references), references.values.shape[1]))
        last = cell(steps.arrange(references.values), steps.sizes, state)[1][0]
        scores = ops.active().project(last[steps.sequences.argsort()], self.scores)
        if self.training:
            scores = scores * (torch.rand(len(scores), 1, device=scores.device) >= UNHEARD)
        return scores.unflatten(1, (HEADS, -1)).softmax(2).flatten(1) @ tokens / HEADS
