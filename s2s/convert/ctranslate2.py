"""A Transformer as a CTranslate2 `Translator`, or as a `Generator` if it has no encoder.

The weights stay float32, so that CTranslate2 can load them in any `compute_type`.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from ctranslate2 import specs
from torch import Tensor, nn

from s2s.convert.portable import Ids, Trial, Vocabulary, position_table
from s2s.errors import S2SError
from s2s.models.transformer import Transformer
from s2s.models.transformer.layers import Stack, Sublayer

_ACTIVATIONS = {
    "relu": specs.Activation.RELU,
    "gelu": specs.Activation.GELU,
    "gelu_tanh": specs.Activation.GELUTanh,
    "silu": specs.Activation.SWISH,
}


def write(network: Transformer, vocabulary: Vocabulary, folder: Path) -> None:
    config, tokens = network.config, vocabulary.tokens
    if config.positions == "relative" and not network.encoder:
        # Its Generator loads such a model, but continues a prompt with other probabilities.
        raise S2SError("CTranslate2 cannot run relative positions with no encoder; try --to onnx")
    decoder = _stack(network, network.decoder)
    decoder.projection.weight = _array((network.output or network.embedding).weight)
    if network.output_bias is not None:
        decoder.projection.bias = _array(network.output_bias)
    if config.scale_output:
        decoder.scale_outputs = config.width**-0.5
    if network.encoder:
        spec = specs.TransformerSpec(_stack(network, network.encoder), decoder)
        spec.register_source_vocabulary(tokens)
        spec.register_target_vocabulary(tokens)
        spec.config.decoder_start_token = tokens[vocabulary.start_id]
    else:
        spec = specs.TransformerDecoderModelSpec(decoder)
        spec.register_vocabulary(tokens)
    spec.config.bos_token = tokens[vocabulary.start_id]
    spec.config.eos_token = tokens[vocabulary.end_id]
    # CTranslate2 adds an id for an unknown token that is not in the vocabulary.
    spec.config.unk_token = "<unk>" if "<unk>" in tokens else tokens[vocabulary.end_id]
    spec.config.layer_norm_epsilon = config.norm_epsilon
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def run(
    network: Transformer,
    vocabulary: Vocabulary,
    folder: Path,
    sources: list[Ids],
    outputs: list[Ids],
) -> list[Trial]:
    """Score `outputs`, and also search, which takes another path through CTranslate2."""
    given, wanted = (
        [[vocabulary.tokens[id_] for id_ in ids] for ids in side] for side in (sources, outputs)
    )
    steps = defaultdict(list)
    longest = max(map(len, outputs))
    greedy = {
        "beam_size": 1,
        "return_scores": True,
        "callback": lambda step: steps[step.batch_id].append((step.token_id, step.log_prob)),
    }
    if network.encoder:
        translator = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=1)
        scores = [result.log_probs[:-1] for result in translator.score_batch(given, wanted)]
        translator.translate_batch(
            given, min_decoding_length=0, max_decoding_length=longest, **greedy
        )
    else:
        generator = ctranslate2.Generator(str(folder), compute_type="float32", intra_threads=1)
        results = generator.score_batch([a + b for a, b in zip(given, wanted, strict=True)])
        scores = [r.log_probs[-len(ids) :] for r, ids in zip(results, outputs, strict=True)]
        generator.generate_batch(
            given[:1], max_length=longest, include_prompt_in_result=False, **greedy
        )
    trials = [Trial(*row) for row in zip(sources, outputs, scores, strict=True)]
    return trials + [Trial(sources[row], *zip(*found, strict=True)) for row, found in steps.items()]


def _stack(network: Transformer, stack: Stack) -> Any:
    config = network.config
    shape = {
        "num_layers": len(stack.layers),
        "num_heads": config.heads,
        "head_dim": config.attention_width // config.heads,
        "pre_norm": config.norm_place == "before",
        "activation": _ACTIVATIONS[config.activation],
        "layernorm_embedding": config.embedding_norm,
        "relative_attention_bias": config.positions == "relative",
        "ffn_glu": config.gated,
        "rms_norm": config.norm == "rms",
    }
    if stack.causal:
        spec = specs.TransformerDecoderSpec(with_encoder_attention=bool(network.encoder), **shape)
        spec.embeddings.weight = _array(network.embedding.weight)
        # The spec's default treats plain attention as having one key for all the heads.
        spec.config["multi_query_attention"] = False
    else:
        spec = specs.TransformerEncoderSpec(**shape)
        spec.embeddings[0].weight = _array(network.embedding.weight)
    spec.scale_embeddings = config.scale_embedding
    if config.positions != "relative":
        spec.position_encodings.encodings = _array(position_table(stack))
    if stack.norm:
        _norm(spec.layer_norm, stack.norm)
    if stack.embedding_norm:
        _norm(spec.layernorm_embedding, stack.embedding_norm)
    for theirs, ours in zip(spec.layer, stack.layers, strict=True):
        own = theirs.self_attention
        _sublayer(own, ours.self_attention, own.linear[:1], own.linear[1])
        if config.positions == "relative":
            own.relative_attention_bias = _array(stack.positions.weight)
            own.relative_attention_max_distance = np.int32(config.relative_distance)
        if stack.causal and network.encoder:
            queries, source, output = theirs.attention.linear
            _sublayer(theirs.attention, ours.cross_attention, [queries], output)
            _linear([source], ours.source)
        ffn = theirs.ffn
        inputs = [ffn.linear_0, ffn.linear_0_noact] if config.gated else [ffn.linear_0]
        _sublayer(ffn, ours.feed_forward, inputs, ffn.linear_1)
    return spec


def _sublayer(spec: Any, sublayer: Sublayer, inputs: list[Any], output: Any) -> None:
    _norm(spec.layer_norm, sublayer.norm)
    _linear(inputs, sublayer.input)
    _linear([output], sublayer.output)


def _linear(parts: list[Any], linear: nn.Linear) -> None:
    """Share `linear`'s outputs equally among `parts`."""
    for name, parameter in linear.named_parameters():
        for part, chunk in zip(parts, parameter.chunk(len(parts)), strict=True):
            setattr(part, name, _array(chunk))


def _norm(spec: Any, norm: Any) -> None:
    spec.gamma = _array(norm.weight)
    if isinstance(norm, nn.LayerNorm):
        spec.beta = _array(norm.bias)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
