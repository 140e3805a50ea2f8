"""What a family of pretrained models says about itself, and how its weights become ours."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from s2s.convert.checkpoint import Checkpoint
from s2s.convert.sources import Document
from s2s.errors import S2SError

ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
_HEAD_BIAS = "final_logits_bias"

Names = dict[str, str | tuple[str, ...]]
"""Our modules, and theirs that each is stacked from. `{n}` is a layer's number."""


class Family(ABC):
    """A config mapping and a table of weight names."""

    architectures: ClassVar[tuple[str, ...]]
    prefix: ClassVar[str] = ""
    """What the names of the body's tensors may start with."""
    embeddings: ClassVar[tuple[str, ...]]
    """The names that the one embedding may be stored under."""
    ignorable: ClassVar[str] = ""
    """A pattern for the tensors that play no part."""
    defaults: ClassVar[dict[str, int]]
    """vocab_size and the special ids, for a config that leaves them out."""
    tokenizer: ClassVar[str]
    """The tokenizer's class, unless the model names another."""
    splits: ClassVar[bool] = False
    """Whether a long input can be taken a sentence at a time."""
    network: ClassVar[str] = "transformer"
    """Our family."""
    stacks: ClassVar[tuple[str, ...]] = ("encoder", "decoder")
    head: ClassVar[str] = "lm_head.weight"
    own_settings: ClassVar[tuple[str, ...]] = ()
    """Generation settings that the search lacks, but which this family's task honours."""

    input: str | None = None
    """What its task reads, if that has a choice."""

    def __init__(self, config: Document) -> None:
        self.config = config
        if not all(name in self.architectures for name in config.get("architectures", list[str]())):
            raise config.refusal("architectures", f"s2s imports {', '.join(self.architectures)}")
        config.require(auto_map=None, quantization_config=None, pruned_heads={})
        self.vocab_size = config.size("vocab_size", self.defaults["vocab_size"])
        self.model = self.shape()
        if "head_size" not in self.model and self.model["width"] % self.model["heads"]:
            raise S2SError(f"{config.name}: the number of heads does not divide the width")

    @abstractmethod
    def shape(self) -> dict[str, Any]:
        """The fields of our network's config, but for those that the weights decide."""

    def stack_shape(self, stack: str) -> dict[str, Any]:
        """The fields of that stack's `TransformerConfig`."""
        return self.model

    @abstractmethod
    def names(self, stack: str) -> Names:
        """For "encoder" or "decoder"."""

    def adjust(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """Their tensor `name`, in the form that we need."""
        return tensor

    def lengths(self) -> dict[str, int]:
        """The surplus lets a short instruction have a long answer."""
        return {"source": self.model["max_positions"], "surplus": 256}

    def prompts(self) -> dict[tuple[str, str], str]:
        """The text that asks for a translation, by source and target language."""
        return {}

    def other_prompts(self) -> list[str]:
        """The texts that ask for its other tasks."""
        return []

    def weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        """Our tensors. This also completes `model`."""
        weights = self.outer_weights(checkpoint)
        for stack in self.stacks:
            table = self.names(stack)
            for module, number, kind, shape in _layout(self.stack_shape(stack), stack):
                entry = table[module]
                modules = [entry] if isinstance(entry, str) else entry
                theirs = [f"{name.format(n=number)}.{kind}" for name in modules]
                each = (shape[0] // len(theirs), *shape[1:])
                parts = [self.take(checkpoint, name, each) for name in theirs]
                ours = f"{stack}.{module.format(n=number)}.{kind}"
                weights[ours] = np.ascontiguousarray(np.concatenate(parts))
        checkpoint.ignore(self.ignorable)
        if checkpoint.unused:
            raise S2SError(
                f"{checkpoint.name}: has {len(checkpoint.unused)} tensors that the model of its "
                f"config.json has no place for, such as {min(checkpoint.unused)}"
            )
        return weights

    def embedding(self, checkpoint: Checkpoint) -> np.ndarray:
        shape = self.vocab_size, self.model["width"]
        tied = self.config.get("tie_word_embeddings", True)
        names = [name for name in self.embeddings if name in checkpoint]
        names = names or [self.head if tied and self.head in checkpoint else self.embeddings[0]]
        embedding = self.take(checkpoint, names[0], shape)
        for name in names[1:]:
            if not np.array_equal(checkpoint.take(name), embedding):
                raise S2SError(
                    f"{checkpoint.name}: {name} differs from {names[0]}; s2s needs one embedding"
                )
        return embedding

    def outer_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        """Those outside the stacks."""
        embedding = self.embedding(checkpoint)
        weights = {"embedding.weight": embedding}
        # transformers 5 writes tie_word_embeddings=true for every T5, so the tensors decide.
        if self.head in checkpoint or not self.config.get("tie_word_embeddings", True):
            head = self.take(checkpoint, self.head, embedding.shape)
            if not np.array_equal(head, embedding):
                weights["output.weight"] = head
        if _HEAD_BIAS in checkpoint:
            bias = self.take(checkpoint, _HEAD_BIAS, (1, self.vocab_size))[0]
            if bias.any():
                weights["output_bias"] = bias
        self.model["tied_output"] = "output.weight" not in weights
        self.model["output_bias"] = "output_bias" in weights
        return weights

    def module(
        self, checkpoint: Checkpoint, ours: str, theirs: str, *shape: int, bias: bool = True
    ) -> dict[str, np.ndarray]:
        """A norm, a projection, or a convolution."""
        weight = self.take(checkpoint, f"{theirs}.weight", shape)
        tensors = {f"{ours}.weight": as_projection(weight) if weight.ndim == 3 else weight}
        if bias:
            tensors[f"{ours}.bias"] = self.take(checkpoint, f"{theirs}.bias", shape[:1])
        return tensors

    def take(self, checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> np.ndarray:
        tensor = self.adjust(name, checkpoint.take(name))
        if tensor.shape != shape:
            raise S2SError(
                f"{checkpoint.name}: {name} comes to {list(tensor.shape)}, "
                f"but its config.json calls for {list(shape)}"
            )
        return tensor


def as_projection(filters: np.ndarray) -> np.ndarray:
    """[outputs, inputs, taps] as the matrix for a window of frames, earliest first."""
    return np.ascontiguousarray(filters.transpose(0, 2, 1).reshape(len(filters), -1))


def _layout(model: dict[str, Any], stack: str) -> Iterator[tuple[str, int, str, tuple[int, ...]]]:
    """Each tensor of one of our stacks: its module, its layer, "weight" or "bias", its shape."""
    width, hidden = model["width"], model["feed_forward"]
    inner = model["heads"] * model["head_size"] if "head_size" in model else width
    sublayers = {
        "self_attention": (3 * inner, inner),
        "feed_forward": (hidden * (1 + model["gated"]), hidden),
    }
    modules: dict[str, tuple[int, ...]] = {}
    if stack == "decoder" and model["encoder_layers"]:
        sublayers["cross_attention"] = inner, inner
        modules["layers.{n}.source"] = 2 * inner, width
    for name, (inputs, outputs) in sublayers.items():
        sizes = {"norm": (width,), "input": (inputs, width), "output": (width, outputs)}
        modules |= {f"layers.{{n}}.{name}.{part}": shape for part, shape in sizes.items()}
    if model["norm_place"] == "before":
        modules["norm"] = (width,)
    if model["embedding_norm"]:
        modules["embedding_norm"] = (width,)
    if model["positions"] == "learned":
        modules["positions"] = model["max_positions"], width
    elif model["positions"] == "relative":
        modules["positions"] = model["relative_buckets"], model["heads"]

    for number in range(model[f"{stack}_layers"]):
        for module, shape in modules.items():
            if number == 0 or module.startswith("layers."):
                yield module, number, "weight", shape
                biased = model["norm"] == "layer" if len(shape) == 1 else model["bias"]
                if biased and module != "positions":
                    yield module, number, "bias", shape[:1]
