"""What `train` is asked to do, in a form that can be handed to other processes."""

from dataclasses import dataclass, replace
from typing import Any

from s2s.errors import S2SError, unknown_name
from s2s.store.artifact import Artifact
from s2s.store.shards import split_sizes
from s2s.training.config import TrainConfig
from s2s.training.ranks.placement import Rank


@dataclass(frozen=True)
class Job:
    """The arguments of `train`, as JSON values, with its config file read into `settings`."""

    dataset: str
    model: str | None
    settings: dict[str, Any]
    max_steps: int | None
    epochs: float | None
    max_minutes: float | None
    device: str
    threads: int | None
    zero: int
    force: bool
    output: str | None
    rehearsal: bool = False

    def within(self, rank: Rank) -> "Job":
        return replace(self, threads=self.threads or rank.threads)


def open_dataset(path: str) -> Artifact:
    data = Artifact.open(path, "dataset")
    if missing := {"train", "valid"} - split_sizes(data).keys():
        raise S2SError(f"{data}: has no {min(missing)} split; prepare it with --{min(missing)}")
    if "tokenizer" not in data.manifest.details:
        raise S2SError(f"{data}: is not tokenized; pipe it through `s2s tokenize` first")
    return data


def section(values: dict[str, Any], name: str) -> dict[str, Any]:
    return {k.partition(".")[2]: value for k, value in values.items() if k.startswith(f"{name}.")}


def split_settings(values: dict[str, Any]) -> tuple[TrainConfig, dict[str, Any], dict[str, Any]]:
    """Those of training, of the model's shape, and of DeepSpeed."""
    from s2s.models import FAMILIES

    own = {k: v for k, v in values.items() if not k.startswith(("model.", "mix.", "deepspeed."))}
    for key in own.keys() - TrainConfig.model_fields.keys():
        if any(key in family.Config.model_fields for family in FAMILIES.values()):
            raise unknown_name("setting", key, [f"model.{key}"])
    mix = {"mix": weights} if (weights := section(values, "mix")) else {}
    return TrainConfig.parse(own | mix), section(values, "model"), section(values, "deepspeed")
