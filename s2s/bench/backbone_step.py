"""One workload of `bench backbone`. As a program, it takes a `Step` and prints what it measured."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from s2s import ops
from s2s.bench.memory import memory_measures
from s2s.errors import S2SError
from s2s.models.encoder import TextEncoder
from s2s.ops import Hardware, Packed
from s2s.store.model import open_model

OURS, PEER = "s2s", "transformers"
LEAST_SECONDS = 0.2
"""For each pass that is asked for. Short steps are repeated until they have had this long."""
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_FIRST_ID = 4  # Past the usual special tokens, of which padding may have no position.


def peer_precision(precision: str) -> str:
    """transformers has no products of integers."""
    return "fp32" if precision.startswith("int") else precision


@dataclass(frozen=True)
class Step:
    system: str
    model: str
    mode: str
    batch_size: int
    length: int
    passes: int
    device: str
    precision: str
    threads: int | None

    def measure(self) -> tuple[list[float], float]:
        """The seconds of each pass after one to warm up, and the peak memory in MB."""
        hardware = Hardware.choose(self.device, self.precision, self.threads)
        run = (self._ours if self.system == OURS else self._theirs)(hardware)
        seconds: list[float] = []
        with torch.set_grad_enabled(self.mode == "training"):
            while len(seconds) <= self.passes or sum(seconds[1:]) < self.passes * LEAST_SECONDS:
                started = time.perf_counter()
                run()
                if self.device == "cuda":
                    torch.cuda.synchronize()
                seconds.append(time.perf_counter() - started)
        *_, peak = memory_measures().values()
        return seconds[1:], peak.value

    def _ids(self, vocab_size: int, hardware: Hardware) -> Tensor:
        shape, draw = (self.batch_size, self.length), torch.Generator().manual_seed(0)
        return torch.randint(_FIRST_ID, vocab_size, shape, generator=draw).to(hardware.device)

    def _ours(self, hardware: Hardware) -> Callable[[], None]:
        from s2s.tasks import load_task  # Here, or it would count in the peer's memory.

        task: Any = load_task(open_model(self.model))
        network = task.network.to(hardware.device)
        is_encoder = isinstance(network, TextEncoder)
        longest = network.longest if is_encoder else network.longest_output(self.length)
        if longest is not None and self.length > longest:
            raise S2SError("longer than the model has positions for")
        offsets = torch.arange(self.batch_size + 1) * self.length
        tokens = Packed(self._ids(network.vocab_size, hardware).flatten(), offsets)
        kept = hardware.operations()

        def run() -> None:
            # In training the weights change, and so are rounded again for each step.
            with ops.using(hardware.operations() if self.mode == "training" else kept):
                x = (
                    network.states(tokens)
                    if is_encoder
                    else network.predict(tokens, tokens).features
                )
                _backward(network, x)

        return run

    def _theirs(self, hardware: Hardware) -> Callable[[], None]:
        import transformers

        half, training = _HALVES.get(self.precision), self.mode == "training"
        name, _, revision = self.model.partition("@")
        network: Any = transformers.AutoModel.from_pretrained(
            name,
            revision=revision or "main",
            dtype=half if half and not training else torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
        )
        network.to(hardware.device)
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        ids = self._ids(network.config.vocab_size, hardware)
        decoder = {"decoder_input_ids": ids, "use_cache": False}
        inputs = {"input_ids": ids} | (decoder if network.config.is_encoder_decoder else {})

        def run() -> None:
            with torch.autocast(self.device, half, enabled=bool(half) and training):
                x = network(**inputs).last_hidden_state
            _backward(network, x)

        return run


def _backward(network: torch.nn.Module, states: Tensor) -> None:
    if states.requires_grad:
        states.float().square().mean().backward()
        network.zero_grad()


if __name__ == "__main__":
    try:
        print(json.dumps(Step(**json.loads(sys.argv[1])).measure()))
    except S2SError as error:
        sys.exit(str(error))
