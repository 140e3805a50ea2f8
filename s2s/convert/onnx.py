"""A Transformer as two ONNX graphs: an encoder, and a decoder that extends a key/value cache.

The graphs are traced from the model's own layers. Only attention differs, since a batch is padded
here and not packed.
"""

import copy
import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import onnxscript  # noqa: F401 (torch's exporter imports it too late for a clear error)
import torch
from torch import Tensor, nn

from s2s.convert.portable import Ids, Trial, Vocabulary, position_table
from s2s.models.transformer import Transformer
from s2s.models.transformer.layers import Stack

ENCODER, DECODER = "encoder.onnx", "decoder.onnx"
OPSET = 18

_AXES = {
    "source_ids": {0: "batch", 1: "source_length"},
    "source_mask": {0: "batch", 1: "source_length"},
    "source_memory": {0: "batch", 2: "source_length"},
    "ids": {0: "batch", 1: "new_length"},
    "mask": {0: "batch", 1: "total_length"},
    "cache": {0: "batch", 2: "past_length"},
}


class _Graph(nn.Module):
    def __init__(self, network: Transformer, stack: Stack) -> None:
        super().__init__()
        self.network, self.stack, self.config = network, _with_position_table(stack), network.config
        self.bias = stack.distance_bias()

    def attend(self, queries: Tensor, memory: Tensor, penalty: Tensor) -> Tensor:
        """queries: [batch, length, width]. memory: [batch, keys, 2 * width]."""
        q, k, v = (
            part.unflatten(2, (self.config.heads, -1)).transpose(1, 2)
            for part in (queries, *memory.chunk(2, dim=2))
        )
        weights = (q @ k.mT * q.shape[3] ** -0.5 + penalty).softmax(-1)
        return (weights @ v).transpose(1, 2).flatten(2).flatten(0, 1)

    def read(
        self,
        ids: Tensor,
        mask: Tensor,
        cache: Tensor | None = None,
        source: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The stack's [batch, length, width] output, and each layer's keys and values.

        `mask` covers the places in `cache` and then those of `ids`.
        """
        inner, memories = self.config.attention_width, []
        places = torch.arange(mask.shape[1])
        new = torch.arange(ids.shape[1]) + (mask.shape[1] - ids.shape[1])
        distances, visible = places - new[:, None], mask[:, None, None, :]
        penalty = _penalty(visible & (distances <= 0) if self.stack.causal else visible)
        if self.bias is not None:
            reach = self.bias.shape[1] // 2
            penalty = penalty + self.bias[:, distances.clamp(-reach, reach) + reach]

        # No size is left as -1: the tracer would carry a longer formula for it through each layer.
        def attend_own(number: int, projected: Tensor) -> Tensor:
            queries, memory = projected.reshape(*ids.shape, 3 * inner).split([inner, 2 * inner], 2)
            memories.append(memory if cache is None else torch.cat([cache[:, number], memory], 1))
            return self.attend(queries, memories[-1], penalty)

        def attend_source(number: int, queries: Tensor) -> Tensor:
            assert source
            queries = queries.reshape(*ids.shape, inner)
            return self.attend(queries, source[0][:, number], _penalty(source[1][:, None, None]))

        positions = (mask.long().cumsum(1) - 1).clamp(min=0).index_select(1, new).flatten()
        embedded = self.network.embedding(ids.flatten())
        x = self.stack(embedded, positions, 0.0, attend_own, attend_source if source else None)
        return x.reshape(*ids.shape, self.config.width), memories


class _Encoder(_Graph):
    def forward(self, source_ids: Tensor, source_mask: Tensor) -> Tensor:
        x = self.read(source_ids, source_mask)[0]
        return torch.stack([layer.source(x) for layer in self.network.decoder.layers], 1)


class _Decoder(_Graph):
    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        cache: Tensor,
        source_memory: Tensor | None = None,
        source_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        source = None
        if source_memory is not None and source_mask is not None:
            source = source_memory, source_mask
        x, memories = self.read(ids, mask, cache, source)
        return self.network.prediction(x[:, -1]).logits(), torch.stack(memories, 1)


def write(network: Transformer, vocabulary: Vocabulary, folder: Path) -> None:
    # The sizes all differ, or the tracer would take two axes for one.
    inputs = {
        "ids": torch.zeros(2, 3, dtype=torch.int64),
        "mask": torch.ones(2, 7, dtype=torch.bool),
        "cache": torch.from_numpy(_cache(network, 2, 4)),
    }
    if network.encoder:
        mask = torch.ones(2, 5, dtype=torch.bool)
        source = {"source_ids": torch.zeros(2, 5, dtype=torch.int64), "source_mask": mask}
        _trace(_Encoder(network, network.encoder), source, ["source_memory"], folder / ENCODER)
        inputs["source_memory"] = torch.from_numpy(_cache(network, 2, 5))
        inputs["source_mask"] = mask
    _trace(_Decoder(network, network.decoder), inputs, ["logits", "new_cache"], folder / DECODER)


def run(
    network: Transformer,
    vocabulary: Vocabulary,
    folder: Path,
    sources: list[Ids],
    outputs: list[Ids],
) -> list[Trial]:
    """Score `outputs` as one padded batch, a token at a time."""
    ids, mask = _padded(sources, left=not network.encoder)
    source = {}
    if network.encoder:
        [memory] = _session(folder / ENCODER).run(None, {"source_ids": ids, "source_mask": mask})
        source = {"source_memory": memory, "source_mask": mask}
        ids, mask = _padded([[vocabulary.start_id]] * len(sources), left=True)
    decoder, cache, steps = _session(folder / DECODER), _cache(network, len(sources), 0), []
    for wanted in _padded(outputs, left=False)[0].T:
        logits, cache = decoder.run(None, {"ids": ids, "mask": mask, "cache": cache} | source)
        steps.append(torch.from_numpy(logits).log_softmax(1).numpy()[range(len(ids)), wanted])
        ids, mask = wanted[:, None].copy(), np.pad(mask, ((0, 0), (0, 1)), constant_values=True)
    rows = zip(sources, outputs, np.transpose(steps).tolist(), strict=True)
    return [Trial(given, output, scores[: len(output)]) for given, output, scores in rows]


def _trace(graph: _Graph, inputs: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    # The exporter's notes are about its own insides, and what it writes is checked afterwards.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=tuple(_AXES[name] for name in inputs),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this installation's paths.
    program.save(path)


def _with_position_table(stack: Stack) -> Stack:
    """Sinusoids are made for the longest input so far, which a trace would take for a constant."""
    if stack.config.positions != "sinusoidal":
        return stack
    twin = copy.deepcopy(stack, {id(stack.layers): stack.layers})
    twin.config = stack.config.model_copy(update={"positions": "learned"})
    twin.positions = nn.Embedding.from_pretrained(position_table(stack))
    return twin


def _penalty(visible: Tensor) -> Tensor:
    """Finite, so that padding, which may see nothing at all, never becomes NaN."""
    return torch.where(visible, 0.0, -1e30)


def _cache(network: Transformer, rows: int, length: int) -> np.ndarray:
    config = network.config
    return np.zeros((rows, config.decoder_layers, length, 2 * config.attention_width), np.float32)


def _padded(sequences: list[Ids], left: bool) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(ids) for ids in sequences])
    places = np.arange(lengths.max())
    mask = (places[::-1] if left else places) < lengths[:, None]
    padded = np.zeros(mask.shape, np.int64)
    padded[mask] = np.concatenate(sequences)
    return padded, mask


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
