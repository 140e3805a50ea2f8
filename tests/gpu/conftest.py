"""These need a GPU. With TRITON_INTERPRET=1, the kernels' float32 tests run slowly on a CPU."""

import os

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def device():
    if os.environ.get("TRITON_INTERPRET"):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")
    return torch.device("cuda", 0)
