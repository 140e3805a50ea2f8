"""A model of ours decoded by transformers, as a Pegasus: Marian's layers with the norms first."""

from functools import cache

import torch
from decode_once import longest_output, timed
from marian_loop import PAD, padded
from transformers import GenerationConfig, PegasusConfig, PegasusForConditionalGeneration

from s2s.models.transformer import Transformer
from s2s.store.model import open_model
from s2s.tasks import load_task

FREE_SETTINGS = "encoder_layers", "decoder_layers", "width", "heads", "feed_forward"


def _weights(network: Transformer) -> dict[str, torch.Tensor]:
    weights = {}

    def share(module: torch.nn.Module, prefix: str, *names: str) -> None:
        for kind, parameter in module.named_parameters():
            for name, part in zip(names, parameter.chunk(len(names)), strict=True):
                weights[f"{prefix}.{name}.{kind}"] = part

    for side in ("encoder", "decoder"):
        stack = getattr(network, side)
        share(network.embedding, side, "embed_tokens")
        share(stack.norm, side, "layer_norm")
        for number, layer in enumerate(stack.layers):
            at = f"{side}.layers.{number}"
            share(layer.self_attention.norm, at, "self_attn_layer_norm")
            share(layer.self_attention.input, f"{at}.self_attn", "q_proj", "k_proj", "v_proj")
            share(layer.self_attention.output, f"{at}.self_attn", "out_proj")
            share(layer.feed_forward.norm, at, "final_layer_norm")
            share(layer.feed_forward.input, at, "fc1")
            share(layer.feed_forward.output, at, "fc2")
            if stack.causal:
                share(layer.cross_attention.norm, at, "encoder_attn_layer_norm")
                share(layer.cross_attention.input, f"{at}.encoder_attn", "q_proj")
                share(layer.source, f"{at}.encoder_attn", "k_proj", "v_proj")
                share(layer.cross_attention.output, f"{at}.encoder_attn", "out_proj")
    return weights


def as_pegasus(network: Transformer, attention: str) -> PegasusForConditionalGeneration:
    shape = network.config
    if shape != Transformer.Config(**{name: getattr(shape, name) for name in FREE_SETTINGS}):
        raise ValueError(f"a Pegasus can differ from the presets only in {FREE_SETTINGS}")
    config = PegasusConfig(
        vocab_size=network.vocab_size,
        d_model=shape.width,
        activation_function="relu",
        scale_embedding=True,
        attn_implementation=attention,
        forced_eos_token_id=None,
        encoder_layers=shape.encoder_layers,
        decoder_layers=shape.decoder_layers,
        encoder_attention_heads=shape.heads,
        decoder_attention_heads=shape.heads,
        encoder_ffn_dim=shape.feed_forward,
        decoder_ffn_dim=shape.feed_forward,
    )
    model = PegasusForConditionalGeneration(config).eval()
    own = {k: v for k, v in model.model.state_dict().items() if "embed_positions" in k}
    model.model.load_state_dict(
        own | {"shared.weight": network.embedding.weight} | _weights(network)
    )
    return model


@cache
def _load(folder: str, device: str, precision: str, attention: str):
    task = load_task(open_model(folder))
    dtype = {"fp32": torch.float32, "fp16": torch.float16}[precision]
    return as_pegasus(task.network, attention).to(device, dtype), task.tokenizer


def measure(job: dict, settings: dict) -> dict:
    model, tokenizer = _load(job["model"], job["device"], job["precision"], settings["attention"])
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan anew for every step's shape.

    @torch.inference_mode()
    def decode(lines: list[str]) -> list[str]:
        sources, outputs, size = tokenizer.encode_source(lines), {}, settings["batch_lines"]
        order = sorted(range(len(lines)), key=lambda row: len(sources[row]))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            batch = [sources[row] for row in rows]
            search = GenerationConfig(
                num_beams=settings["beam"], early_stopping=True, pad_token_id=PAD,
                decoder_start_token_id=tokenizer.bos_id, eos_token_id=tokenizer.eos_id,
                max_new_tokens=longest_output(batch),
            )  # fmt: skip
            ids = padded(batch).to(model.device)
            found = model.generate(ids, attention_mask=ids != PAD, generation_config=search)
            outputs.update(zip(rows, found.tolist(), strict=True))
        return tokenizer.decode([outputs[row] for row in range(len(lines))])

    return timed(decode, job)
