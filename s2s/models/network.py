"""What training asks of any network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from s2s import ops
from s2s.store.settings import Settings


@dataclass(frozen=True)
class Candidates:
    """A sample of the vocabulary, which stands in for all of it in a loss."""

    tokens: Tensor
    shifts: Tensor
    """For every token of the vocabulary, minus the logarithm of its chance of being drawn."""


class Block(nn.Module):
    """A layer, as training sees it: what ZeRO-3 gathers at once, and what can be recomputed.

    A subclass defines `compute`. Decoding goes straight to that, past a module's slow hooks.
    """

    recomputed = False
    compute: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return super().__call__(*arguments) if self.training else self.compute(*arguments)

    def forward(self, *arguments: Any) -> Any:
        if not self.recomputed:
            return self.compute(*arguments)
        operations = ops.active()  # On a GPU, the backward pass has a thread of its own.

        def compute(*arguments: Any) -> Any:
            with ops.using(operations):
                return self.compute(*arguments)

        return checkpoint(compute, *arguments, use_reentrant=False)


class _WithoutInitialValues(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


class Network(nn.Module):
    Config: ClassVar[type[Settings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    made_for = "text"
    """Which tasks take it, in words. For "audio", its config is a `FeatureSettings`."""
    frozen: tuple[str, ...] = ()
    """Patterns for the weights that fine-tuning an imported model leaves alone by default."""
    rate_share = 1.0
    """How much of the learning rate that suits its width it can bear."""
    state_size = 0
    """How many numbers a language model carries from one part of a text to the next."""

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__()
        self.config, self.vocab_size = config, vocab_size
        self.dropout = 0.0
        """The rate in training mode. The training loop sets it."""
        self.candidates: Candidates | None = None
        """Those of a sampled softmax, which the loop sets for one update."""

    @classmethod
    def with_weights(cls, config: Any, vocab_size: int, weights: Mapping[str, Tensor]) -> Self:
        # Not on the meta device, whose first use imports torch's compiler and takes seconds.
        with _WithoutInitialValues():
            network = cls(config, vocab_size)
        network.load_state_dict(weights, assign=True)
        return network.eval()

    @property
    def dropout_now(self) -> float:
        return self.dropout if self.training else 0.0

    def stacked_weights(self) -> dict[Tensor, int]:
        """Weights that an optimizer should take as several matrices, one above another."""
        return {}
