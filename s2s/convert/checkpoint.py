"""A pretrained model's tensors, from one safetensors file or several. Nothing is unpickled."""

import json
import re

import numpy as np
import safetensors

from s2s.convert.sources import Source
from s2s.errors import S2SError

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD = re.compile(r"[^/\\\0]+\.safetensors")
# numpy has no bfloat16, which is the upper half of a float32.
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# TensorFlow's names, which the first BERT checkpoints keep.
_RENAMED = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Checkpoint:
    """Tensors by name, without the `prefix` that a model's body has when it has a head."""

    def __init__(self, source: Source, prefix: str) -> None:
        self.name = source.name
        self._stored: dict[str, tuple[str, list[int], np.ndarray]] = {}
        for file in _weight_files(source):
            path = source.path(file)
            try:
                with safetensors.safe_open(path, "numpy"):  # It checks the header against the file.
                    content = np.memmap(path, np.uint8, "r")
            except safetensors.SafetensorError as error:
                raise S2SError(f"{source.name}/{file}: damaged ({error})") from None
            start = 8 + int.from_bytes(content[:8].tobytes(), "little")
            header = json.loads(content[8:start].tobytes())
            header.pop("__metadata__", None)
            for key, entry in header.items():
                name = key.removeprefix(prefix)
                for old, new in _RENAMED.items():
                    name = name.replace(old, new)
                if name in self._stored:
                    raise S2SError(f"{source.name}: holds the tensor {name} twice")
                data = content[start:][slice(*entry["data_offsets"])]
                self._stored[name] = entry["dtype"], entry["shape"], data
        self.unused = set(self._stored)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def take(self, name: str) -> np.ndarray:
        """A tensor in float32."""
        if name not in self:
            raise S2SError(f"{self.name}: its weights lack {name}, which its config.json calls for")
        self.unused.discard(name)
        type, shape, data = self._stored[name]
        if type not in _TYPES:
            raise S2SError(
                f"{self.name}: {name} is of type {type}; s2s imports unquantized weights"
            )
        values = np.asarray(data).view(_TYPES[type]).reshape(shape)
        if type == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        if not np.isfinite(values).all():
            raise S2SError(f"{self.name}: {name} holds values that are not finite")
        return values.astype(np.float32, copy=False)

    def ignore(self, pattern: str) -> None:
        self.unused = {name for name in self.unused if not re.fullmatch(pattern, name)}


def _weight_files(source: Source) -> list[str]:
    if source.find(_WHOLE):
        return [_WHOLE]
    index = source.document(_INDEX)
    files = list(index.get("weight_map", dict[str, str]()).values())
    if not files:
        raise S2SError(
            f"{source.name}: has no {_WHOLE}, and s2s never loads pickled weights (.bin). If you "
            "trust them,\nload the model in transformers, `save_pretrained` it and its tokenizer, "
            "and give s2s that folder"
        )
    for file in files:
        if not (isinstance(file, str) and _SHARD.fullmatch(file)):
            raise S2SError(f"{index.name}: lists {file!r}, not a safetensors file beside it")
    return sorted(set(files))
