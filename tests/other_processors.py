"""Kernels compile for processors that may not be here, to the instructions meant for them.

Nothing compiled is run. `make test-processors` names this file, as it takes minutes.
"""

import os
import subprocess
import sys

import pytest

AVX2 = "+64bit,+sse2,+avx,+avx2,+fma,+bmi,+bmi2"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
ZEN4 = f"{AVX512},+avx512vnni,+avx512bf16"

COMPILE = """
import sys, torch
from s2s.ops.cpu import jit, long_attention, tiles
from s2s.ops.cpu.operations import CpuOperations

compile = jit._compile
jit._compile = lambda *arguments: compile(*arguments) and (lambda *_: None)
operations, x, linear = CpuOperations(sys.argv[1]), torch.ones(2, 64), torch.nn.Linear(64, 64)
with torch.no_grad():
    operations.project(x, linear)
    operations.output_top(x, linear.weight, None, 1, torch.tensor([0]))
    memory, slots = x.to(operations.cache_dtype), torch.zeros(2, 1, dtype=torch.int32)
    operations.attend_cached(x[:, :32], memory, slots, torch.tensor([1, 1]), 1)
    x, offsets = torch.ones(100, 128), torch.tensor([0, 100])
    operations.attend(x[:, :64], x, offsets, offsets, 1)
for routine in (tiles.multiply_tile, long_attention._attend_panel):
    print(*routine.inspect_asm().values(), end="\\0")
"""


@pytest.mark.parametrize(
    ("name", "features", "precision", "instruction", "register"),
    [
        ("znver4", ZEN4, "int8", "vpdpbusd", "zmm"),
        ("znver4", ZEN4, "int16", "vpdpwssd", "zmm"),
        ("znver4", ZEN4, "bf16", "vdpbf16ps", "zmm"),
        ("skylake-avx512", AVX512, "int8", "vpmaddubsw", "zmm"),
        ("skylake-avx512", AVX512, "int16", "vpmaddwd", "zmm"),
        ("alderlake", f"{AVX2},+avxvnni", "int8", "vpdpbusd", "ymm"),
    ],
)
def test_products_use_the_processors_instruction(name, features, precision, instruction, register):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "S2S_CACHE": "cache"}
    done = subprocess.run(
        [sys.executable, "-c", COMPILE, precision],
        env=os.environ | target,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    products, attention, _ = done.stdout.split("\0")
    for code in (products, attention):
        assert any(instruction in line and register in line for line in code.splitlines())
