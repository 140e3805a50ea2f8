"""DeepSpeed's config: what s2s needs, and whatever of the user's keeps each update exact."""

from collections.abc import Mapping
from typing import Any

import yaml

from s2s.errors import S2SError, unknown_name

# DeepSpeed itself ignores a misspelt section.
_SECTIONS = (
    "comet", "comms_logger", "communication_data_type", "csv_monitor", "dump_state",
    "flops_profiler", "gradient_predivide_factor", "memory_breakdown", "prescale_gradients",
    "steps_per_print", "tensorboard", "timers", "wall_clock_breakdown", "wandb",
    "zero_optimization",
)  # fmt: skip
_REMEDIES = {
    "--precision": ("amp", "bf16", "bfloat16", "data_types", "fp16", "torch_autocast"),
    "--optimizer": ("optimizer",),
    "--set schedule": ("scheduler",),
    "--set clip_norm": ("gradient_clipping",),
    "--set recompute": ("activation_checkpointing",),
    "--batch-tokens": (
        "gradient_accumulation_steps", "train_batch_size", "train_micro_batch_size_per_gpu",
    ),
    "--zero": ("zero_optimization.stage",),
}  # fmt: skip
# These round the weights, delay or approximate the update, or hide the gradient's norm.
_INEXACT = (
    "zero_quantized",
    "zeropp",
    "zero_hpz",
    "zenflow",
    "reflow",
    "mics",
    "compute_grad_norm",
)


def deepspeed_config(stage: int, extra: Mapping[str, Any]) -> dict[str, Any]:
    """`extra` has dotted keys or sections, and values that may still be YAML text."""
    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "managed_gradient_accumulation": False,  # An update has any number of passes.
        "gradient_clipping": 0.0,
        # By default, each bucket takes 2 GB.
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 50_000_000},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
    for key, value in _leaves(extra).items():
        _check(key, value)
        if not stage and key.startswith("zero_optimization."):
            raise S2SError(f"deepspeed.{key} does nothing without --zero")
        *sections, name = key.split(".")
        section = config
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return config


def _leaves(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        try:
            value = yaml.safe_load(value) if isinstance(value, str) else value
        except yaml.YAMLError:
            raise S2SError(f"deepspeed.{prefix}{key}={value}: not valid YAML") from None
        is_section = isinstance(value, Mapping)
        leaves |= _leaves(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return leaves


def _check(key: str, value: Any) -> None:
    section, _, name = key.partition(".")
    for remedy, keys in _REMEDIES.items():
        if section in keys or key in keys:
            raise S2SError(f"deepspeed.{key}: s2s sets that itself; use {remedy}")
    if section not in _SECTIONS:
        raise unknown_name("DeepSpeed setting", section, _SECTIONS)
    if section == "zero_optimization" and (not name or name.startswith(_INEXACT)):
        raise S2SError(f"deepspeed.{key}: the update would not be exact; leave it out")
    if value == "nvme":
        raise S2SError(f"deepspeed.{key}: state on NVMe could not be saved; offload it to cpu")
